"""Maxima with their indices: each window's taps are visited in order, with channels in the lanes.

A window starts from the index of its first tap, and a later tap leaves its own only if it is larger
or NaN. So ties go to the first, and nothing branches on the data.
"""

import math
from typing import Any

from transom.kernels.cpu.compiler.intrinsics import clear, length, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import (
    VECTOR,
    convert,
    fill_marks,
    load,
    mark_larger,
    maximum,
    size_of,
    splat,
    store,
)
from transom.kernels.cpu.pool.dimensions_code import list_windows, read_axis
from transom.kernels.cpu.pool.tables import ArgmaxArray, ArgmaxTable
from transom.kernels.cpu.tiles.grid_code import find_tile
from transom.kernels.cpu.tiles.nests_code import advance, copy_nest, offsets_of, set_loop

_argmax, _array = reader(ArgmaxTable), reader(ArgmaxArray)


@inlined
def _search(lowest: Any, window: Any, x: int, maxima: int, indices: int) -> None:
    rows, count, index, taps, dilation, step = window
    best, marks = lowest, fill_marks(lowest, index if count * taps > 0 else -1)
    for i in range(count):
        mark, here = index + word(rows, 2 * i), x + word(rows, 2 * i + 1)
        for _ in range(taps):
            values = load(lowest, here)
            best, marks = maximum(best, values), mark_larger(marks, best, values, mark)
            mark, here = mark + dilation, here + step
    store(maxima, best)
    store(indices, marks)


@inlined
def _window(axis: Any, j: int, workspace: int) -> tuple[int, int]:
    """The first tap of the tile's window `j` along an axis, and the number of its taps."""
    return word(workspace + axis.windows, 2 * j), word(workspace + axis.windows, 2 * j + 1)


@compiled
def _corner(array: Any, address: int, tile: int) -> int:
    """The address of a tile's first element. `tile` has an origin and an extent for each axis."""
    for i in range(length(array.strides)):
        address += word(tile, 2 * i) * word(array.strides, i)
    return address


@compiled
def _copy(tile: int, to: int, to_strides: int, source: int, strides: int, array: Any) -> None:
    nest = stack()
    for i in range(length(strides)):
        set_loop(nest, i, word(tile, 2 * i + 1), word(to_strides, i), word(strides, i))
    copy_nest(array.conversion, nest, length(strides), to, source, array.itemsize)


@compiled
def _search_tile(
    lowest: Any,
    plan: Any,
    tile: int,
    ranges: int,
    x: int,
    maxima: int,
    indices: int,
    workspace: int,
) -> None:
    """The axes end with the last spatial one and the channels. `x` is where `ranges` start."""
    nest, cursors, following, size = stack(), stack(), stack(), size_of(lowest)
    pitches, to_pitches = _array(plan.arrays, 0).pitches, _array(plan.arrays, 1).pitches
    outer, rows, widen = length(plan.axes) - 2, workspace + plan.rows, 8 // size
    line = read_axis(plan.axes, outer)
    pitch, to_pitch = word(pitches, outer), word(to_pitches, outer)
    step, to_step = word(pitches, outer + 1), word(to_pitches, outer + 1)
    channels, lanes, vectors = word(tile, 2 * outer + 3), VECTOR // size, 0
    if step == size and to_step == size:
        vectors = (channels + plan.spare) // lanes
    clear(cursors, 8 * outer)
    while True:
        corner, at, index, count = x, 0, 0, 1
        for i in range(outer):
            axis, j = read_axis(plan.axes, i), word(cursors, i)
            start, taps = _window(axis, j, workspace)
            corner += (start - word(ranges, 2 * i)) * word(pitches, i)
            at += j * word(to_pitches, i)
            index, count = index + start * axis.index_step, count * taps
            shift, offset = axis.dilation * axis.index_step, axis.dilation * word(pitches, i)
            set_loop(nest, i, taps, shift, offset)
            set_word(following, i, j + 1 if j + 1 < word(tile, 2 * i + 1) else 0)
        for i in range(count):
            shift, offset, _ = offsets_of(nest, outer, i)
            set_word(rows, 2 * i, shift)
            set_word(rows, 2 * i + 1, offset)
        for j in range(word(tile, 2 * outer + 1)):
            start, taps = _window(line, j, workspace)
            window = rows, count, index + start, taps, line.dilation, line.dilation * pitch
            here, there = corner + (start - word(ranges, 2 * outer)) * pitch, at + j * to_pitch
            for _ in range(vectors):
                _search(splat(lowest), window, here, maxima + there, indices + there * widen)
                here, there = here + VECTOR, there + VECTOR
            for _ in range(channels - vectors * lanes):
                _search(lowest, window, here, maxima + there, indices + there * widen)
                here, there = here + step, there + to_step
        if not advance(cursors, following, outer):
            return


@compiled
def argmax(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    x, maxima, indices = word(arrays, 0), word(arrays, 1), word(arrays, 2)
    plan, grid_tile, ranges, lowest = _argmax(table, 0), stack(), stack(), convert(zero, -math.inf)
    image, values, marks = _array(plan.arrays, 0), _array(plan.arrays, 1), _array(plan.arrays, 2)
    tile = grid_tile + 16  # Past the grid's axis 0.
    for task in range(first, last):
        find_tile(plan.grid, task, grid_tile)
        list_windows(plan.axes, grid_tile, workspace, ranges)
        source = _corner(image, x, ranges)
        best, found = _corner(values, maxima, tile), _corner(marks, indices, tile)
        if not image.place:
            _search_tile(lowest, plan, tile, ranges, source, best, found, workspace)
            continue
        places = workspace + image.place, workspace + values.place, workspace + marks.place
        _copy(ranges, places[0], image.pitches, source, image.strides, image)
        _search_tile(lowest, plan, tile, ranges, places[0], places[1], places[2], workspace)
        _copy(tile, best, values.strides, places[1], values.pitches, values)
        _copy(tile, found, marks.strides, places[2], marks.pitches, marks)
