"""The direct kernel's schedule, and the two sides of its matrix product."""

import itertools
from collections.abc import Sequence
from math import prod

import numpy as np

from transom.kernels.cpu.conv.gemm import gemm
from transom.kernels.cpu.conv.problem import WIDE, Problem, convolution_job, task_grid, total_cycles
from transom.kernels.cpu.conv.tables import (
    CHANNEL,
    COLD_LEFT,
    COLD_OUT,
    EXAMPLE,
    FILTER,
    GEMM_ROWS,
    SPACE,
    DirectTable,
    Reach,
    Tap,
    TapwiseTable,
    WeightBlocks,
)
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import TASK_CYCLES, Workspace, ceil_div, cut, round_up
from transom.kernels.cpu.tiles.regions import (
    compact,
    inside_range,
    is_inside,
    lay_out,
    outer_sum,
    place,
    plain,
    region,
    window_starts,
)
from transom.kernels.cpu.tiles.tables import Loop, Region, Span

#: The most that a weight block takes, in caches, if it has all channels and if it has some.
_BLOCK_CACHES, _CHUNK_CACHES = 2, 0.6
#: The cycles to pack a vector of weights.
_PACKING_CYCLES = 8


def direct(p: Problem, tapwise: bool = False) -> Job:
    """One product for the whole window, or `tapwise` one for each tap, which skips the padding."""
    (blocks, cycles), size, workspace = _cut(p, tapwise), p.itemsize, Workspace()
    x, taps, channels, starts = windows(p, blocks, workspace, tapwise)
    taps_last, block = p.taps_last and not p.packed, Workspace(0)
    spans = p.weight_spans(blocks[CHANNEL], taps_last)
    packed, panel_pitch = panels(p, spans, p.weights.base, blocks, block)
    weights = WeightBlocks((), packed, p.bias_row(blocks[FILTER], block), block.size)

    fits = p.out.filter == size and p.filters % p.lanes == 0 and not p.out.stored
    out, spans, _ = place(p.out_spans(), p.out.base, blocks, workspace, size, target().vector, fits)
    targets = [Loop(span.axis, span.pitch) for span in spans[:-2]]
    walks, row = (workspace.walk(starts, blocks), workspace.walk(targets, blocks)), p.panel * size
    own: DirectTable | TapwiseTable
    if tapwise:
        tap_pitch, pitch = (row, p.taps * row) if taps_last else (len(channels) * row, row)
        each = zip(
            range(0, p.taps * tap_pitch, tap_pitch), taps.tolist(), _reaches(p, starts, targets)
        )
        product = DirectTable(gemm(p, pitch, panel_pitch), channels, *walks)
        own = TapwiseTable(product, list(map(Tap._make, each)))
    else:
        offsets = outer_sum([channels, taps] if taps_last else [taps, channels])
        cold = COLD_LEFT * x.in_place + COLD_OUT * (fits and p.overflows_cache)
        p, bounds = p.clipped() if blocks[CHANNEL] == p.depth else (p, 0)
        own = DirectTable(gemm(p, row, panel_pitch), offsets, *walks, cold, bounds)
    parts = x, weights, out, spans, "tapwise" if tapwise else "direct", own
    return convolution_job(p, p.totals(), blocks, cycles, workspace, *parts)


def _reaches(p: Problem, starts: Sequence[Loop], targets: Sequence[Loop]) -> list[list[Reach]]:
    """Those of each tap, given the loops over a tile's windows and results."""
    by_axis = [
        [Reach(*inside_range(axis, tap), start.step, to.step) for tap in range(axis.window)]
        for axis, start, to in zip(p.axes, starts[2:], targets[2:])
    ]
    return list(map(list, itertools.product(*by_axis)))


def weight_block(p: Problem) -> tuple[int, int]:
    """The filters and channels of a weight block."""
    cache, filters = target().cache, p.least_filters
    channel_bytes = p.taps * round_up(filters, p.panel) * p.itemsize
    if p.packed or channel_bytes * p.depth <= _BLOCK_CACHES * cache:
        size = p.taps * p.depth * p.itemsize
        budget = min(max(cache / 4, 2 * WIDE * size), _BLOCK_CACHES * cache)
        return p.block_filters(size, budget), p.depth
    return filters, p.block_channels(channel_bytes, _CHUNK_CACHES * cache)


def _cut(p: Problem, tapwise: bool) -> tuple[list[int], float]:
    totals, (filters, depth) = p.totals(), weight_block(p)
    terms = p.taps * depth

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        examples, space, filters = blocks[EXAMPLE], blocks[SPACE:], blocks[FILTER]
        lengths = [compact(axis, n).length(n) for axis, n in zip(p.axes, space)]
        if tapwise:
            lengths = [min(n, axis.size) for n, axis in zip(lengths, p.axes)]
        rows, vectors = examples * prod(space), ceil_div(filters, p.lanes)
        task: float = round_up(rows, GEMM_ROWS) * (terms + 4) * vectors + TASK_CYCLES
        task += p.traffic(examples, lengths, depth, False)
        task += p.traffic(examples, space, filters, True) * depth / p.depth
        touched = (examples * prod(lengths) * depth + rows * vectors * p.lanes) * p.itemsize
        once = _PACKING_CYCLES * terms * vectors
        return touched + 16 * rows, total_cycles(p, totals, blocks, task, once)

    units = {**dict.fromkeys(range(EXAMPLE, len(totals)), 1), FILTER: p.panel}
    start = [1, 1, 1, filters, depth, *totals[EXAMPLE:]]
    return cut(task_grid(totals, depth), start, units, measure, target().cache / 2)


def panels(
    p: Problem, spans: Sequence[Span], base: int, blocks: Sequence[int], workspace: Workspace
) -> tuple[Region, int]:
    """The product's right side, whose last span is the filters, and the pitch of its panels."""
    rows, pitch = lay_out(spans[:-1], blocks, p.panel * p.itemsize)
    filters = p.in_panels(spans[-1], blocks[FILTER], pitch)
    return region([*rows, filters], base, workspace.take(filters.runs * pitch), p.itemsize), pitch


def windows(
    p: Problem, blocks: Sequence[int], workspace: Workspace, skips_padding: bool = False
) -> tuple[Region, np.ndarray, np.ndarray, list[Loop]]:
    """The input's region, the offsets of a window's taps and channels, and the windows' loops."""
    size, channels = p.itemsize, blocks[CHANNEL]
    in_place = (p.x.channel == size or p.depth == 1) and p.depth % channels == 0
    in_place = in_place and not p.x.stored and (skips_padding or all(map(is_inside, p.axes)))
    unpadded = p.unpadded(blocks) if skips_padding else ()
    axes = zip(p.axes, blocks[SPACE:])
    forms = [plain(axis) if in_place or unpadded else compact(axis, n) for axis, n in axes]
    spans = p.x_spans(forms, channels)
    x, spans, start = place(spans, p.x.base, blocks, workspace, size, size, in_place, unpadded)
    taps = start + outer_sum([form.tap_offsets(span) for form, span in zip(forms, spans[2:])])
    return x, taps, np.arange(channels) * spans[-1].pitch, window_starts(spans[:-2])
