"""Correlations, convolutions, and the Gaussian and uniform filters."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.polynomial import HermiteE

from transom.backends import transfer
from transom.compat.ndimage._arrays import Arrays, adopt, public
from transom.compat.ndimage._passes import Pass, dense, means, separable
from transom.compat.ndimage._sides import Side, each, of_array, of_box, read_axes, read_axis
from transom.geometry.arguments import show
from transom.geometry.sizes import Shape
from transom.spec.backend import Array


@public
def correlate1d(
    input: Any, weights: Any, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """Correlate along one axis. Complex weights are conjugated."""
    return _along_axis(input, weights, axis, output, mode, cval, origin, flipped=False)


@public
def convolve1d(
    input: Any, weights: Any, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """Convolve along one axis."""
    return _along_axis(input, weights, axis, output, mode, cval, origin, flipped=True)


@public
def correlate(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: Any = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Correlate with weights that have an axis for each of `axes`. Complex ones are conjugated."""
    return _over_axes(input, weights, axes, output, mode, cval, origin, flipped=False)


@public
def convolve(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: Any = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Convolve with weights that have an axis for each of `axes`."""
    return _over_axes(input, weights, axes, output, mode, cval, origin, flipped=True)


@public
def gaussian_filter1d(
    input: Any, sigma: float, axis: int = -1, order: int = 0, output: Any = None,
    mode: str = "reflect", cval: Any = 0.0, truncate: float = 4.0, *, radius: int | None = None,
) -> Any:  # fmt: skip
    """Convolve along one axis with a Gaussian, or with its derivative of some `order`."""
    arrays, taps = Arrays(input, output, cval), _gaussian(float(sigma), order, truncate, radius)
    return arrays.finish(separable(arrays, [Pass.of(read_axis(axis, arrays.ndim), taps, mode)]))


@public
def gaussian_filter(
    input: Any, sigma: Any, order: Any = 0, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, truncate: float = 4.0, *, radius: Any = None, axes: Any = None,
) -> Any:  # fmt: skip
    """Convolve with a Gaussian, which ends at `radius`, or else at `truncate` times `sigma`."""
    arrays = Arrays(input, output, cval)
    passes = gaussians(read_axes(axes, arrays.ndim), sigma, order, mode, truncate, radius)
    return arrays.finish(separable(arrays, passes))


@public
def uniform_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """Take the mean of `size` elements along one axis."""
    arrays = Arrays(input, output, cval)
    return arrays.finish(means(arrays, [Side.of(read_axis(axis, arrays.ndim), size, origin, mode)]))


@public
def uniform_filter(
    input: Any, size: Any = 3, output: Any = None, mode: Any = "reflect", cval: Any = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the mean of a box."""
    arrays = Arrays(input, output, cval)
    return arrays.finish(means(arrays, of_box(size, origin, mode, read_axes(axes, arrays.ndim))))


def gaussians(
    axes: Sequence[int], sigma: Any, order: Any, mode: Any, truncate: float = 4.0,
    radius: Any = None,
) -> list[Pass]:  # fmt: skip
    """The passes of `gaussian_filter`. A `sigma` of 0 skips its axis."""
    named = {"sigma": sigma, "order": order, "radius": radius, "mode": mode}
    entries = zip(axes, *[each(name, value, len(axes)) for name, value in named.items()])
    return [
        Pass.of(axis, _gaussian(float(sigma), order, truncate, radius), mode)
        for axis, sigma, order, radius, mode in entries
        if sigma > 1e-15
    ]


def _gaussian(sigma: float, order: Any, truncate: float, radius: Any) -> np.ndarray:
    """The taps to correlate with. A Gaussian's derivatives are Hermite polynomials times itself."""
    if sigma == 0:
        raise ZeroDivisionError("sigma=0 gives a Gaussian no width. Pass a positive number.")
    reach = int(truncate * sigma + 0.5) if radius is None else radius
    if not isinstance(reach, Integral) or reach < 0:
        raise ValueError(
            f"The radius is {show(reach)}, but must be an integer of at least 0. Check radius, "
            "sigma and truncate."
        )
    if order < 0:
        raise ValueError(f"order={order} is negative. Pass 0, or the order of a derivative.")
    places = np.arange(-int(reach), int(reach) + 1) / sigma
    bell = np.exp(-(places**2) / 2)
    return bell / bell.sum() * (HermiteE.basis(order)(places) / sigma**order if order else 1)


def _along_axis(
    input: Any, weights: Any, axis: Any, output: Any, mode: Any, cval: Any, origin: Any,
    flipped: bool,
) -> Any:  # fmt: skip
    arrays, taps, shape = _weighted(input, weights, output, cval, flipped)
    if len(shape) != 1 or 0 in shape:
        raise RuntimeError(f"weights has shape {show(shape)}. Pass a vector of at least one.")
    side = Side.of(read_axis(axis, arrays.ndim), shape[0], origin, mode)
    return arrays.finish(separable(arrays, [Pass(side.mirrored() if flipped else side, taps)]))


def _over_axes(
    input: Any, weights: Any, axes: Any, output: Any, mode: Any, cval: Any, origin: Any,
    flipped: bool,
) -> Any:  # fmt: skip
    arrays, weights, shape = _weighted(input, weights, output, cval, flipped)
    sides = of_array("weights", shape, origin, mode, read_axes(axes, arrays.ndim), arrays.ndim)
    return arrays.finish(
        dense(arrays, weights, [side.mirrored() if flipped else side for side in sides])
    )


def _weighted(
    input: Any, weights: Any, output: Any, cval: Any, flipped: bool
) -> tuple[Arrays, Array, Shape]:
    """The arrays, the weights to correlate with, and their shape. A tensor keeps its gradient."""
    b, weights = adopt("weights", weights)
    shape, is_complex = b.shape(weights), "complex" in b.dtype(weights)
    arrays = Arrays(input, output, cval, is_complex)
    for axis in range(len(shape)) if flipped else ():
        weights = b.flip(weights, axis)
    if is_complex:
        weights = b.to_numpy(weights)
        return arrays, weights if flipped else weights.conj(), shape
    if isinstance(weights, np.ndarray):
        return arrays, weights.astype("float64"), shape
    return arrays, transfer(arrays.b, "weights", weights), shape
