"""Variances, by merging the means and squared deviations of a window's parts (Chan et al., 1979).

A mean is kept as its distance from one of the elements, the pivot. A plain mean of values near 1e6
would itself be rounded by more than they may differ.
"""

from functools import partial

from transom.lowering.norms import power
from transom.lowering.padding import pad_image
from transom.lowering.reduce import presence
from transom.lowering.reduce.presence import Items
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.dtypes import PARTS
from transom.spec.plan_reduce import statistic_of
from transom.spec.reductions import STD


def variances(run: Runner, b: Backend, call: Call, x: Array) -> Array:
    own, x = statistic_of(call), presence.floating(b, call, x)
    present, x = presence.presence(b, call, x), pad_image(b, call, x)
    real = PARTS.get(b.dtype(x), b.dtype(x))
    if present is None:
        count = b.broadcast(b.cast(b.arange(1) + 1, real), [1, *call.prepadded().sizes, 1])
    else:
        count, x = b.cast(present, real), b.where(present, x, 0)
    zeros = x * 0  # An infinity has no variance, and makes a NaN here.
    items = count, x, zeros, _squared(b, zeros)
    count, _, _, squares = presence.combined(b, call, items, partial(_merge, b))
    ddof = float(own.ddof)  # JAX refuses an integer beyond 32 bits.
    y = squares / b.where(count > ddof, count - ddof, 1)
    return presence.finish(b, call, power(b, y, 0.5) if own.reduction is STD else y, count)


def _merge(b: Backend, early: Items, late: Items) -> Items:
    """Each is a count, a pivot, the mean less the pivot, and the sum of squared deviations."""
    (n, pivot, offset, squares), (m, late_pivot, late_offset, late_squares) = early, late
    pivot = b.where(n > 0, pivot, late_pivot)
    gap = b.where(m > 0, (late_pivot - pivot) + (late_offset - offset), 0)
    count = n + m
    share = m / b.where(count > 0, count, 1)
    offset = offset + gap * b.cast(share, b.dtype(gap))
    return count, pivot, offset, squares + late_squares + _squared(b, gap) * (n * share)


def _squared(b: Backend, x: Array) -> Array:
    x = abs(x) if b.dtype(x).startswith("complex") else x
    return x * x
