"""Edge detectors and Laplacians, which are sums of separable filters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from transom.compat.ndimage._arrays import Arrays, public
from transom.compat.ndimage._linear import gaussians
from transom.compat.ndimage._passes import Pass, separable
from transom.compat.ndimage._pieces import by_pieces
from transom.compat.ndimage._sides import each, read_axes, read_axis
from transom.lowering.norms import power
from transom.spec.backend import Array


@public
def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    """Take central differences along `axis`, summed over three elements of each other axis."""
    return _edges(Arrays(input, output, cval), axis, mode, [1, 1, 1])


@public
def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    """Take central differences along `axis`, weighted by 1, 2 and 1 along each other axis."""
    return _edges(Arrays(input, output, cval), axis, mode, [1, 2, 1])


@public
def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    """Add up the second differences along `axes`."""
    arrays = Arrays(input, output, cval)
    axes = read_axes(axes, arrays.ndim)
    return arrays.finish(
        _total(arrays, axes, mode, lambda axis, mode: [Pass.of(axis, [1, -2, 1], mode)])
    )


@public
def gaussian_laplace(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *,
    axes: Any = None, **kwargs: Any,
) -> Any:  # fmt: skip
    """Add up the second derivatives of a Gaussian filter. `kwargs` are `truncate` and `radius`."""
    arrays = Arrays(input, output, cval)
    axes = read_axes(axes, arrays.ndim)
    # SciPy reads the sigmas in the order of `axes`, unless those are all that there are.
    order = axes if len(axes) < arrays.ndim else sorted(axes)
    given = dict(zip(order, each("sigma", sigma, len(axes))))
    sigmas = [given.get(axis, 0) for axis in range(arrays.ndim)]
    return arrays.finish(_total(arrays, axes, mode, _derivative(arrays, sigmas, 2, kwargs)))


@public
def gaussian_gradient_magnitude(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *,
    axes: Any = None, **kwargs: Any,
) -> Any:  # fmt: skip
    """Take the length of a Gaussian filter's gradient. As in SciPy, it smooths every axis."""
    arrays = Arrays(input, output, cval)
    axes = read_axes(axes, arrays.ndim)
    if not axes:
        return arrays.finish(arrays.x)
    squares = _total(arrays, axes, mode, _derivative(arrays, sigma, 1, kwargs), squared=True)
    return arrays.finish(by_pieces(_root, arrays.reading(squares), []))


def _root(arrays: Arrays) -> Array:
    b, squares = arrays.b, arrays.x
    with np.errstate(invalid="ignore"):  # A sum of integers may have wrapped around.
        return power(b, b.cast(squares, b.widest_float) if arrays.is_exact else squares, 0.5)


def _edges(arrays: Arrays, axis: Any, mode: Any, smoothing: Sequence[int]) -> Any:
    axis, modes = read_axis(axis, arrays.ndim), each("mode", mode, arrays.ndim)
    others = [Pass.of(i, smoothing, modes[i]) for i in range(arrays.ndim) if i != axis]
    return arrays.finish(separable(arrays, [Pass.of(axis, [-1, 0, 1], modes[axis]), *others]))


def _derivative(
    arrays: Arrays, sigma: Any, order: int, more: dict[str, Any]
) -> Callable[[int, Any], list[Pass]]:
    every = range(arrays.ndim)
    return lambda axis, mode: gaussians(
        every, sigma, [order * (i == axis) for i in every], mode, **more
    )


def _total(
    arrays: Arrays, axes: Sequence[int], mode: Any, passes: Callable[[int, Any], list[Pass]],
    squared: bool = False,
) -> Array:  # fmt: skip
    """The sum over `axes` of the input after `passes(axis, mode)`, in the result's dtype."""
    # Not every library can add unsigned integers, and signed ones wrap around alike.
    total, signed = None, arrays.dtype.removeprefix("u")
    for axis, own in zip(axes, each("mode", mode, len(axes))):
        term = arrays.b.cast(separable(arrays, passes(axis, own)), signed)
        term = term * term if squared else term
        total = term if total is None else total + term
    return arrays.x if total is None else arrays.stored(total)
