"""Pooling: a tile is reduced one axis at a time in cache, so cost follows a window's sides.

A step combines whole runs of the axes inside the one it reduces. Where there are none, as for the
last axis of a channels-first image, the schedule first has the tile transposed.

`join(a, b)` may return a wider type than the elements have. Totals keep that until they are stored.
"""

import math
import operator
from typing import Any, NamedTuple

from transom.kernels.cpu.compiler.intrinsics import allocator, length, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import (
    VECTOR,
    convert,
    load,
    maximum,
    size_of,
    splat,
    splatter,
    store,
)
from transom.kernels.cpu.pool.dimensions_code import list_windows, read_axis, taps_between
from transom.kernels.cpu.pool.tables import INPUT, OUTPUT, PoolStep, PoolTable
from transom.kernels.cpu.pool.widening_code import narrow, widen
from transom.kernels.cpu.reduce.sharing_code import straddler
from transom.kernels.cpu.tiles.grid_code import find_tile, walk
from transom.kernels.cpu.tiles.nests_code import copy_nest, get_loop, offsets_of, set_loop, simplify

_pool, _step = reader(PoolTable), reader(PoolStep)
_splat4 = splatter(4)
#: A long window is read in blocks of so many taps and columns, which keeps few streams open.
_BLOCK_TAPS, _BLOCK_COLUMNS = 8, 16
#: Room for the totals of a block's columns, each of at most four widened vectors.
_totals = allocator(_BLOCK_COLUMNS * VECTOR)


@inlined
def _pair(join: Any, a: Any, b: Any) -> Any:
    """Join two in their own type. LLVM then leaves out any widening."""
    return narrow(a, join(a, b))


@inlined
def _extend(join: Any, total: Any, like: Any, source: int, step: int, taps: int) -> Any:
    """Join `taps` more elements like `like` to a total; by fours, since widening is slow."""
    while taps >= 4:
        early = _pair(join, load(like, source), load(like, source + step))
        late = _pair(join, load(like, source + 2 * step), load(like, source + 3 * step))
        total = join(total, _pair(join, early, late))
        source, taps = source + 4 * step, taps - 4
    while taps > 0:
        total = join(total, load(like, source))
        source, taps = source + step, taps - 1
    return total


@inlined
def _combine(join: Any, neutral: Any, source: int, step: int, taps: int) -> Any:
    """Reduce `taps` scalars or vectors."""
    if taps < 2:
        return load(neutral, source) if taps > 0 else neutral
    pair = join(load(neutral, source), load(neutral, source + step))
    return narrow(neutral, _extend(join, pair, neutral, source + 2 * step, step, taps - 2))


@compiled
def _reduce_run(
    join: Any, neutral: Any, to: int, source: int, step: int, taps: int, run: int
) -> None:
    """`_combine` for each element of runs of `run` bytes."""
    at = 0
    if run < VECTOR:
        while at < run:
            store(to + at, _combine(join, neutral, source + at, step, taps))
            at += size_of(neutral)
        return
    while at + 4 * VECTOR <= run:
        store(to + at, _combine(join, _splat4(neutral), source + at, step, taps))
        at += 4 * VECTOR
    while at < run:
        at = min(at, run - VECTOR)  # The last vector overlaps the one before.
        store(to + at, _combine(join, splat(neutral), source + at, step, taps))
        at += VECTOR


@inlined
def _reduce_blocks(
    join: Any, neutral: Any, width: int, to: int, source: int, step: int, taps: int, run: int
) -> None:
    """`_reduce_run` block by block, in columns of the `width` bytes that `neutral` has."""
    empty, totals, first = join(neutral, neutral), _totals(), 0
    while first < run:
        tap, end = 0, min(first + _BLOCK_COLUMNS * width, run)
        while tap < taps:
            column, count = first, min(_BLOCK_TAPS, taps - tap)
            while column < end:
                at, kept = min(column, run - width), totals + 2 * (column - first)
                total = load(empty, kept) if tap else empty
                here = source + tap * step + at
                total = _extend(join, total, neutral, here, step, count)
                if tap + count < taps:
                    store(kept, total)
                else:
                    store(to + at, narrow(neutral, total))
                column += width
            tap += count
        first = end


