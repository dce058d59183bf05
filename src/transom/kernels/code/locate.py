"""Finds where the maxima that the pooling kernel has written came from.

Each window's taps are visited from last to first, and every tap that equals the maximum leaves its
index, so the first one stays. That keeps indices out of the pooling kernel, and it never branches
on the data.
"""

from typing import Any

from transom.kernels.code.boxes import find_box
from transom.kernels.code.jit import compiled
from transom.kernels.code.machine import clear, data, length, reader, set_word, stack, word
from transom.kernels.code.nests import advance, get_loop, set_loop
from transom.kernels.code.vectors import VECTOR, load, mark_maxima, size_of, splat
from transom.kernels.code.windows import list_windows, read_axis
from transom.kernels.tables import Pool

_pool = reader(Pool)


@compiled
def _mark_row(
    zero: Any, across: Any, x: int, best: int, indices: int, index: int, taps: Any
) -> None:
    """Try one row of `taps` (count, index step, stride) for the windows `across` (a loop)."""
    (count, to_stride, stride), size = across, size_of(zero)
    wide, widen = splat(zero), 8 // size
    lanes = VECTOR // size if to_stride == size and stride == size else count + 1
    while count > 0:
        width = lanes if count >= lanes else 1
        for j in range(taps[0] - 1, -1, -1):
            here, mark = x + j * taps[2], index + j * taps[1]
            if width > 1:
                mark_maxima(indices, load(wide, here), load(wide, best), mark)
            else:
                mark_maxima(indices, load(zero, here), load(zero, best), mark)
        x, best = x + width * stride, best + width * to_stride
        indices, count = indices + width * to_stride * widen, count - width


@compiled
def locate(
    zero: Any, table: int, x: int, maxima: int, _bias: int, indices: int, _extra: int, scratch: int,
    first: int, last: int, _resumed: int,
) -> None:  # fmt: skip
    """`indices` lies in memory as `maxima` does. The last of the axes is not a spatial one."""
    plan, box, taps, scratch = _pool(table, 0), stack(), stack(), data(scratch)
    cursors, following, rows, next_rows = stack(), stack(), stack(), stack()
    axes, widen = length(plan.axes) - 1, 8 // size_of(zero)
    inner = read_axis(plan.axes, axes)
    for task in range(first, last):
        find_box(plan.grid, task, box)
        list_windows(plan.axes, box, scratch, taps)
        origin = word(box, 2 * axes + 2)
        across = word(box, 2 * axes + 3), inner.out_stride, inner.x_stride
        clear(cursors, 8 * axes)
        while True:
            corner, at, index, empty = data(x) + origin * across[2], origin * across[1], 0, False
            for i in range(axes):
                axis, j = read_axis(plan.axes, i), word(cursors, i)
                start, count = (
                    word(scratch + axis.windows, 2 * j),
                    word(scratch + axis.windows, 2 * j + 1),
                )
                corner, index = corner + start * axis.x_stride, index + start * axis.index_step
                at, empty = at + (word(box, 2 * i + 2) + j) * axis.out_stride, empty or count == 0
                set_loop(
                    taps, i, count, axis.dilation * axis.index_step, axis.dilation * axis.x_stride
                )
                set_word(following, i, j + 1 if j + 1 < word(box, 2 * i + 3) else 0)
                set_word(rows, i, 0)
            found = data(indices) + at * widen
            for i in range(across[0]):
                set_word(found + i * across[1] * widen, 0, -1)
            while not empty:
                here, mark = corner, index
                for i in range(axes - 1):
                    (count, index_step, stride), j = get_loop(taps, i), word(rows, i)
                    here, mark = (
                        here + (count - 1 - j) * stride,
                        mark + (count - 1 - j) * index_step,
                    )
                    set_word(next_rows, i, j + 1 if j + 1 < count else 0)
                _mark_row(
                    zero, across, here, data(maxima) + at, found, mark, get_loop(taps, axes - 1)
                )
                empty = not advance(rows, next_rows, axes - 1)
            if not advance(cursors, following, axes):
                break
