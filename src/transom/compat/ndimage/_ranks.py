"""Filters that pick an element of each window by its rank."""

import operator
import warnings
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from transom.backends import numpy_backend, transfer
from transom.compat.ndimage._job import Job, adopt, public
from transom.compat.ndimage._spans import Span, each, of_array, of_box, read_axes, read_axis
from transom.spec.dtypes import is_integer


@public
def minimum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """Take the least of `size` elements along one axis."""
    job = _ordered(input, output, cval)
    return _pick(job, [Span.of(read_axis(axis, job.ndim), size, origin, mode)], "min")


@public
def maximum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """Take the greatest of `size` elements along one axis."""
    job = _ordered(input, output, cval)
    return _pick(job, [Span.of(read_axis(axis, job.ndim), size, origin, mode)], "max")


@public
def minimum_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the least element of a box or a footprint."""
    job, mask = _ordered(input, output, cval), _read_footprint(size, footprint)
    return _extremum(job, "min", size, mask, mode, origin, axes)


@public
def maximum_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the greatest element of a box or a footprint."""
    job, mask = _ordered(input, output, cval), _read_footprint(size, footprint)
    return _extremum(job, "max", size, mask, mode, origin, axes)


@public
def rank_filter(
    input: Any, rank: int, size: Any = None, footprint: Any = None, output: Any = None,
    mode: str = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the element of some rank, which is 0 for the least and -1 for the greatest."""
    job, mask = _ordered(input, output, cval), _read_footprint(size, footprint)
    return _ranked(job, lambda count: operator.index(rank), size, mask, mode, origin, axes)


@public
def median_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the middle element. Of two in the middle it takes the greater, and not their mean."""
    job, mask = _ordered(input, output, cval), _read_footprint(size, footprint)
    return _ranked(job, lambda count: count // 2, size, mask, mode, origin, axes)


@public
def percentile_filter(
    input: Any, percentile: float, size: Any = None, footprint: Any = None, output: Any = None,
    mode: str = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Take the element at a percentile, without interpolation. A negative one counts from 100."""
    job, mask = _ordered(input, output, cval), _read_footprint(size, footprint)
    if not -100 <= percentile <= 100:
        raise RuntimeError(f"percentile={percentile} is invalid. Pass one from -100 to 100.")
    share = float(percentile + 100 if percentile < 0 else percentile)
    return _ranked(
        job, lambda count: min(int(count * share / 100), count - 1), size, mask, mode, origin, axes
    )


def _ordered(input: Any, output: Any, cval: Any) -> Job:
    b, x = adopt("input", input)
    if "complex" in b.dtype(x):
        raise TypeError("input is complex, and so has no order. Filter its magnitude or one part.")
    return Job(x, output, cval)


def _read_footprint(size: Any, footprint: Any) -> np.ndarray | None:
    if footprint is None:
        if size is None:
            raise RuntimeError("The filter has no footprint and no size. Pass one of them.")
        return None
    if size is not None:
        warnings.warn("ignoring size because footprint is set. Pass only one.", stacklevel=4)
    return transfer(numpy_backend(), "footprint", footprint).astype(bool)


def _extremum(
    job: Job, name: str, size: Any, mask: np.ndarray | None, mode: Any, origin: Any, axes: Any
) -> Any:
    axes = read_axes(axes, job.ndim)
    if mask is not None and not mask.any():
        raise ValueError("footprint is all zeros, so no element counts. Set at least one.")
    if mask is None or mask.all():
        return _pick(job, of_box(size if mask is None else mask.shape, origin, mode, axes), name)
    return _pick(job, of_array("footprint", mask.shape, origin, mode, axes, job.ndim), name, mask)


def _ranked(
    job: Job, rank_among: Callable[[int], int], size: Any, mask: np.ndarray | None, mode: Any,
    origin: Any, axes: Any,
) -> Any:  # fmt: skip
    axes = read_axes(axes, job.ndim)
    shape = (
        tuple(map(operator.index, each("size", size, len(axes)))) if mask is None else mask.shape
    )
    if min(shape, default=1) < 0:
        raise ValueError(f"size={size} is negative. Pass at least 1.")
    spans = of_array("footprint", shape, origin, mode, axes, job.ndim)
    count = prod(shape) if mask is None else int(mask.sum())
    rank = rank_among(count)
    if not -count <= rank < count:
        raise RuntimeError(f"rank={rank} is not within a footprint of {count} elements.")
    if rank % count in (0, count - 1):
        return _pick(job, spans, "max" if rank % count else "min", mask)
    return _pick(job, spans, "quantile", mask, q=rank % count / (count - 1))


def _pick(job: Job, spans: list[Span], name: str, mask: Any = None, **more: Any) -> Any:
    if not spans or 0 in job.shape:
        return job.finish(job.x)
    dtype, has_holes = job.b.dtype(job.x), mask is not None and not mask.all()
    if (has_holes or (name == "quantile" and job.ndim > 1)) and is_integer(dtype):
        # Here alone SciPy makes an element of `cval` before it compares, and not after.
        with np.errstate(invalid="ignore"):
            job.cval = np.array(job.cval).astype("int64").astype(dtype).item()
    return job.finish(job.reduce(job.x, spans, name, mask, **more))