@compiled
def _reduce_many(
    join: Any, neutral: Any, to: int, source: int, step: int, taps: int, run: int
) -> None:
    """`_reduce_run` for a long window."""
    size, one = size_of(neutral), splat(neutral)
    if step == size and run == size:  # Then the taps themselves fill the lanes.
        total, lanes, spare = join(neutral, neutral), VECTOR // size, stack()
        store(spare, _extend(join, join(one, one), one, source, VECTOR, taps // lanes))
        total = _extend(join, total, total, spare, size_of(total), lanes)
        rest = source + taps // lanes * VECTOR
        store(to, narrow(neutral, _extend(join, total, neutral, rest, size, taps % lanes)))
    elif run >= 4 * VECTOR:
        _reduce_blocks(join, _splat4(neutral), 4 * VECTOR, to, source, step, taps, run)
    elif run >= VECTOR:
        _reduce_blocks(join, one, VECTOR, to, source, step, taps, run)
    else:
        _reduce_blocks(join, neutral, size, to, source, step, taps, run)


class _Column(NamedTuple):
    """A scalar's or a vector's width of a line, with the addresses of element 0 and of window 0."""

    join: Any
    like: Any
    windows: int
    dilation: int
    to: int
    to_pitch: int
    source: int
    pitch: int


@inlined
def _bounds(column: _Column, window: int) -> tuple[int, int]:
    start = word(column.windows, 2 * window)
    return start, start + word(column.windows, 2 * window + 1) * column.dilation


@inlined
def _take(column: _Column, state: Any, at: int) -> Any:
    """Take one more element into a running total, the first entry of `state`.

    The total moves on by pairs, which halves its roundings. Between pairs it is provisional.
    """
    (_, settled, held, holding), join = state, column.join
    element = load(column.like, column.source + at * column.pitch)
    if not holding:
        return join(settled, element), settled, element, True
    total = join(settled, _pair(join, held, element))
    return total, total, held, False


@inlined
def _keep(column: _Column, window: int, state: Any) -> None:
    store(column.to + window * column.to_pitch, narrow(column.like, state[0]))


@inlined
def _deliver(column: _Column, window: int, state: Any) -> None:
    there, join = column.to + window * column.to_pitch, column.join
    store(there, narrow(column.like, join(state[0], load(column.like, there))))


_straddle_column = straddler(_bounds, _take, _keep, _deliver)


@inlined
def _straddle(join: Any, neutral: Any, group: Any, to: int, source: int) -> None:
    """Reduce one column of the windows that straddle a pivot, in registers."""
    windows, first, end, skip, pivot, dilation, to_pitch, pitch = group
    column = _Column(join, neutral, windows, dilation, to, to_pitch, source, pitch)
    empty = join(neutral, neutral), join(neutral, neutral), neutral, False
    _straddle_column(column, empty, empty, first, end, skip, pivot, dilation)


@compiled
def _straddle_columns(join: Any, neutral: Any, group: Any, to: int, source: int, run: int) -> None:
    at = 0
    while at + 4 * VECTOR <= run:
        _straddle(join, _splat4(neutral), group, to + at, source + at)
        at += 4 * VECTOR
    while at < run:
        if run >= VECTOR:
            at = min(at, run - VECTOR)
            _straddle(join, splat(neutral), group, to + at, source + at)
            at += VECTOR
        else:
            _straddle(join, neutral, group, to + at, source + at)
            at += size_of(neutral)


@inlined
def _reduce_shared(
    join: Any, neutral: Any, windows: int, count: int, skip: int, dilation: int, to: int,
    to_pitch: int, source: int, pitch: int, run: int,
) -> None:  # fmt: skip
    """Van Herk's method on every `skip`-th window, all of whose taps lie on one lattice."""
    i = 0
    while i < count:
        pivot = word(windows, 2 * i) + word(windows, 2 * i + 1) * dilation
        end = i + skip
        while end < count and word(windows, 2 * end) < pivot and word(windows, 2 * end + 1) > 0:
            end += skip
        group = windows, i, end, skip, pivot, dilation, to_pitch, pitch
        _straddle_columns(join, neutral, group, to, source, run)
        i = end


@compiled
def _reduce_line(
    join: Any, neutral: Any, axis: Any, windows: int, count: int, to: int, to_pitch: int,
    source: int, pitch: int, run: int,
) -> None:  # fmt: skip
    """Reduce each window by itself. `source` is where element 0 of the axis would be."""
    step, i = axis.dilation * pitch, 0
    whole = 0 if axis.bins else axis.window
    while i < count:
        here, taps = source + word(windows, 2 * i) * pitch, word(windows, 2 * i + 1)
        there, alike = to + i * to_pitch, 1
        if taps == whole and run < 4 * VECTOR:
            # Whole windows lie in one stretch, whose end is near the end of the line.
            alike = count - i
            while word(windows, 2 * (i + alike) - 1) != whole:
                alike -= 1
        if axis.stride * pitch == run and to_pitch == run and taps <= 2 * VECTOR:
            _reduce_run(join, neutral, there, here, step, taps, alike * run)
        elif taps > 16:
            alike = 1
            _reduce_many(join, neutral, there, here, step, taps, run)
        elif run == size_of(neutral):
            for _ in range(alike):
                store(there, _combine(join, neutral, here, step, taps))
                there, here = there + to_pitch, here + axis.stride * pitch
        else:
            for _ in range(alike):
                _reduce_run(join, neutral, there, here, step, taps, run)
                there, here = there + to_pitch, here + axis.stride * pitch
        i += alike


@compiled
def _list_counts(zero: Any, axes: int, tile: int, first: int, last: int, counts: int) -> int:
    """List the divisors over the axes `first` to `last - 1` of the tile. Returns their bytes."""
    size = total = size_of(zero)
    store(counts, convert(zero, 1))
    for i in range(last - 1, first - 1, -1):
        axis, extent = read_axis(axes, i), word(tile, 2 * i + 3)
        for j in range(extent - 1, -1, -1):
            index = word(tile, 2 * i + 2) + j
            taps = taps_between(axis, index, axis.counted_start, axis.counted_stop)[1]
            at = 0
            while at < total:
                store(
                    counts + j * total + at, load(zero, counts + at) * convert(zero, max(taps, 1))
                )
                at += size
        total *= extent
    return total


@compiled
def _divide(zero: Any, plan: Any, tile: int, out: int, workspace: int) -> None:
    """Turn the tile's sums into means, with one rounding."""
    inner, outer, wide = workspace + plan.inner_counts, workspace + plan.outer_counts, splat(zero)
    run = _list_counts(zero, plan.axes, tile, plan.inner, length(plan.axes), inner)
    _list_counts(zero, plan.axes, tile, 0, plan.inner, outer)
    offsets, rows = walk(plan.rows, tile, workspace)
    for i in range(rows):
        row, count, at = out + word(offsets, i), load(zero, outer + i * size_of(zero)), 0
        while at + VECTOR <= run:
            store(row + at, load(wide, row + at) / (load(wide, inner + at) * count))
            at += VECTOR
        while at < run:
            store(row + at, load(zero, row + at) / (load(zero, inner + at) * count))
            at += size_of(zero)


@inlined
def _reduce_axis(
    join: Any, neutral: Any, axes: int, step: Any, nest: int, tile: int, ranges: int, to: int,
    source: int, workspace: int,
) -> None:  # fmt: skip
    """Reduce each line along the step's axis. `nest` has the loops over the other axes."""
    size = size_of(neutral)
    depth, run = simplify(nest, length(axes)), size
    count, to_pitch, pitch = get_loop(nest, depth - 1)
    if to_pitch == size and pitch == size:
        depth, run = depth - 1, count * size
    axis, count = read_axis(axes, step.axis), word(tile, 2 * step.axis + 3)
    to_pitch, pitch = word(step.target_strides, step.axis), word(step.source_strides, step.axis)
    source -= word(ranges, 2 * step.axis) * pitch
    windows, line = workspace + axis.windows, 0
    while True:
        to_offset, offset, exists = offsets_of(nest, depth, line)
        if not exists:
            break
        there, here, line = to + to_offset, source + offset, line + 1
        for i in range(min(step.shares, count)):
            _reduce_shared(
                join, neutral, windows + 16 * i, count - i, step.shares, axis.dilation,
                there + i * to_pitch, to_pitch, here, pitch, run,
            )  # fmt: skip
        if not step.shares:
            _reduce_line(join, neutral, axis, windows, count, there, to_pitch, here, pitch, run)
    set_word(ranges, 2 * step.axis + 1, count)


@inlined
def _pool_tiles(
    join: Any, neutral: Any, table: int, arrays: int, workspace: int, first: int, last: int
) -> None:
    """Reduce with `join`, a function of two scalars or vectors on which `neutral` has no effect."""
    plan, tile, ranges, nest = _pool(table, 0), stack(), stack(), stack()
    x, out, zero = word(arrays, 0), word(arrays, 1), convert(neutral, 0)
    axes, size = length(plan.axes), size_of(zero)
    for task in range(first, last):
        find_tile(plan.grid, task, tile)
        list_windows(plan.axes, tile, workspace, ranges)
        corner, result = x, out
        for i in range(axes):
            corner += word(ranges, 2 * i) * read_axis(plan.axes, i).x_stride
            result += word(tile, 2 * i + 2) * read_axis(plan.axes, i).out_stride
        for s in range(length(plan.steps)):
            step = _step(plan.steps, s)
            source = corner if step.source == INPUT else workspace + step.source
            to = result if step.target == OUTPUT else workspace + step.target
            for slot in range(axes):
                i = word(step.order, slot)
                count = 1 if i == step.axis else word(ranges, 2 * i + 1)
                set_loop(
                    nest, slot, count, word(step.target_strides, i), word(step.source_strides, i)
                )
            if step.axis < 0:
                copy_nest(step.conversion, nest, axes, to, source, size)
            else:
                _reduce_axis(
                    join, neutral, plan.axes, step, nest, tile, ranges, to, source, workspace
                )
            if step.divides:
                _divide(zero, plan, tile, to, workspace)


@compiled
def maxima(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    _pool_tiles(maximum, convert(zero, -math.inf), table, arrays, workspace, first, last)


@compiled
def sums(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    _pool_tiles(operator.add, zero, table, arrays, workspace, first, last)


@inlined
def _add_wide(a: Any, b: Any) -> Any:
    return widen(a) + widen(b)


@compiled
def wide_sums(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    _pool_tiles(_add_wide, zero, table, arrays, workspace, first, last)
