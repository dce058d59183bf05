"""Convolution for groups with too few filters to fill a vector.

The lanes are neighbouring groups (depthwise convolution), or neighbouring positions along the last
spatial axis (few channels, or channels first). A tile is eight such vectors in a line, and taps
that follow one another along that line share their loads.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import length, reader, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import (
    VECTOR,
    broadcast,
    fill_tile,
    load,
    size_of,
    slider,
    splat,
    store_tile,
)
from transom.kernels.cpu.conv.problem_code import convolution_kernel
from transom.kernels.cpu.tiles.grid_code import walk
from transom.kernels.tables import SLIDE_TAPS, Depthwise, TapRun

_depthwise, _run = reader(Depthwise), reader(TapRun)


def _line(lane_weights: bool) -> Any:
    """Make the loop over tiles that lie side by side, with weights for each lane or for all."""
    one, two, three, four = [slider(taps + 1, lane_weights) for taps in range(SLIDE_TAPS)]
    fetch, weight_step = (load, VECTOR) if lane_weights else (broadcast, 0)

    @compiled
    def line(
        zero: Any, table: int, x: int, weights: int, bias: int, out: int, vectors: int, rows: int
    ) -> None:
        plan = _depthwise(table, 0)
        pitch, tap_pitch = plan.x_pitch, plan.tap_pitch
        for _ in range(vectors):
            tile = fill_tile(fetch(splat(zero), bias))
            for i in range(length(plan.runs)):
                offset, weight, taps = _run(plan.runs, i)
                if taps == 4:
                    tile = four(tile, x + offset, pitch, weights + weight, tap_pitch)
                elif taps == 3:
                    tile = three(tile, x + offset, pitch, weights + weight, tap_pitch)
                elif taps == 2:
                    tile = two(tile, x + offset, pitch, weights + weight, tap_pitch)
                else:
                    tile = one(tile, x + offset, pitch, weights + weight, tap_pitch)
            store_tile(out, plan.out_pitch, tile, rows)
            x, out, weights, bias = (
                x + VECTOR,
                out + VECTOR,
                weights + weight_step,
                bias + weight_step,
            )

    return line


_across_groups, _along_rows = _line(True), _line(False)


@inlined
def _compute(
    zero: Any, table: int, box: int, x: int, weights: int, bias: int, out: int, scratch: int,
    _new_slab: bool,
) -> bool:  # fmt: skip
    plan = _depthwise(table, 0)
    starts, tiles = walk(plan.starts, box, scratch)
    shifts, targets = walk(plan.weights, box, scratch)[0], walk(plan.targets, box, scratch)[0]
    indices = walk(plan.indices, box, scratch)[0]
    vectors = (word(box, 2 * plan.lane_axis + 1) * size_of(zero) + VECTOR - 1) // VECTOR
    total_rows = (word(box, 2 * plan.tile_axis + 1) + plan.tile_unit - 1) // plan.tile_unit
    for i in range(tiles):
        shift, rows = word(shifts, i), total_rows - word(indices, i)
        here, there = x + word(starts, i), out + word(targets, i)
        if plan.lane_weights:
            _across_groups(zero, table, here, weights + shift, bias + shift, there, vectors, rows)
        else:
            _along_rows(zero, table, here, weights + shift, bias + shift, there, vectors, rows)
    return True


depthwise = convolution_kernel(_compute)
