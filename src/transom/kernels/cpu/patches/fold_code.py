"""Fold: sum a tile of the image in cache, then write it out once.

Along each axis, the (position, tap) pairs that land in the tile fall into rectangles: one for each
tap, or one for each position at the edge and one for all between, whichever lets the patches be
read in the order in which they lie in memory. Padding that repeats the image lands in it too, so
each of its runs has such rectangles of its own. So has a last window that is shifted.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import clear, length, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import (
    VECTOR,
    broadcast,
    load,
    prefetch,
    size_of,
    splat,
    store,
)
from transom.kernels.cpu.patches.tables import FoldAxis, FoldTable, PaddedRun
from transom.kernels.cpu.tiles.grid_code import find_tile, place_of, unpack
from transom.kernels.cpu.tiles.nests_code import (
    advance,
    copy_nest,
    get_loop,
    offsets_of,
    set_loop,
    simplify,
)
from transom.kernels.cpu.tiles.tables import NestLoop

_fold, _axis, _source = reader(FoldTable), reader(FoldAxis), reader(PaddedRun)
#: How far ahead the patches are fetched, in bytes.
_AHEAD = 2048


@inlined
def _within(start: int, stop: int, step: int, count: int) -> tuple[int, int]:
    """The range of `i` below `count` with `start <= i * step < stop`."""
    return max((start + step - 1) // step, 0), min((stop + step - 1) // step, count)


@inlined
def _landing(run: PaddedRun, low: int, high: int) -> tuple[int, int]:
    """The start and stop, in the padded image, of what a run adds to `low` to `high - 1`."""
    first, stop = 0, run.length * (low <= run.start < high)
    if run.step > 0:
        first, stop = low - run.start, high - run.start
    elif run.step < 0:
        first, stop = run.start - high + 1, run.start - low + 1
    return run.padded_start + max(first, 0), run.padded_start + min(stop, run.length)


@compiled
def _rectangle(
    cursor: int, start: int, stop: int, outer: tuple[int, int], inner: tuple[int, int]
) -> tuple[int, int, int, int, int]:
    """Rectangle `cursor` of the pairs with `start <= i * outer step + j * inner step < stop`.

    `outer` and `inner` are a count and a step. Returns the first `i`, their number, the first `j`,
    their number, and the next cursor or 0.
    """
    reach = (inner[0] - 1) * inner[1]
    first, end = _within(start - reach, stop, outer[1], outer[0])
    i = first + cursor
    j, j_end = _within(start - i * outer[1], stop - i * outer[1], inner[1], inner[0])
    count = min(end - i, 1)
    if j == 0 and j_end == inner[0]:
        count = _within(start, stop - reach, outer[1], outer[0])[1] - i
    return i, count, j, j_end - j, cursor + count if i + count < end else 0


@compiled
def _add(zero: Any, nest: int, depth: int, to: int, source: int) -> None:
    """Add one strided array to another, whose elements may repeat."""
    depth, size, wide = simplify(nest, depth), size_of(zero), splat(zero)
    outer, middle = get_loop(nest, depth - 3), get_loop(nest, depth - 2)
    count, to_stride, stride = get_loop(nest, depth - 1)
    end = count * size - VECTOR if to_stride == size and stride == size else -1
    step = 0
    while True:
        to_offset, offset, exists = offsets_of(nest, depth - 3, step)
        if not exists:
            return
        step += 1
        for i in range(outer[0]):
            for j in range(middle[0]):
                there = to + to_offset + i * outer[1] + j * middle[1]
                here = source + offset + i * outer[2] + j * middle[2]
                if end >= 0:
                    # The last vector overlaps the one before, so it is read before any is written.
                    last, at = load(wide, there + end) + load(wide, here + end), 0
                    while at < end:
                        prefetch(here + at + _AHEAD)
                        store(there + at, load(wide, there + at) + load(wide, here + at))
                        at += VECTOR
                    prefetch(here + end + _AHEAD)
                    store(there + end, last)
                    continue
                for _ in range(count):
                    store(there, load(zero, there) + load(zero, here))
                    there, here = there + to_stride, here + stride


@inlined
def _add_weighted_row(
    zero: Any, loop: NestLoop, weight_stride: int, to: int, source: int, weight: int
) -> None:
    (count, to_stride, stride), size, wide = loop, size_of(zero), splat(zero)
    lanes = VECTOR // size
    if to_stride == size and stride == size and (weight_stride == size or weight_stride == 0):
        while count >= lanes:
            prefetch(source + _AHEAD)
            factor = load(wide, weight) if weight_stride else broadcast(wide, weight)
            store(to, load(wide, to) + load(wide, source) * factor)
            to, source, weight = to + VECTOR, source + VECTOR, weight + lanes * weight_stride
            count -= lanes
    for _ in range(count):
        store(to, load(zero, to) + load(zero, source) * load(zero, weight))
        to, source, weight = to + to_stride, source + stride, weight + weight_stride


@compiled
def _add_weighted(
    zero: Any, nest: int, weights: int, depth: int, to: int, source: int, weight: int
) -> None:
    """`_add` of the products with a third array, which is the source of the nest `weights`."""
    kept = 0
    for i in range(depth):  # Loops are not merged, since the weights seldom run on evenly.
        count, to_stride, stride = get_loop(nest, i)
        if count > 1:
            set_loop(nest, kept, count, to_stride, stride)
            set_loop(weights, kept, count, 0, get_loop(weights, i)[2])
            kept += 1
    outer, inner, step = get_loop(nest, kept - 2), get_loop(nest, kept - 1), 0
    outer_stride, inner_stride = get_loop(weights, kept - 2)[2], get_loop(weights, kept - 1)[2]
    while True:
        to_offset, offset, exists = offsets_of(nest, kept - 2, step)
        if not exists:
            return
        first = weight + offsets_of(weights, kept - 2, step)[1]
        step += 1
        for i in range(outer[0]):
            there, here = to + to_offset + i * outer[1], source + offset + i * outer[2]
            _add_weighted_row(zero, inner, inner_stride, there, here, first + i * outer_stride)


@inlined
def _add_floats(
    zero: Any, nest: int, weights: int, depth: int, to: int, source: int, weight: int
) -> None:
    """`_add_weighted`, or `_add` if the address `weight` is 0."""
    if weight:
        _add_weighted(zero, nest, weights, depth, to, source, weight)
    else:
        _add(zero, nest, depth, to, source)


@compiled
def _add_converted(
    zero: Any, plan: Any, room: int, nest: int, weights: int, depth: int, to: int, source: int,
    weight: int,
) -> None:  # fmt: skip
    """Convert as much as fits in `room`, add that, and go on.

    That is all of the loops inside the one at `split`, and a `share` of that one.
    """
    copy, inner, inner_weights = stack(), stack(), stack()
    split, size, step = depth - 1, size_of(zero), 0
    while split > 0 and size * get_loop(nest, split)[0] <= plan.room:
        split, size = split - 1, size * get_loop(nest, split)[0]
    (total, to_step, source_step), share = get_loop(nest, split), plan.room // size
    while True:
        to_offset, offset, exists = offsets_of(nest, split, step)
        if not exists:
            return
        for at in range(0, total, share):
            pitch = size_of(zero)
            for i in range(depth - split - 1, -1, -1):
                count, to_stride, stride = get_loop(nest, split + i)
                count = count if i else min(share, total - at)
                set_loop(copy, i, count, pitch, stride)
                set_loop(inner, i, count, to_stride, pitch)
                set_loop(inner_weights, i, count, 0, get_loop(weights, split + i)[2])
                pitch *= count
            there, here = to + to_offset + at * to_step, source + offset + at * source_step
            first = weight + offsets_of(weights, split, step)[1] + at * get_loop(weights, split)[2]
            copy_nest(plan.conversion, copy, depth - split, room, here, 0)
            _add_floats(zero, inner, inner_weights, depth - split, there, room, first)
        step += 1


@compiled
def fold(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    x, out = word(arrays, 0), word(arrays, 1)
    plan, tile, nest, cursors, following = _fold(table, 0), stack(), stack(), stack(), stack()
    axes, weights, room = length(plan.axes), stack(), workspace + plan.converted
    first_weight = word(arrays, 2) if plan.weighted else 0
    for task in range(first, last):
        find_tile(plan.grid, task, tile)
        sums = place_of(plan.out, tile, out, workspace)
        clear(sums, plan.size)
        clear(cursors, 16 * axes)
        while True:
            to, source, weight, empty = sums, x, first_weight, False
            for i in range(axes):
                axis = _axis(plan.axes, i)
                origin, number = word(tile, 2 * i + 2), word(cursors, 2 * i)
                run, cursor = _source(axis.sources, number), word(cursors, 2 * i + 1)
                start, stop = _landing(run, origin, origin + word(tile, 2 * i + 3))
                by_position, by_tap = (run.positions, axis.stride), (axis.window, axis.dilation)
                if axis.tap_slot < axis.position_slot:
                    tap, taps, at, count, after = _rectangle(
                        cursor, start, stop, by_tap, by_position
                    )
                else:
                    at, count, tap, taps, after = _rectangle(
                        cursor, start, stop, by_position, by_tap
                    )
                set_word(following, 2 * i, (number + 1) % length(axis.sources))
                set_word(following, 2 * i + 1, after if start < stop else 0)
                empty = empty or start >= stop or count <= 0 or taps <= 0
                pitch = run.step * axis.pitch
                to += (run.start - origin) * axis.pitch
                to += (at * axis.stride + tap * axis.dilation - run.padded_start) * pitch
                source += (run.first + at) * axis.position_stride + tap * axis.tap_stride
                weight += tap * axis.weight_stride
                set_loop(nest, axis.position_slot, count, axis.stride * pitch, axis.position_stride)
                set_loop(nest, axis.tap_slot, taps, axis.dilation * pitch, axis.tap_stride)
                set_loop(weights, axis.position_slot, count, 0, 0)
                set_loop(weights, axis.tap_slot, taps, 0, axis.weight_stride)
            if plan.conversion and not empty:
                _add_converted(zero, plan, room, nest, weights, 2 * axes, to, source, weight)
            elif not empty:
                _add_floats(zero, nest, weights, 2 * axes, to, source, weight)
            if not advance(cursors, following, 2 * axes):
                break
        unpack(plan.out, tile, out, workspace)
