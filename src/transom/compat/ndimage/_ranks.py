"""Filters that pick an element of each window by its rank."""

import operator
import warnings
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from transom.backends import numpy_backend, transfer
from transom.compat.ndimage._arrays import Arrays, adopt, public
from transom.compat.ndimage._sides import Side, each, of_array, of_box, read_axes, read_axis
from transom.spec.dtypes import is_integer


@public
def minimum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """Take the least of `size` elements along one axis."""
    arrays = _ordered(input, output, cval)
    return _pick(arrays, [Side.of(read_axis(axis, arrays.ndim), size, origin, mode)], "min")


@public
def maximum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """Take the greatest of `size` elements along one axis."""
    arrays = _ordered(input, output, cval)
    return _pick(arrays, [Side.of(read_axis(axis, arrays.ndim), size, origin, mode)], "max")


@public
def minimum_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the least element of a box or a footprint."""
    arrays, mask = _ordered(input, output, cval), _read_footprint(size, footprint)
    return _extremum(arrays, "min", size, mask, mode, origin, axes)


@public
def maximum_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the greatest element of a box or a footprint."""
    arrays, mask = _ordered(input, output, cval), _read_footprint(size, footprint)
    return _extremum(arrays, "max", size, mask, mode, origin, axes)


@public
def rank_filter(
    input: Any, rank: int, size: Any = None, footprint: Any = None, output: Any = None,
    mode: str = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the element of some rank, which is 0 for the least and -1 for the greatest."""
    arrays, mask = _ordered(input, output, cval), _read_footprint(size, footprint)
    return _ranked(arrays, lambda count: operator.index(rank), size, mask, mode, origin, axes)


@public
def median_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the middle element. Of two in the middle it takes the greater, and not their mean."""
    arrays, mask = _ordered(input, output, cval), _read_footprint(size, footprint)
    return _ranked(arrays, lambda count: count // 2, size, mask, mode, origin, axes)


@public
def percentile_filter(
    input: Any, percentile: float, size: Any = None, footprint: Any = None, output: Any = None,
    mode: str = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the element at a percentile, without interpolation. A negative one counts from 100."""
    arrays, mask = _ordered(input, output, cval), _read_footprint(size, footprint)
    if not -100 <= percentile <= 100:
        raise RuntimeError(f"percentile={percentile} is invalid. Pass one from -100 to 100.")
    share = float(percentile + 100 if percentile < 0 else percentile)
    return _ranked(
        arrays,
        lambda count: min(int(count * share / 100), count - 1),
        size,
        mask,
        mode,
        origin,
        axes,
    )


def _ordered(input: Any, output: Any, cval: Any) -> Arrays:
    b, x = adopt("input", input)
    if "complex" in b.dtype(x):
        raise TypeError("input is complex, and so has no order. Filter its magnitude or one part.")
    return Arrays(x, output, cval)


def _read_footprint(size: Any, footprint: Any) -> np.ndarray | None:
    if footprint is None:
        if size is None:
            raise RuntimeError("The filter has no footprint and no size. Pass one of them.")
        return None
    if size is not None:
        warnings.warn("ignoring size because footprint is set. Pass only one.", stacklevel=4)
    return transfer(numpy_backend(), "footprint", footprint).astype(bool)


def _extremum(
    arrays: Arrays, name: str, size: Any, mask: np.ndarray | None, mode: Any, origin: Any, axes: Any
) -> Any:
    axes = read_axes(axes, arrays.ndim)
    if mask is not None and not mask.any():
        raise ValueError("footprint is all zeros, so no element counts. Set at least one.")
    if mask is None or mask.all():
        return _pick(arrays, of_box(size if mask is None else mask.shape, origin, mode, axes), name)
    return _pick(
        arrays, of_array("footprint", mask.shape, origin, mode, axes, arrays.ndim), name, mask
    )


def _ranked(
    arrays: Arrays, rank_among: Callable[[int], int], size: Any, mask: np.ndarray | None, mode: Any,
    origin: Any, axes: Any,
) -> Any:  # fmt: skip
    axes = read_axes(axes, arrays.ndim)
    shape = (
        tuple(map(operator.index, each("size", size, len(axes)))) if mask is None else mask.shape
    )
    if min(shape, default=1) < 0:
        raise ValueError(f"size={size} is negative. Pass at least 1.")
    sides = of_array("footprint", shape, origin, mode, axes, arrays.ndim)
    count = prod(shape) if mask is None else int(mask.sum())
    rank = rank_among(count)
    if not -count <= rank < count:
        raise RuntimeError(f"rank={rank} is not within a footprint of {count} elements.")
    if rank % count in (0, count - 1):
        return _pick(arrays, sides, "max" if rank % count else "min", mask)
    return _pick(arrays, sides, "quantile", mask, q=rank % count / (count - 1))


def _pick(arrays: Arrays, sides: list[Side], name: str, mask: Any = None, **more: Any) -> Any:
    if not sides or 0 in arrays.shape:
        return arrays.finish(arrays.x)
    dtype, has_holes = arrays.b.dtype(arrays.x), mask is not None and not mask.all()
    if (has_holes or (name == "quantile" and arrays.ndim > 1)) and is_integer(dtype):
        # Here alone SciPy makes an element of `cval` before it compares, and not after.
        with np.errstate(invalid="ignore"):
            arrays.cval = np.array(arrays.cval).astype("int64").astype(dtype).item()
    return arrays.finish(arrays.reduce(arrays.x, sides, name, mask, **more))
