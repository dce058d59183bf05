"""Filters a large NumPy array of integers or half floats one piece at a time.

SciPy truncates where Transom's kernels round, so the sums come back as floats before they are
stored. In pieces, those floats are never many.
"""

from collections.abc import Callable, Sequence

import numpy as np

from transom.backends.numpy import pieces
from transom.backends.numpy.bridge import named_dtype
from transom.compat.ndimage._arrays import Arrays
from transom.compat.ndimage._sides import Side
from transom.geometry.axis import Axis
from transom.spec.backend import Array


def by_pieces(compute: Callable[[Arrays], Array], arrays: Arrays, sides: Sequence[Side]) -> Array:
    """`compute(arrays)` in the result's dtype, for a filter whose windows have these sides."""
    x = arrays.x
    narrow = isinstance(x, np.ndarray) and (x.dtype.kind in "biu" or x.itemsize < 4)
    if not narrow or x.size <= pieces.ELEMENTS:
        return arrays.stored(compute(arrays))
    axes = {
        s.axis: Axis("", x.shape[s.axis], s.size, pad=s.pad, pad_mode=s.pad_mode) for s in sides
    }
    out = np.empty(x.shape, named_dtype(arrays.dtype))
    for piece in pieces.pieces_of(x, axes):
        # A piece is padded like the whole array, and the results in its halo are dropped.
        own, kept = out[piece.windows], [slice(None)] * x.ndim
        for dim, axis in axes.items():
            halo = axis.pad[0] - piece.pads[dim][0]
            kept[dim] = slice(halo, halo + own.shape[dim])
        own[...] = arrays.stored(compute(arrays.reading(piece.of(x)))[tuple(kept)])
    return out
