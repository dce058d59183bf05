"""The schedule for dense convolutions of channels-first arrays, with positions in the lanes.

The weights are the left side of its matrix product, and a tile's patches are the right. So
neither input nor result is transposed, and weights in PyTorch's order are read where they lie.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from transom.kernels.cpu.conv.gemm import gemm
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
from transom.kernels.cpu.tiles.grid import (
    TASK_CYCLES,
    Workspace,
    ceil_div,
    cut,
    odd_lines,
    round_up,
)
from transom.kernels.cpu.tiles.regions import AxisForm, as_is, lay_out, outer_sum, region, whole
from transom.kernels.cpu.tiles.tables import Loop, Span

#: A tile holds its patches, so they cannot be very long.
_MOST_TERMS = 8192


def serves(p: Problem) -> bool:
    short = p.taps == 1 or p.taps * p.depth <= _MOST_TERMS
    return p.planar and short and not (p.packed or p.residual or p.activation)


def reads_weights_in_place(p: Problem) -> bool:
    """Whether each filter's weights lie together, or at least its taps do."""
    w = p.weights
    return abs(w.filter) >= min(abs(w.channel) * p.depth, 4 * p.itemsize)


def planar(p: Problem) -> Job:
    p = p.flattened()
    totals, size, workspace, terms = p.totals(), p.itemsize, Workspace(), p.taps * p.depth

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        examples, space, filters = blocks[EXAMPLE], blocks[SPACE:], blocks[FILTER]
        vectors = ceil_div(examples * prod(space), p.lanes)
        task: float = round_up(filters, GEMM_ROWS) * (terms + 4) * max(vectors, 1.3) + TASK_CYCLES
        task += p.taps * p.traffic(examples, space, p.depth, False) + filters * terms * size / 16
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
    start = [1, 1, 1, ceil_div(p.filters, ceil_div(p.filters, filters)), *totals[CHANNEL:]]
    blocks, cycles = cut(totals, start, units, measure, target().cache / 2)

    kernels, *lanes, group, filter_span = p.out_spans()
    if _fill_vectors(p, lanes, blocks) and not p.out.stored:
        spans, place = as_is([kernels, group, filter_span, *lanes]), None
    else:
        spans, length = _in_rows(p, [kernels, group, filter_span], lanes, blocks)
        place = workspace.take(length)
    out, out_pitch = region(spans, p.out.base, place, size), spans[2].pitch
    loops = [Loop(span.axis, span.pitch // size) for span in spans[3:] if blocks[span.axis] > 1]

    forms = [AxisForm(axis, axis.window, axis.stride) for axis in p.axes]
    kernels, *lanes, group, channel = p.x_spans(forms)
    if p.is_pointwise and _fill_vectors(p, lanes, blocks) and not p.x.stored:
        spans, place = as_is([kernels, group, channel, *lanes]), None
    else:
        spans, length = _in_rows(p, [kernels, group, channel], lanes, blocks)
        place = workspace.take(length)
    x, x_pitch = region(spans, p.x.base, place, size), spans[2].pitch // p.taps

    weights, starts, offsets = _weights(p, blocks)
    targets = np.arange(blocks[FILTER]) * out_pitch
    widths = range(1, target().panel_vectors + 1)
    product = gemm(p, x_pitch, len(widths) * target().vector, widths=widths)
    own = PlanarTable(product, starts, offsets, targets, loops, p.has_bias)
    return convolution_job(p, totals, blocks, cycles, workspace, x, weights, out, [], "planar", own)


def _fill_vectors(p: Problem, lanes: Sequence[Span], blocks: Sequence[int]) -> bool:
    """Whether the examples and positions of every tile are whole vectors in the array itself."""
    dense = lay_out(lanes, blocks, p.itemsize)[0]
    even = all(span.stride == span.pitch or blocks[span.axis] == 1 for span in dense)
    return even and p.positions[-1] % p.lanes == 0


def _in_rows(
    p: Problem, outer: Sequence[Span], lanes: Sequence[Span], blocks: Sequence[int]
) -> tuple[list[Span], int]:
    """Lay out the examples and positions densely, as rows of an odd number of cache lines.

    Their runs, which are the taps, each have a row.
    """
    dense, row = lay_out([span._replace(runs=1) for span in lanes], blocks, p.itemsize)
    taps, row = lay_out([whole(span.runs, 0) for span in lanes], blocks, odd_lines(row))
    lanes = [
        span._replace(pitch=inner.pitch, run_pitch=tap.pitch)
        for span, inner, tap in zip(lanes, dense, taps)
    ]
    outer, size = lay_out(outer, blocks, row)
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
    packed = region(spans, p.weights.base, place, p.itemsize)
    offsets = outer_sum([np.arange(span.size) * span.pitch for span in (spans[-3], *spans[1:-3])])
    return WeightBlocks((), packed, p.bias_row(blocks[FILTER], block), block.size), starts, offsets
