"""The schedule for 1x1 convolutions of channels-first arrays, with positions in the lanes.

The weights are the left side of its matrix product, and a tile of the input is the right. So
neither input nor result is transposed, and weights in PyTorch's order are read where they lie.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from transom.kernels.cpu.conv.problem import Problem, convolution_job, total_cycles
from transom.kernels.cpu.conv.tables import (
    CHANNEL,
    EXAMPLE,
    FILTER,
    GEMM_ROWS,
    SPACE,
    PlanarTable,
    WeightBlocks,
)
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import TASK_CYCLES, Workspace, cut, pieces, round_up
from transom.kernels.cpu.tiles.regions import Packing, as_is, lay_out, region
from transom.kernels.cpu.tiles.tables import Loop, Span


def serves(p: Problem) -> bool:
    return p.planar and p.taps == 1 and not (p.packed or p.residual or p.activation)


def reads_weights_in_place(p: Problem) -> bool:
    """Whether each filter's weights lie together."""
    return abs(p.weights.filter) >= abs(p.weights.channel) * p.depth


def planar(p: Problem) -> Job:
    p = p.flattened()
    totals, size, workspace, terms = p.totals(), p.itemsize, Workspace(), p.depth

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        examples, space, filters = blocks[EXAMPLE], blocks[SPACE:], blocks[FILTER]
        vectors = pieces(examples * prod(space), p.lanes)
        task: float = round_up(filters, GEMM_ROWS) * (terms + 4) * max(vectors, 1.3) + TASK_CYCLES
        task += p.traffic(examples, space, p.depth, False) + filters * terms * size / 16
        task += p.traffic(examples, space, filters, True)
        return (min(terms, 512) + filters) * vectors * target().vector, total_cycles(
            p, totals, blocks, task, 0
        )

    units = dict.fromkeys(range(EXAMPLE, len(totals)), 1)
    units |= {len(totals) - 1: target().panel_vectors * p.lanes, FILTER: 4 * GEMM_ROWS}
    filters = (
        p.filters
        if reads_weights_in_place(p)
        else min(p.filters, max(target().cache // (terms * size), 24))
    )
    start = [1, 1, 1, pieces(p.filters, pieces(p.filters, filters)), *totals[CHANNEL:]]
    blocks, cycles = cut(totals, start, units, measure, target().cache / 2)

    # Lanes that fill whole vectors along one axis can stay in the arrays.
    whole = len(p.axes) == blocks[EXAMPLE] == 1 and p.positions[0] % p.lanes == 0
    kernels, *lanes, group, filter_span = p.out_spans()
    if whole and lanes[-1].stride == size:
        spans, place = as_is([kernels, group, filter_span, *lanes]), None
    else:
        spans, length = _in_rows(p, [kernels, group, filter_span], lanes, blocks)
        place = workspace.take(length)
    out, out_pitch = region(spans, p.out.base, place, size), spans[2].pitch
    loops = [Loop(span.axis, span.pitch // size) for span in spans[3:] if blocks[span.axis] > 1]

    forms = [Packing(axis, 1, axis.stride) for axis in p.axes]
    kernels, *lanes, group, channel = p.x_spans(forms)
    if whole and p.is_pointwise and lanes[-1].stride == size:
        x, x_pitch = region(as_is([kernels, group, channel, *lanes]), 0, None, size), channel.stride
    else:
        spans, length = _in_rows(p, [kernels, group, channel], lanes, blocks)
        x, x_pitch = region(spans, 0, workspace.take(length), size), spans[2].pitch

    weights, starts, offsets = _weights(p, blocks)
    targets = np.arange(blocks[FILTER]) * out_pitch
    own = PlanarTable(starts, offsets, targets, x_pitch, loops, p.has_bias)
    return convolution_job(p, totals, blocks, cycles, workspace, x, weights, out, [], "planar", own)


def _in_rows(
    p: Problem, outer: Sequence[Span], lanes: Sequence[Span], blocks: Sequence[int]
) -> tuple[list[Span], int]:
    """Lay out the examples and positions densely, as rows of an odd number of cache lines."""
    lanes, row = lay_out(lanes, blocks, p.itemsize)
    outer, size = lay_out(outer, blocks, (pieces(row, 64) | 1) * 64)
    return [*outer, *lanes], size


def _weights(p: Problem, blocks: Sequence[int]) -> tuple[WeightBlocks, np.ndarray, np.ndarray]:
    """The weight blocks, and the offsets of each filter and of each term in one."""
    *spans, filters = p.weight_spans()
    block, rows = Workspace(0), np.arange(blocks[FILTER])
    if reads_weights_in_place(p):
        spans, place, starts = as_is([*spans, filters]), None, rows * filters.stride
    else:
        lanes = 64 // p.itemsize
        spans, pitch = lay_out(spans, blocks, 64)
        spans.append(p.in_panels(filters, blocks[FILTER], pitch, lanes))
        place, starts = (
            block.take(spans[-1].runs * pitch),
            rows // lanes * pitch + rows % lanes * p.itemsize,
        )
    packed, offsets = (
        region(spans, p.weights.base, place, p.itemsize),
        np.arange(p.depth) * spans[-3].pitch,
    )
    return WeightBlocks((), packed, p.bias_row(blocks[FILTER], block), block.size), starts, offsets
