"""Finds where the maxima that the pooling kernel has written came from.

Each window's taps are visited from last to first, and every tap that equals the maximum leaves its
index, so the first one stays. That keeps indices out of the pooling kernel, and it never branches
on the data.
"""

from typing import Any

from transom.kernels.code.boxes import find_box
from transom.kernels.code.jit import compiled, inlined
from transom.kernels.code.machine import clear, length, reader, set_word, stack, word
from transom.kernels.code.nests import advance, get_loop, offsets_of, set_loop
from transom.kernels.code.vectors import (
    VECTOR,
    load,
    load_marks,
    mark_maxima,
    size_of,
    splat,
    store,
)
from transom.kernels.code.windows import list_windows, read_axis
from transom.kernels.tables import Pool

_pool = reader(Pool)
#: The taps that are listed at a time.
_TAPS = 128


@inlined
def _mark(like: Any, x: int, best: int, found: int, index: int, taps: int, count: int) -> None:
    """Try `count` taps, each an index and an offset, from the last to the first."""
    maxima, marks = load(like, best), load_marks(like, found)
    while count > 0:
        count -= 1
        values = load(like, x + word(taps, 2 * count + 1))
        marks = mark_maxima(marks, values, maxima, index + word(taps, 2 * count))
    store(found, marks)


@compiled
def locate(
    zero: Any, table: int, x: int, maxima: int, _bias: int, indices: int, _extra: int, scratch: int,
    first: int, last: int,
) -> None:  # fmt: skip
    """`indices` lies in memory as `maxima` does. The last of the axes is the channels."""
    plan, box, nest, taps = _pool(table, 0), stack(), stack(), stack()
    cursors, following, size = stack(), stack(), size_of(zero)
    axes, widen, lanes = length(plan.axes) - 1, 8 // size, VECTOR // size
    stride, to_stride = read_axis(plan.axes, axes)[:2]
    for task in range(first, last):
        find_box(plan.grid, task, box)
        list_windows(plan.axes, box, scratch, nest)
        origin, channels, listed = word(box, 2 * axes + 2), word(box, 2 * axes + 3), False
        vectors = channels // lanes if stride == size and to_stride == size else 0
        clear(cursors, 8 * axes)
        while True:
            corner, at, index, total = x + origin * stride, origin * to_stride, 0, 1
            for i in range(axes):
                axis, j = read_axis(plan.axes, i), word(cursors, i)
                windows = scratch + axis.windows
                start, count = word(windows, 2 * j), word(windows, 2 * j + 1)
                corner, index = corner + start * axis.x_stride, index + start * axis.index_step
                at, total = at + (word(box, 2 * i + 2) + j) * axis.out_stride, total * count
                listed = listed and get_loop(nest, i)[0] == count
                steps = axis.dilation * axis.index_step, axis.dilation * axis.x_stride
                set_loop(nest, i, count, steps[0], steps[1])
                set_word(following, i, j + 1 if j + 1 < word(box, 2 * i + 3) else 0)
            for i in range(channels):
                set_word(indices + (at + i * to_stride) * widen, 0, -1)
            left = total
            while left > 0:
                count = min(left, _TAPS)
                left -= count
                for i in range(0 if listed else count):
                    step, offset = offsets_of(nest, axes, left + i)[:2]
                    set_word(taps, 2 * i, step)
                    set_word(taps, 2 * i + 1, offset)
                here, best, found = corner, maxima + at, indices + at * widen
                for _ in range(vectors):
                    _mark(splat(zero), here, best, found, index, taps, count)
                    here, best, found = here + VECTOR, best + VECTOR, found + 8 * lanes
                for _ in range(channels - vectors * lanes):
                    _mark(zero, here, best, found, index, taps, count)
                    here, best, found = here + stride, best + to_stride, found + to_stride * widen
            listed = 0 < total <= _TAPS  # The list serves the next window too, if it is alike.
            if not advance(cursors, following, axes):
                break
