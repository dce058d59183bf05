"""The direct kernel's schedule, and the two sides of its matrix product."""

import itertools
from collections.abc import Sequence
from math import prod

import numpy as np

from transom.kernels.cpu.conv.problem import WIDE, Problem, convolution_job, total_cycles
from transom.kernels.cpu.conv.tables import (
    CHANNEL,
    COLD_LEFT,
    COLD_OUT,
    EXAMPLE,
    FILTER,
    GEMM_ROWS,
    SPACE,
    DirectTable,
    Gemm,
    Reach,
    Tap,
    TapwiseTable,
    WeightBlocks,
)
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import TASK_CYCLES, Workspace, cut, pieces, round_up
from transom.kernels.cpu.tiles.regions import (
    as_is,
    inside_range,
    is_inside,
    lay_out,
    lay_out_unpadded,
    outer_sum,
    packing,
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
    taps_last = p.taps_last and not p.packed
    block = Workspace(0)
    packed, panel_pitch = panels(
        p, p.weight_spans(blocks[CHANNEL], taps_last), p.weights.base, blocks, block
    )
    weights = WeightBlocks((), packed, p.bias_row(blocks[FILTER], block), block.size)

    in_place = p.out.filter == size and p.filters % p.lanes == 0
    spans = p.out_spans()
    spans, length = (as_is(spans), 0) if in_place else lay_out(spans, blocks, size, target().vector)
    out = region(spans, p.out.base, None if in_place else workspace.take(length), size)
    targets = [Loop(span.axis, span.pitch) for span in spans[:-2]]
    walks = workspace.walk(starts, blocks), workspace.walk(targets, blocks)
    row = p.panel * size
    own: DirectTable | TapwiseTable
    if tapwise:
        tap_pitch, pitch = (row, p.taps * row) if taps_last else (len(channels) * row, row)
        indices = itertools.product(*[range(axis.window) for axis in p.axes])
        reaches = [
            [
                Reach(*inside_range(a, i), s.step, t.step)
                for a, i, s, t in zip(p.axes, index, starts[2:], targets[2:])
            ]
            for index in indices
        ]
        rows = [Tap(i * tap_pitch, *each) for i, each in enumerate(zip(taps.tolist(), reaches))]
        own = TapwiseTable(
            DirectTable(Gemm(channels, p.panel, pitch, panel_pitch), *walks, False), rows
        )
    else:
        offsets = outer_sum([channels, taps] if taps_last else [taps, channels])
        own = DirectTable(
            Gemm(offsets, p.panel, row, panel_pitch),
            *walks,
            COLD_LEFT * x.in_place + COLD_OUT * (out.in_place and p.overflows_cache),
        )
        if blocks[CHANNEL] == p.depth:
            p, bounds = p.clipped()
            own = own._replace(bounds=bounds)
    parts = x, weights, out, spans, "tapwise" if tapwise else "direct", own
    return convolution_job(p, p.totals(), blocks, cycles, workspace, *parts)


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
        lengths = [packing(axis, n).length(n) for axis, n in zip(p.axes, space)]
        if tapwise:
            lengths = [min(n, axis.size) for n, axis in zip(lengths, p.axes)]
        rows, vectors = examples * prod(space), pieces(filters, p.lanes)
        task: float = round_up(rows, GEMM_ROWS) * (terms + 4) * vectors + TASK_CYCLES
        task += p.traffic(examples, lengths, depth, False)
        task += p.traffic(examples, space, filters, True) * depth / p.depth
        touched = (examples * prod(lengths) * depth + rows * vectors * p.lanes) * p.itemsize
        return touched + 16 * rows, total_cycles(
            p, totals, blocks, task, _PACKING_CYCLES * terms * vectors
        )

    units = {**dict.fromkeys(range(EXAMPLE, len(totals)), 1), FILTER: p.panel}
    return cut(
        totals, [1, 1, 1, filters, depth, *totals[EXAMPLE:]], units, measure, target().cache / 2
    )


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
    in_place = in_place and (skips_padding or all(map(is_inside, p.axes)))
    bare = skips_padding and not in_place and p.takes_whole(blocks)
    forms = [
        plain(a) if in_place or bare else packing(a, n) for a, n in zip(p.axes, blocks[SPACE:])
    ]
    spans, start = p.x_spans(forms, channels), 0
    if bare:
        copied, spans, start, length = lay_out_unpadded(spans, blocks, size, size, SPACE)
    else:
        spans, length = (as_is(spans), 0) if in_place else lay_out(spans, blocks, size, size)
    x = region(
        copied if bare else spans, p.x.base, None if in_place else workspace.take(length), size
    )
    taps = start + outer_sum([form.tap_offsets(span) for form, span in zip(forms, spans[2:])])
    return x, taps, np.arange(channels) * spans[-1].pitch, window_starts(spans[:-2])
