"""The setting `dtype`, which converts a result."""

from transom.spec.backend import Array, Backend
from transom.spec.dtypes import HALF, integer_range, is_integer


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
    if most < 2**24:
        return b.cast(b.where(y <= most, y, most), dtype)
    # A float may not hold the largest integer, but it does hold the power of two after it.
    fits = y < float(most + 1)
    return b.where(fits, b.cast(b.where(fits, y, 0), dtype), most)
