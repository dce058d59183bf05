"""Sums, extrema and variances, as the units that `joins_code.py` makes of three functions each.

`lift` makes an element a partial result, which is a tuple of vectors; `join` makes one of two; and
`finish` makes one a result. Nothing is ever taken back out of a partial result, so an element
reaches only the windows that hold it. All three first take the `Numbers` of the call.
"""

from typing import Any

from transom.kernels.cpu.compiler.jit import inlined
from transom.kernels.cpu.compiler.vectors import maximum, where_less
from transom.kernels.cpu.reduce.joins_code import unit
from transom.kernels.cpu.reduce.vectors_code import flipped, larger, root, where_missing


@inlined
def _presence(numbers: Any, x: Any) -> Any:
    return where_missing(x, numbers.strict, numbers.zero, numbers.one)


@inlined
def _if_enough(numbers: Any, count: Any, result: Any) -> Any:
    return where_less(count, numbers.least, numbers.nan, result)


totals = unit(
    lambda n, x: (x,),
    lambda n, a, b: (a[0] + b[0],),
    lambda n, a: a[0] / n.count if n.divides else a[0],
)
extrema = unit(
    lambda n, x: (flipped(x, n.flip),),
    lambda n, a, b: (maximum(a[0], b[0]),),
    lambda n, a: flipped(a[0], n.flip),
)
# Where elements may be missing, a partial result starts with the count of those that are not.
counted_totals = unit(
    lambda n, x: (_presence(n, x), where_missing(x, n.strict, n.zero, x)),
    lambda n, a, b: (a[0] + b[0], a[1] + b[1]),
    lambda n, a: _if_enough(n, a[0], a[1] / larger(a[0], n.one) if n.divides else a[1]),
)
counted_extrema = unit(
    lambda n, x: (_presence(n, x), where_missing(x, n.strict, n.lowest, flipped(x, n.flip))),
    lambda n, a, b: (a[0] + b[0], maximum(a[1], b[1])),
    lambda n, a: _if_enough(n, a[0], flipped(a[1], n.flip)),
)


def _lift_moments(numbers: Any, x: Any) -> Any:
    """The count, one element as a pivot, the mean less the pivot, and the squared deviations.

    A plain mean would be rounded by more than values far from 0 may differ.
    """
    pivot = where_missing(x, numbers.strict, numbers.zero, x)
    return _presence(numbers, x), pivot, numbers.zero, pivot - pivot  # NaN, for an infinity.


def _join_moments(numbers: Any, a: Any, b: Any) -> Any:
    """Chan's update. Sums of squares would cancel where the mean is far from 0."""
    count, pivot = a[0] + b[0], where_less(numbers.zero, a[0], a[1], b[1])
    gap = (b[1] - pivot) + (b[2] - a[2])
    shift = gap * (b[0] / larger(count, numbers.one))
    return count, pivot, a[2] + shift, a[3] + b[3] + shift * a[0] * gap


def _finish_moments(numbers: Any, a: Any) -> Any:
    variance = a[3] / (a[0] - numbers.count)
    return _if_enough(numbers, a[0], root(variance) if numbers.roots else variance)


variances = unit(_lift_moments, _join_moments, _finish_moments)
