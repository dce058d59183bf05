"""Linear filters on Transom's operations, in the precision that gives SciPy's values.

SciPy computes in double precision, and stores the result after each axis. For a floating result
that only rounds, so all axes go in one pass here. For an integer it truncates, and each axis gets
its own.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from transom.backends import backend_of
from transom.compat.ndimage._arrays import Arrays, holds, is_single
from transom.compat.ndimage._pieces import by_pieces
from transom.compat.ndimage._sides import Side, as_settings
from transom.geometry.sizes import known
from transom.ops.convolution import conv, conv_separable
from transom.ops.reduce import reduce
from transom.spec.backend import Array
from transom.spec.dtypes import integer_range, is_integer, mean_dtype

#: A last axis that is not filtered counts as channels if it has at most so many elements.
_MOST_CHANNELS = 8


class Pass(NamedTuple):
    """A correlation along one axis."""

    side: Side
    taps: Array

    @classmethod
    def of(cls, axis: int, taps: Any, mode: Any) -> "Pass":
        """The pass whose taps lie around the centre."""
        return cls(Side.of(axis, len(taps), 0, mode), np.asarray(taps, "float64"))


def separable(arrays: Arrays, passes: Sequence[Pass]) -> Array:
    """The input after each pass in turn, in the result's dtype."""
    return by_pieces(partial(_separable, passes), arrays, [side for side, _ in passes])


def dense(arrays: Arrays, weights: Array, sides: Sequence[Side]) -> Array:
    """The correlation of the input with weights that have an axis for each side."""
    return by_pieces(partial(_dense, weights, sides), arrays, sides)


def means(arrays: Arrays, sides: Sequence[Side]) -> Array:
    """The mean of a box of the input."""
    return by_pieces(partial(_means, sides), arrays, sides)


def _separable(passes: Sequence[Pass], arrays: Arrays) -> Array:
    x = arrays.x
    if not passes or 0 in arrays.shape:
        return x
    # The padding of a later pass is `cval` itself, which no earlier pass has filtered.
    apart = arrays.is_exact or _needs_filling(arrays, [side for side, _ in passes])
    # SciPy stores a boolean as a byte, all of which a later pass reads.
    between = "uint8" if arrays.dtype == "bool" else arrays.dtype
    for group in [[each] for each in passes] if apart else [passes]:
        x, vectors, sides = _operands(arrays, x, [p.taps for p in group], [p.side for p in group])
        every, settings = as_settings(sides, arrays.ndim)
        taps = {side.axis: vector for side, vector in zip(sides, vectors)}
        y = conv_separable(x, [taps.get(side.axis) for side in every], **settings)
        x = arrays.stored(y, between)
    return x


def _dense(weights: Array, sides: Sequence[Side], arrays: Arrays) -> Array:
    if not sides or 0 in arrays.shape:
        return arrays.x if sides else arrays.x * weights
    x, (weights,), sides = _operands(arrays, arrays.x, [weights], sides)
    few = known(arrays.shape[-1]) and arrays.shape[-1] <= _MOST_CHANNELS
    every, settings = as_settings(sides, arrays.ndim, channels=few)
    b, window = backend_of("weights", weights)[0], [side.size for side in every]
    groups = arrays.shape[-1] if settings["layout"].endswith("C") else 1
    kernel = b.broadcast(b.reshape(weights, [*window, 1, 1]), [*window, 1, groups])
    # The faster algorithms would not keep sums of integers exact.
    algorithm = "direct" if arrays.is_exact or is_integer(arrays.b.dtype(arrays.x)) else "auto"
    return conv(x, kernel, kernel_layout="*IO", groups=groups, algorithm=algorithm, **settings)


def _means(sides: Sequence[Side], arrays: Arrays) -> Array:
    b, x = arrays.b, arrays.x
    if not sides or 0 in arrays.shape:
        return x
    for group in [[side] for side in sides] if arrays.is_exact else [sides]:
        own, dtype = b.dtype(x), _precision(arrays, x, group, prod([side.size for side in group]))
        y = x if mean_dtype(b, "input", own) == dtype else _floating(x, dtype)
        y = arrays.reduce(y, group, "mean", dtype=None)
        if arrays.is_exact:
            y *= _lift(dtype, 4)
        # A mean of elements lies between them, and so cannot wrap around.
        fits = own == arrays.dtype != "bool" and is_single(own) and holds(own, arrays.cval)
        x = b.cast(y, own) if fits else arrays.stored(y)
    return x


def _operands(
    arrays: Arrays, x: Array, weights: Sequence[Array], sides: Sequence[Side]
) -> tuple[Array, list[Array], Sequence[Side]]:
    """A convolution's operands. It sums in the dtype of a floating `x`, else of its weights."""
    first = weights[0]
    readable = arrays.is_exact and isinstance(first, np.ndarray)
    whole = readable and not np.any(first % 1)
    dtype = _precision(arrays, x, sides, float(abs(first).sum()) if whole else np.inf)
    if readable and np.any(first * 2**20 % 1):  # Sums of shorter binary fractions are exact.
        weights = [first * _lift(dtype, 4 + first.size**0.5)]
    own, filling = arrays.b.dtype(x), _needs_filling(arrays, sides)
    narrow = is_integer(own) and (holds(own, arrays.cval) or not filling)
    x = x if narrow else _floating(x, dtype)
    if filling:  # Windows of one element give the padded array.
        _, settings = as_settings(sides, arrays.ndim)
        x = reduce(x, 1, "max" if narrow else "sum", pad_value=arrays.cval, **settings)
        sides = [Side(side.axis, side.size) for side in sides]
    return x, [_floating(each, dtype) for each in weights], sides


def _precision(arrays: Arrays, x: Array, sides: Sequence[Side], gain: float) -> str:
    """The real dtype to compute in. `gain` is the sum of the weights' sizes, if all are whole."""
    dtype = arrays.b.dtype(x)
    if not arrays.is_exact:
        single = is_single(dtype) and is_single(arrays.dtype)
    elif is_integer(dtype) and (holds(dtype, arrays.cval) or not _needs_filling(arrays, sides)):
        single = (integer_range(dtype)[1] + 1) * gain <= 2**20
    else:
        single = False
    return "float32" if single else arrays.b.widest_float


def _floating(x: Array, real: str) -> Array:
    """`x` in the precision of a real dtype."""
    b, x = backend_of("x", x)
    twin = "complex64" if real == "float32" else "complex128"
    return b.cast(x, twin if "complex" in b.dtype(x) else real)


def _lift(dtype: str, roundings: float) -> float:
    """A factor that keeps a result that should be whole from being truncated to the one below."""
    return 1 + roundings * float(np.finfo(dtype).eps)


def _needs_filling(arrays: Arrays, sides: Sequence[Side]) -> bool:
    """Whether some padding holds a constant other than a convolution's own, which is 0."""
    return arrays.cval != 0 and any(side.is_filled for side in sides)
