"""The direct kernel's schedule, and the two sides of its matrix product."""

from collections.abc import Sequence
from math import prod

import numpy as np

from transom.kernels.cpu.conv.problem import (
    CHANNEL,
    EXAMPLE,
    FILTER,
    SPACE,
    Problem,
    convolution_job,
    total_cycles,
)
from transom.kernels.cpu.conv.tables import GEMM_ROWS, DirectTable, Gemm, WeightBlocks
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import TASK_CYCLES, Workspace, cut, pieces, round_up
from transom.kernels.cpu.tiles.regions import (
    as_is,
    is_inside,
    lay_out,
    outer_sum,
    packing,
    plain,
    region,
    window_starts,
)
from transom.kernels.cpu.tiles.tables import Loop, Region, Span


def direct(p: Problem) -> Job:
    totals, size, workspace = p.totals(), p.itemsize, Workspace()
    terms = p.taps * p.depth

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        examples, space, filters = blocks[EXAMPLE], blocks[SPACE:], blocks[FILTER]
        lengths = [packing(axis, n).length(n) for axis, n in zip(p.axes, space)]
        rows, vectors = examples * prod(space), pieces(filters, p.lanes)
        task: float = round_up(rows, GEMM_ROWS) * (terms + 4) * vectors + TASK_CYCLES
        task += p.traffic(examples, lengths, p.depth, False)
        task += p.traffic(examples, space, filters, True)
        touched = (examples * prod(lengths) * p.depth + rows * vectors * p.lanes) * size + 16 * rows
        return touched, total_cycles(p, totals, blocks, task, 4 * terms * vectors)

    start = [1, 1, 1, p.block_filters(terms * size, 2 * target().cache), *totals[CHANNEL:]]
    units = {**dict.fromkeys(range(EXAMPLE, len(totals)), 1), FILTER: p.panel}
    blocks, cycles = cut(totals, start, units, measure, target().cache / 2)

    x, offsets, starts = windows(p, blocks, workspace)
    block = Workspace(0)
    packed, panel_pitch = panels(p, p.weight_spans(), p.weights.base, blocks, block)
    weights = WeightBlocks((), packed, p.bias_row(blocks[FILTER], block), block.size)
    in_place = p.out.filter == size and p.filters % p.lanes == 0
    spans = p.out_spans()
    spans, length = (as_is(spans), 0) if in_place else lay_out(spans, blocks, size, target().vector)
    out = region(spans, p.out.base, None if in_place else workspace.take(length), size)
    targets = [Loop(span.axis, span.pitch) for span in spans[:-2]]
    gemm = Gemm(offsets, p.panel, panel_pitch)
    walks = workspace.walk(starts, blocks), workspace.walk(targets, blocks)
    own = DirectTable(gemm, FILTER, *walks, x.in_place)
    parts = x, weights, out, spans, "direct", own
    return convolution_job(p, totals, blocks, cycles, workspace, *parts)


def panels(
    p: Problem, spans: Sequence[Span], base: int, blocks: Sequence[int], workspace: Workspace
) -> tuple[Region, int]:
    """The product's right side, whose last span is the filters, and the pitch of its panels."""
    rows, pitch = lay_out(spans[:-1], blocks, p.panel * p.itemsize)
    filters = p.in_panels(spans[-1], blocks[FILTER], pitch)
    return region([*rows, filters], base, workspace.take(filters.runs * pitch), p.itemsize), pitch


def windows(
    p: Problem, blocks: Sequence[int], workspace: Workspace
) -> tuple[Region, np.ndarray, list[Loop]]:
    """The input's region, the offsets of a window's elements, and the loops over its windows."""
    size, channels = p.itemsize, blocks[CHANNEL]
    in_place = (p.x.channel == size or p.depth == 1) and all(map(is_inside, p.axes))
    in_place = in_place and p.depth % channels == 0
    forms = [plain(a) if in_place else packing(a, n) for a, n in zip(p.axes, blocks[SPACE:])]
    spans = p.x_spans(forms, channels)
    spans, length = (as_is(spans), 0) if in_place else lay_out(spans, blocks, size, size)
    taps = [form.tap_offsets(span) for form, span in zip(forms, spans[2:])]
    offsets = outer_sum([*taps, np.arange(channels) * spans[-1].pitch])
    loops = window_starts(spans[:-2])
    return region(spans, 0, None if in_place else workspace.take(length), size), offsets, loops
