"""Linear filters on Transom's operations, in the precision that gives SciPy's values.

SciPy computes in double precision, and stores the result after each axis. For a floating result
that only rounds, so all axes go in one pass here. For an integer it truncates, and each axis gets
its own.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from transom.backends import backend_of
from transom.compat.ndimage._job import Job, holds, is_single
from transom.compat.ndimage._spans import Span, as_settings
from transom.geometry.arguments import known
from transom.ops.convolution import conv, conv_separable
from transom.ops.reduce import reduce
from transom.spec.backend import Array
from transom.spec.dtypes import integer_range, is_integer, mean_dtype

#: A last axis that is not filtered counts as channels if it has at most so many elements.
_MOST_CHANNELS = 8


class Pass(NamedTuple):
    """A correlation along one axis."""

    span: Span
    taps: Array

    @classmethod
    def of(cls, axis: int, taps: Any, mode: Any) -> "Pass":
        """With taps around the centre."""
        return cls(Span.of(axis, len(taps), 0, mode), np.asarray(taps, "float64"))


def separable(job: Job, passes: Sequence[Pass]) -> Array:
    """The input after each pass in turn, in the result's dtype."""
    x = job.x
    if not passes or 0 in job.shape:
        return job.stored(x)
    # The padding of a later pass is `cval` itself, which no earlier pass has filtered.
    apart = job.is_exact or _needs_filling(job, [span for span, _ in passes])
    between = "uint8" if job.dtype == "bool" else job.dtype  # A later pass reads the whole byte.
    for group in [[each] for each in passes] if apart else [passes]:
        x, vectors, spans = _operands(job, x, [p.taps for p in group], [p.span for p in group])
        every, settings = as_settings(spans, job.ndim)
        taps = {span.axis: vector for span, vector in zip(spans, vectors)}
        y = conv_separable(x, [taps.get(span.axis) for span in every], **settings)
        x = job.stored(y, between)
    return job.stored(x)


def dense(job: Job, weights: Array, spans: Sequence[Span]) -> Array:
    """The correlation of the input with weights that have an axis for each span."""
    if not spans or 0 in job.shape:
        return job.x if spans else job.x * weights
    x, (weights,), spans = _operands(job, job.x, [weights], spans)
    few = known(job.shape[-1]) and job.shape[-1] <= _MOST_CHANNELS
    every, settings = as_settings(spans, job.ndim, channels=few)
    b, window = backend_of("weights", weights)[0], [span.size for span in every]
    groups = job.shape[-1] if settings["layout"].endswith("C") else 1
    kernel = b.broadcast(b.reshape(weights, [*window, 1, 1]), [*window, 1, groups])
    # The faster algorithms would not keep sums of integers exact.
    algorithm = "direct" if job.is_exact or is_integer(job.b.dtype(job.x)) else "auto"
    return conv(x, kernel, kernel_layout="*IO", groups=groups, algorithm=algorithm, **settings)


def means(job: Job, spans: Sequence[Span]) -> Array:
    """The mean of a box of the input."""
    b, x = job.b, job.x
    if not spans or 0 in job.shape:
        return x
    for group in [[span] for span in spans] if job.is_exact else [spans]:
        own, dtype = b.dtype(x), _precision(job, x, group, prod([span.size for span in group]))
        y = x if mean_dtype(b, "input", own) == dtype else _floating(x, dtype)
        y = job.reduce(y, group, "mean", dtype=None)
        if job.is_exact:
            y *= _lift(dtype, 4)
        # A mean of elements lies between them, and so cannot wrap around.
        fits = own == job.dtype != "bool" and is_single(own) and holds(own, job.cval)
        x = b.cast(y, own) if fits else job.stored(y)
    return x


def _operands(
    job: Job, x: Array, weights: Sequence[Array], spans: Sequence[Span]
) -> tuple[Array, list[Array], Sequence[Span]]:
    """Those of a convolution, which is in the dtype of a floating `x`, and else of its weights."""
    first = weights[0]
    readable = job.is_exact and isinstance(first, np.ndarray)
    whole = readable and not np.any(first % 1)
    dtype = _precision(job, x, spans, float(abs(first).sum()) if whole else np.inf)
    if readable and np.any(first * 2**20 % 1):  # Sums of shorter binary fractions are exact.
        weights = [first * _lift(dtype, 4 + first.size**0.5)]
    own, filling = job.b.dtype(x), _needs_filling(job, spans)
    narrow = is_integer(own) and (holds(own, job.cval) or not filling)
    x = x if narrow else _floating(x, dtype)
    if filling:  # Windows of one element give the padded array.
        _, settings = as_settings(spans, job.ndim)
        x = reduce(x, 1, "max" if narrow else "sum", pad_value=job.cval, **settings)
        spans = [Span(span.axis, span.size) for span in spans]
    return x, [_floating(each, dtype) for each in weights], spans


def _precision(job: Job, x: Array, spans: Sequence[Span], gain: float) -> str:
    """The real dtype to compute in. `gain` is the sum of the weights' sizes, if all are whole."""
    dtype = job.b.dtype(x)
    if not job.is_exact:
        single = is_single(dtype) and is_single(job.dtype)
    elif is_integer(dtype) and (holds(dtype, job.cval) or not _needs_filling(job, spans)):
        single = (integer_range(dtype)[1] + 1) * gain <= 2**20
    else:
        single = False
    return "float32" if single else job.b.widest_float


def _floating(x: Array, real: str) -> Array:
    """`x` in the precision of a real dtype."""
    b, x = backend_of("x", x)
    twin = "complex64" if real == "float32" else "complex128"
    return b.cast(x, twin if "complex" in b.dtype(x) else real)


def _lift(dtype: str, roundings: float) -> float:
    """A factor that keeps a result that should be whole from being truncated to the one below."""
    return 1 + roundings * float(np.finfo(dtype).eps)


def _needs_filling(job: Job, spans: Sequence[Span]) -> bool:
    """Whether some padding holds a constant other than a convolution's own, which is 0."""
    return job.cval != 0 and any(span.is_filled for span in spans)
