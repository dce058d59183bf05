"""Filters a large NumPy array of integers or half floats one slab at a time.

SciPy truncates where Transom's kernels round, so the sums come back as floats before they are
stored. In slabs, those floats are never many.
"""

from collections.abc import Callable, Sequence

import numpy as np

from transom.backends.numpy.bridge import named_dtype
from transom.compat.ndimage._arrays import Arrays
from transom.compat.ndimage._sides import Side
from transom.spec.backend import Array

#: A slab has about so many elements, but is at least so many windows thick.
_ELEMENTS, _WINDOWS = 1 << 19, 4


def in_slabs(compute: Callable[[Arrays], Array], arrays: Arrays, sides: Sequence[Side]) -> Array:
    """`compute(arrays)` in the result's dtype, for a filter whose windows have these sides."""
    x = arrays.x
    narrow = isinstance(x, np.ndarray) and (x.dtype.kind in "biu" or x.itemsize < 4)
    if not narrow or x.size <= _ELEMENTS:
        return arrays.stored(compute(arrays))
    given = {side.axis: side for side in sides}
    side, step = _cut(x, [given.get(axis, Side(axis)) for axis in range(x.ndim)])
    size, before = x.shape[side.axis], (slice(None),) * side.axis
    out = np.empty(x.shape, named_dtype(arrays.dtype))
    for start in range(0, size, step):
        # The slab is padded like the whole array, and the results that this spoils are dropped.
        first, last = start - side.size + 1, min(start + step, size) + side.size - 1
        if side.pad_mode == "wrap" and (first < 0 or last > size):
            slab = x.take(range(first, last), side.axis, mode="wrap")
        else:
            first = max(first, 0)
            slab = x[(*before, slice(first, last))]
        own = out[(*before, slice(start, start + step))]
        kept = (*before, slice(start - first, start - first + own.shape[side.axis]))
        own[...] = arrays.stored(compute(arrays.reading(slab))[kept])
    return out


def _cut(x: np.ndarray, sides: Sequence[Side]) -> tuple[Side, int]:
    """The outermost axis along which slabs are small, or the best there is, and their thickness."""

    def thickness(side: Side) -> int:
        return max(_ELEMENTS * x.shape[side.axis] // x.size, _WINDOWS * (side.size - 1), 1)

    def cost(side: Side) -> tuple[int, int]:
        elements = thickness(side) * x.size // x.shape[side.axis]
        return max(elements, 2 * _ELEMENTS), -abs(x.strides[side.axis])

    side = min(sides, key=cost)
    return side, thickness(side)
