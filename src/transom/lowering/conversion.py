"""Results in another dtype than the one that they are computed in."""

from dataclasses import replace
from typing import Any

from transom.spec.backend import Array, Backend
from transom.spec.dtypes import HALF, WHOLE_32, integer_range, is_integer
from transom.spec.implementation import Implementation


def convert(b: Backend, y: Array, dtype: str) -> Array:
    """To an integer dtype by rounding half to even and then saturating, with 0 for a NaN."""
    own = b.dtype(y)
    if own == dtype or own == "bool" or not is_integer(dtype):
        return b.cast(y, dtype)
    least, most = integer_range(dtype)
    if is_integer(own):
        low, high = integer_range(own)
        if least <= low and high <= most:
            return b.cast(y, dtype)
        if high <= integer_range(b.widest_int)[1]:  # Not every library compares unsigned integers.
            y = b.cast(y, b.widest_int)
        y = b.where(y >= least, y, least) if low < least else y
        return b.cast(b.where(y <= most, y, most) if high > most else y, dtype)
    y = b.round(b.cast(y, "float32") if own in HALF else y)
    y = b.where(y == y, y, 0)
    y = b.where(y >= float(least), y, float(least))
    if most < WHOLE_32:
        return b.cast(b.where(y <= most, y, most), dtype)
    # A float may not hold the largest integer, but it does hold the power of two after it.
    fits = y < float(most + 1)
    return b.where(fits, b.cast(b.where(fits, y, 0), dtype), most)


def converting(lowering: Implementation) -> Implementation:
    """A lowering that hands its first operand on untouched, for calls with a `working` dtype.

    Its inner call converts that operand, and its own steps stay in the working dtype.
    """

    def run(*arguments: Any) -> Array:
        given = int(lowering.delegates)
        b, call, x, *others = arguments[given:]
        if call.working is None:
            return lowering.run(*arguments)
        others = [None if each is None else b.cast(each, call.working) for each in others]
        inner = replace(call, result_dtype=call.working)
        y = lowering.run(*arguments[:given], b, inner, x, *others)
        return convert(b, y, call.result_dtype or call.working)

    return replace(lowering, run=run, converts=True)
