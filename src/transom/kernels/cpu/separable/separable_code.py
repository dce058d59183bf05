"""A separable filter: pack a tile, filter it in place along one axis after another, and unpack it.

In the workspace neighbouring windows are adjacent on every axis. So a pass needs no notion of rank
or layout: each element of a line becomes a sum of those at fixed offsets after it.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import clear, length, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.compiler.registers import filler, slider, store_strip
from transom.kernels.cpu.compiler.vectors import VECTOR, load, splat
from transom.kernels.cpu.conv.tables import SLIDE_TAPS
from transom.kernels.cpu.runtime.tables import HELD_BLOCK
from transom.kernels.cpu.separable.tables import STRIP_ROWS, Pass, SeparableTable, TapRun
from transom.kernels.cpu.tiles.grid_code import find_tile, pack, place_of, unpack, walk

_separable, _pass, _run = reader(SeparableTable), reader(Pass), reader(TapRun)
_fill_strip = filler(STRIP_ROWS)
_slide = slider(SLIDE_TAPS, lanewise=False, gradient=False, grouped=False)


@compiled
def _filter_line(zero: Any, step: Pass, taps: int, line: int, size: int) -> None:
    pitch, end = step.strip_pitch, line + size
    while line < end:
        at = line
        while at < min(line + pitch, end):
            strip = _fill_strip(splat(zero))
            for i in range(length(step.runs)):
                offset, weight, count = _run(step.runs, i)
                given = at + offset, pitch, taps + weight, step.weight_pitch, count, 1, 0
                strip = _slide(strip, given)
            rows = STRIP_ROWS
            while at + (rows - 1) * pitch >= end:
                rows -= 1
            store_strip(at, pitch, strip, rows)
            at += VECTOR
        line += STRIP_ROWS * pitch


@compiled
def separable(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    """The arrays are the input, the taps of all axes in a row, and the result."""
    plan, tile = _separable(table, 0), stack()
    for task in range(first, last):
        find_tile(plan.grid, task, tile)
        if word(workspace, HELD_BLOCK) < 0:
            # Idle lanes compute on what lies between the rows, and subnormals would slow them.
            clear(place_of(plan.x, tile, 0, workspace), plan.size)
            pack(plan.taps, tile, word(arrays, 1), workspace, 0)
            set_word(workspace, HELD_BLOCK, 0)
        taps = place_of(plan.taps, tile, 0, workspace)
        start = pack(plan.x, tile, word(arrays, 0), workspace, 0)
        for i in range(length(plan.passes)):
            step = _pass(plan.passes, i)
            run = _run(step.runs, 0)
            if length(step.runs) == 1 and run.taps == 1 and load(zero, taps + run.weight) == 1:
                continue
            lines, count = walk(step.lines, tile, workspace)
            size = word(tile, 2 * step.axis + 1) * step.pitch
            for line in range(count):
                _filter_line(zero, step, taps, start + word(lines, line), size)
        unpack(plan.out, tile, word(arrays, 2), workspace)
