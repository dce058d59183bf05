"""Schedules for the Winograd kernel. On the last two spatial axes, the grid counts cells."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from transom.geometry.axis import Axis
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.gemm import gemm
from transom.kernels.cpu.conv.problem import Problem, convolution_job, total_cycles
from transom.kernels.cpu.conv.tables import (
    EXAMPLE,
    FILTER,
    GEMM_ROWS,
    SPACE,
    WeightBlocks,
    WinogradTable,
    WinogradWeights,
)
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import TASK_CYCLES, Workspace, cut, pieces, round_up
from transom.kernels.cpu.tiles.regions import (
    Packing,
    elements,
    lay_out,
    outer_sum,
    plain,
    region,
    window_starts,
)
from transom.kernels.cpu.tiles.tables import Loop, Span

#: The cycles to transform one vector of a cell's input, of its output, or of the weights. Bringing
#: transformed weights from memory takes about as long as making them.
INPUT_CYCLES, OUTPUT_CYCLES, WEIGHT_CYCLES = 240, 200, 300
#: The most that a transformed weight block should take, in caches, and the other planes of a tile.
_BLOCK_CACHES, _TILE_BYTES = 2, 2 << 20


def serves(axes: Sequence[Axis]) -> bool:
    """Whether each phase of the stride has from 2 to 5 taps on the last two axes."""
    fits = [1 in (a.stride, a.dilation) and a.stride < a.window <= 5 * a.stride for a in axes[-2:]]
    return fits == [True, True]


class Cells(NamedTuple):
    """A problem as Winograd sees it, with the phases of the stride among the channels.

    On a dilated axis a step of the grid has a cell for each phase of the dilation, interleaved.
    """

    sides: list[int]
    #: On the last two axes: the outputs of one step of the grid, and the number of steps.
    outputs: list[int]
    steps: list[int]
    #: The cells in one step along both.
    interleaved: int
    #: The channels of a weight block, and the same times the phases of the stride.
    depth: int
    channels: int
    #: The length of each sum in the matrix product.
    terms: int
    #: Those of a weight block.
    filters: int

    @classmethod
    def of(cls, p: Problem) -> "Cells":
        sides = [pieces(axis.window, axis.stride) for axis in p.axes[-2:]]
        outputs = [(7 - side) * axis.dilation for side, axis in zip(sides, p.axes[-2:])]
        phases = prod([axis.stride for axis in p.axes[-2:]])
        taps = phases * prod([axis.window for axis in p.axes[:-2]])
        weight_bytes, depth = 36 * taps * p.itemsize, p.depth
        filters = p.least_filters
        channel_bytes = weight_bytes * round_up(filters, p.panel)
        if (
            channel_bytes * depth > _BLOCK_CACHES * target().cache
        ):  # Then a tile sums a few channels at a time.
            depth = p.block_channels(channel_bytes, 0.6 * target().cache)
        else:
            filters = p.block_filters(weight_bytes * depth, _BLOCK_CACHES * target().cache)
        return cls(
            sides, outputs, list(map(pieces, p.positions[-2:], outputs)),
            prod([axis.dilation for axis in p.axes[-2:]]), depth, depth * phases, depth * taps,
            filters,
        )  # fmt: skip


def _cut(p: Problem, t: Cells) -> tuple[list[int], list[int], float]:
    totals, vector = [*p.totals()[:-2], *t.steps], target().vector
    channel_vectors, chunked = pieces(t.channels, p.lanes), t.depth < p.depth

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        examples, steps, filters = blocks[EXAMPLE], blocks[-2:], blocks[FILTER]
        planes = [plain(axis).length(n) for axis, n in zip(p.axes, blocks[SPACE:-2])]
        read = examples * prod(planes) * prod(steps) * t.interleaved
        written = prod(blocks[EXAMPLE:]) * t.interleaved
        vectors, outputs = pieces(filters, p.lanes), [n * m for n, m in zip(steps, t.outputs)]
        inputs = [plain(axis).length(n) for axis, n in zip(p.axes[-2:], outputs)]
        # Every task streams the whole weight block, from further away than the level 2 cache.
        task: float = 36 * (round_up(written, GEMM_ROWS) + 3) * (t.terms + 4) * vectors
        task += read * channel_vectors * INPUT_CYCLES + TASK_CYCLES
        task += p.traffic(examples, [*planes, *inputs], t.depth, False)
        writing = p.traffic(examples, [*blocks[SPACE:-2], *outputs], filters, True)
        task += (writing + written * vectors * OUTPUT_CYCLES) * t.depth / p.depth
        weights = WEIGHT_CYCLES * t.terms * vectors
        touched = 36 * vector * (read * channel_vectors + written * vectors)
        task, weights = (task + weights, 0) if chunked else (task, weights)
        return touched, total_cycles(p, totals, blocks, task, weights)

    start = [1, 1, 1, t.filters, t.depth, *totals[EXAMPLE:]]
    units = {**dict.fromkeys(range(EXAMPLE, len(totals)), 1), FILTER: p.panel}
    # However many the channels, a tile needs a few microtiles of rows to be worth its weights.
    least = 36 * vector * 4 * GEMM_ROWS * (channel_vectors + pieces(t.filters, p.lanes))
    budget = max(target().cache * (1 + chunked), min(least, _TILE_BYTES))
    return totals, *cut(totals, start, units, measure, budget)


def winograd(p: Problem) -> Job:
    size, vector, workspace, t = p.itemsize, target().vector, Workspace(), Cells.of(p)
    totals, blocks, cycles = _cut(p, t)
    earlier, last = [plain(axis) for axis in p.axes[:-2]], p.axes[-2:]
    forms = earlier + [Packing(a, a.stride, a.stride) for a in last]

    *outer, rows, columns, group, channels = p.x_spans(forms, t.depth)
    # A cell mixes all its elements, so those past the last window must not be in it.
    in_cells = [
        span._replace(
            scale=n * a.stride, grow=n, halo=6 * a.dilation - 1, runs=1, stop=a.reach - a.pad[0]
        )
        for span, n, a in zip((rows, columns), t.outputs, last)
    ]
    phases = Span(0, 0, 0, halo=t.channels - 1)
    x_spans, length = lay_out([*outer, *in_cells, group, phases], blocks, size, vector)
    spans = _with_phases(p, x_spans[-4:-2], t.depth * size)
    spans += [*x_spans[:-4], group, channels._replace(pitch=size)]
    x = region(spans, 0, workspace.take(length), size)

    spans = p.out_spans()
    spans[-4:-2] = [
        s._replace(scale=n, grow=n, halo=n - 1) for s, n in zip(spans[-4:-2], t.outputs)
    ]
    out_spans, length = lay_out(spans, blocks, size, vector)
    out = region(out_spans, p.out.base, workspace.take(length), size)
    weights, panel_pitch = _weights(p, t, blocks)

    # A plane of v or m has one row for each cell.
    cells = [
        Span(span.axis, 0, 0, grow=a.dilation, halo=a.dilation - 1)
        for span, a in zip(in_cells, last)
    ]
    v_spans, v_size = lay_out([*x_spans[:-4], *cells, phases], blocks, size, vector)
    m_spans, m_size = lay_out([*out_spans[:-4], *cells, out_spans[-1]], blocks, size, vector)
    earlier_taps = [form.tap_offsets(span) for form, span in zip(earlier, v_spans[2:])]
    offsets = outer_sum([*earlier_taps, np.arange(t.channels) * size])

    walks = [
        elements(x_spans[:-4]) + _cell_starts(last, x_spans[-4:-2]),
        elements(v_spans[:-1]),
        window_starts(v_spans[:-3]) + elements(v_spans[-3:-1]),
        elements(m_spans[:-1]),
        elements(out_spans[:-4]) + _cell_starts(last, out_spans[-4:-2]),
    ]
    planes = [_plane(v_size), _plane(m_size)]
    fields: list[Any] = [
        gemm(p, p.panel * size, panel_pitch),
        offsets,
        weights.own,
        p.depth,
        pieces(t.channels, p.lanes) * vector,
        0 if weights.transform else workspace.take(36 * weights.own.plane),
        *[value for plane in planes for value in (workspace.take(36 * plane), plane)],
        *[s.pitch * a.dilation for s, a in zip((*x_spans[-4:-2], *out_spans[-4:-2]), last * 2)],
        *[workspace.walk(loops, blocks) for loops in walks],
    ]
    parts = x, weights, out, out_spans, "winograd", WinogradTable(*fields)
    return convolution_job(p, totals, blocks, cycles, workspace, *parts)


def _cell_starts(axes: Sequence[Axis], spans: Sequence[Span]) -> list[Loop]:
    """On each axis, the loops over the steps of the grid and over the phases of the dilation."""
    return [
        loop
        for axis, span in zip(axes, spans)
        for loop in (*window_starts([span]), Loop(0, span.pitch, halo=axis.dilation - 1))
    ]


def _with_phases(p: Problem, spans: Sequence[Span], pitch: int) -> list[Span]:
    """The last two spatial spans with a run for each phase, placed just outside the channels."""
    rows, columns = [axis.stride for axis in p.axes[-2:]]
    return [
        spans[0]._replace(step=rows, runs=rows, gap=1, run_pitch=columns * pitch),
        spans[1]._replace(step=columns, runs=columns, gap=1, run_pitch=pitch),
    ]


def _weights(p: Problem, t: Cells, blocks: Sequence[int]) -> tuple[WeightBlocks, int]:
    """How the weights are packed, and the pitch of their panels.

    Each tap goes in a plane of (panels, terms, panel). A block with all channels is then
    transformed where it lies, to 36 planes. The others are transformed as they are used.
    """
    kernels, *earlier, rows, columns, channels, group, filters = p.weight_spans(t.depth)
    row = p.panel * p.itemsize
    earlier, panel_pitch = lay_out(earlier, blocks, t.channels * row)
    filters = p.in_panels(filters, blocks[FILTER], panel_pitch)
    tap_bytes = filters.runs * panel_pitch
    plane = _plane(tap_bytes)
    taps = [
        span._replace(halo=side - 1, pitch=pitch)
        for span, side, pitch in zip((rows, columns), t.sides, (t.sides[1] * plane, plane))
    ]
    spans = [
        *_with_phases(p, taps, t.depth * row),
        kernels,
        group,
        *earlier,
        channels._replace(pitch=row),
        filters,
    ]
    block, own = Workspace(0), WinogradWeights(t.sides[0], t.sides[1], tap_bytes, plane)
    kept = t.depth == p.depth
    place = block.take((36 if kept else prod(t.sides)) * plane)
    packed, bias = (
        region(spans, p.weights.base, place, p.itemsize),
        p.bias_row(blocks[FILTER], block),
    )
    transform = Unit("winograd_weights", p.dtype) if kept else 0
    return WeightBlocks((), packed, bias, block.size, transform, own), panel_pitch


def _plane(size: int) -> int:
    """An odd number of cache lines, so that the 36 planes fall in different cache sets."""
    return (pieces(size, 64) | 1) * 64
