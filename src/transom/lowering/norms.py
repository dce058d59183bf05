"""The p-norms of windows, whose powers must neither overflow nor vanish."""

from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from transom.lowering.padding import pad_image
from transom.lowering.pooling import reduce_windows
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.operations import MAX_POOL

#: A sum of powers between this and its inverse has all its digits, and so has its gradient.
_LEAST_SUM = {"float32": 2.0**-100, "float64": 2.0**-900}
#: From this `p` on, the norm rounds to the largest magnitude.
_AS_INFINITE = 2.0**64


def norms(run: Runner, b: Backend, call: Call, x: Array, p: float) -> Array:
    """The norm of each window of a call for window sums. The gradient by a zero is zero."""
    magnitudes = abs(x)
    if b.differentiable and not 2 <= p < _AS_INFINITE:
        magnitudes = b.where(magnitudes != 0, magnitudes, 0)  # JAX's `abs` has a slope of 1 at 0.
    if p >= _AS_INFINITE:
        largest = run(b, replace(call, op=MAX_POOL), magnitudes)
        return b.where((largest > 0) | (largest != largest), largest, 0)
    if p == 1:
        return run(b, call, magnitudes)
    sums = _plain_sums(run, b, call, magnitudes, p)
    if sums is not None:
        return power(b, sums, 1 / p)
    units, sums = _scaled_sums(b, call, magnitudes, p)
    return units * power(b, sums, 1 / p)


def power(b: Backend, x: Array, exponent: float) -> Array:
    """`x ** exponent`, with a gradient of 0 at 0, where a root's would be infinite."""
    if exponent > 1 or not b.differentiable:
        return x**exponent
    nonzero = x != 0
    return b.where(nonzero, b.where(nonzero, x, 1) ** exponent, 0)


def _plain_sums(run: Runner, b: Backend, call: Call, magnitudes: Array, p: float) -> Array | None:
    """The sums of the powers as they are, or `None` if they may need scaling, which is slower.

    Where the values cannot be read without waiting, squares are trusted, as in any Euclidean norm.
    """
    if p < 1 or not (b.eager and b.cpu):
        return run(b, call, power(b, magnitudes, p)) if p <= 2 else None
    with np.errstate(over="ignore", under="ignore"):
        sums, least = run(b, call, magnitudes**p), _LEAST_SUM[b.dtype(magnitudes)]
        small, large = sums < least, sums > 1 / least
        doubts = b.bounds(b.cast(small | large, "int8"))
        if doubts and doubts[1]:  # Windows of zeros are no cause for doubt.
            doubts = b.bounds(b.cast((small & (run(b, call, magnitudes) > 0)) | large, "int8"))
    safe = p <= 2 if doubts is None else not doubts[1]
    return sums if safe else None


def _scaled_sums(b: Backend, call: Call, magnitudes: Array, p: float) -> tuple[Array, ...]:
    """Each window's largest magnitude, and the sum of its powers in units of that.

    Any other unit would give the same norm, so the sums alone carry the gradient.
    """
    x, limits = pad_image(b, call, magnitudes), np.finfo(b.dtype(magnitudes))
    units = b.constant(x) if b.differentiable else x
    # An infinity or a NaN has the largest unit, so that it always counts.
    units = b.where(units < inf, b.where(units > 0, units, float(limits.tiny)), float(limits.max))
    parts: tuple[Array, ...] = units, (x / units) ** p
    for dim, axis in enumerate(call.axes, 1):
        parts = reduce_windows(b, parts, dim, axis, partial(_join, b, p))
    return parts


def _join(
    b: Backend, p: float, early: tuple[Array, ...], late: tuple[Array, ...]
) -> tuple[Array, ...]:
    unit = b.maximum(early[0], late[0])

    def in_unit(own: Array, sums: Array) -> Array:
        ratio = own / unit
        # A power that would vanish is left out, since one that underflows takes far longer.
        counts = b.cast(ratio >= _LEAST_SUM[b.dtype(unit)] ** (1 / p), b.dtype(unit))
        return sums * counts * (ratio * counts + (1 - counts)) ** p

    return unit, in_unit(*early) + in_unit(*late)
