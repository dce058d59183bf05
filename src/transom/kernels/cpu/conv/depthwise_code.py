"""Convolution for groups with too few filters to fill a vector.

The lanes are neighbouring groups (depthwise convolution), or neighbouring positions along the last
spatial axis (few channels, or channels first). A strip is eight such vectors in a line, and taps
that follow one another along that line share their loads.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import length, reader, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.compiler.vectors import (
    VECTOR,
    broadcast,
    filler,
    load,
    size_of,
    slider,
    splat,
    store_strip,
)
from transom.kernels.cpu.conv.tables import SLIDE_ROWS, SLIDE_TAPS, DepthwiseTable, TapRun
from transom.kernels.cpu.tiles.grid_code import walk

_depthwise, _run = reader(DepthwiseTable), reader(TapRun)
_fill_strip = filler(SLIDE_ROWS)


def _line(lane_weights: bool) -> Any:
    """Make the loop over strips that lie side by side, with weights for each lane or for all."""
    one, two, three, four = [slider(taps + 1, lane_weights) for taps in range(SLIDE_TAPS)]
    fetch, weight_step = (load, VECTOR) if lane_weights else (broadcast, 0)

    @compiled
    def line(
        zero: Any, table: int, x: int, weights: int, bias: int, out: int, vectors: int, rows: int
    ) -> None:
        plan = _depthwise(table, 0)
        pitch, tap_pitch = plan.x_pitch, plan.tap_pitch
        for _ in range(vectors):
            strip = _fill_strip(fetch(splat(zero), bias))
            for i in range(length(plan.runs)):
                offset, weight, taps = _run(plan.runs, i)
                if taps == 4:
                    strip = four(strip, x + offset, pitch, weights + weight, tap_pitch)
                elif taps == 3:
                    strip = three(strip, x + offset, pitch, weights + weight, tap_pitch)
                elif taps == 2:
                    strip = two(strip, x + offset, pitch, weights + weight, tap_pitch)
                else:
                    strip = one(strip, x + offset, pitch, weights + weight, tap_pitch)
            store_strip(out, plan.out_pitch, strip, rows)
            x, out, weights, bias = (
                x + VECTOR,
                out + VECTOR,
                weights + weight_step,
                bias + weight_step,
            )

    return line


_across_groups, _along_rows = _line(True), _line(False)


@compiled
def depthwise(
    zero: Any, table: int, tile: int, x: int, weights: int, bias: int, out: int, workspace: int,
    _failed: int,
) -> None:  # fmt: skip
    plan = _depthwise(table, 0)
    starts, strips = walk(plan.starts, tile, workspace)
    shifts, targets = walk(plan.weights, tile, workspace)[0], walk(plan.targets, tile, workspace)[0]
    indices = walk(plan.indices, tile, workspace)[0]
    vectors = (word(tile, 2 * plan.lane_axis + 1) * size_of(zero) + VECTOR - 1) // VECTOR
    total_rows = (word(tile, 2 * plan.strip_axis + 1) + plan.strip_unit - 1) // plan.strip_unit
    for i in range(strips):
        shift, rows = word(shifts, i), total_rows - word(indices, i)
        here, there = x + word(starts, i), out + word(targets, i)
        if plan.lane_weights:
            _across_groups(zero, table, here, weights + shift, bias + shift, there, vectors, rows)
        else:
            _along_rows(zero, table, here, weights + shift, bias + shift, there, vectors, rows)
