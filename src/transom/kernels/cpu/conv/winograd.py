"""Schedules for the Winograd kernel. On the last one or two spatial axes, the grid counts cells."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from transom.geometry.axis import Axis
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.gemm import gemm
from transom.kernels.cpu.conv.problem import Problem, convolution_job, task_grid, total_cycles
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
from transom.kernels.cpu.tiles.grid import (
    TASK_CYCLES,
    Workspace,
    ceil_div,
    cut,
    odd_lines,
    round_up,
)
from transom.kernels.cpu.tiles.regions import (
    elements,
    lay_out,
    outer_sum,
    plain,
    region,
    window_starts,
)
from transom.kernels.cpu.tiles.tables import Loop, Span

#: The cycles to transform one vector of a cell's input, of its output, or of the weights, by the
#: cell's rank. Bringing transformed weights from memory takes about as long as making them.
INPUT_CYCLES, OUTPUT_CYCLES, WEIGHT_CYCLES = {1: 24, 2: 240}, {1: 24, 2: 200}, {1: 40, 2: 300}
#: The most that a transformed weight block should take, in caches, and the other planes of a tile.
_BLOCK_CACHES, _TILE_BYTES = 2, 2 << 20
#: A window may be so long, since the input is copied once for each part of it.
_MOST_TAPS = 32


def serves(axes: Sequence[Axis], rank: int) -> bool:
    """Whether the last `rank` axes have windows that fall into parts of 2 to 5 taps."""
    fits = [
        1 < a.window <= _MOST_TAPS if a.stride == 1 else a.dilation == 1 < a.window / a.stride <= 5
        for a in axes[-rank:]
    ]
    return fits == [True] * rank


class Parts(NamedTuple):
    """A window as a `number` of short ones of `side` taps, which start `gap` taps apart.

    They are the phases of a stride, or else consecutive pieces.
    """

    number: int
    side: int
    gap: int

    @classmethod
    def of(cls, axis: Axis) -> "Parts":
        if axis.stride > 1 or axis.window <= 5:
            return cls(axis.stride, ceil_div(axis.window, axis.stride), 1)
        side = min((3, 4), key=lambda side: ceil_div(axis.window, side) / (7 - side))
        return cls(ceil_div(axis.window, side), side, side)


class Cells(NamedTuple):
    """A problem as Winograd sees it, with the parts of the window among the channels.

    On a dilated axis a step of the grid has a cell for each phase of the dilation, interleaved.
    """

    #: The number of axes that a cell spans, which are the last ones.
    rank: int
    #: On each of them: the window's parts, the outputs of one step of the grid, and the steps.
    parts: list[Parts]
    outputs: list[int]
    steps: list[int]
    #: The cells in one step along all of them.
    interleaved: int
    #: The channels of a weight block, and the same times the parts of the window.
    depth: int
    channels: int
    #: The length of each sum in the matrix product.
    terms: int
    #: Those of a weight block.
    filters: int

    @classmethod
    def of(cls, p: Problem, rank: int) -> "Cells":
        axes, budget = p.axes[-rank:], _BLOCK_CACHES * target().cache
        parts = list(map(Parts.of, axes))
        outputs = [(7 - part.side) * axis.dilation for part, axis in zip(parts, axes)]
        count = prod([part.number for part in parts])
        taps = count * prod([axis.window for axis in p.axes[:-rank]])
        weight_bytes, depth, filters = 6**rank * taps * p.itemsize, p.depth, p.least_filters
        channel_bytes = weight_bytes * round_up(filters, p.panel)
        if channel_bytes * depth > budget:  # Then a tile sums a few channels at a time.
            depth = p.block_channels(channel_bytes, 0.6 * target().cache)
        else:
            filters = p.block_filters(weight_bytes * depth, budget)
        return cls(
            rank, parts, outputs, list(map(ceil_div, p.positions[-rank:], outputs)),
            prod([axis.dilation for axis in axes]), depth, depth * count, depth * taps, filters,
        )  # fmt: skip

    @property
    def points(self) -> int:
        """The elements of a cell, each of which has a plane and a matrix product."""
        return 6**self.rank


def _cut(p: Problem, cells: Cells) -> tuple[list[int], list[int], float]:
    rank, vector = cells.rank, target().vector
    totals = [*p.totals()[:-rank], *cells.steps]
    channel_vectors, chunked = ceil_div(cells.channels, p.lanes), cells.depth < p.depth

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        examples, steps, filters = blocks[EXAMPLE], blocks[-rank:], blocks[FILTER]
        planes = [plain(axis).length(n) for axis, n in zip(p.axes, blocks[SPACE:-rank])]
        read = examples * prod(planes) * prod(steps) * cells.interleaved
        written = prod(blocks[EXAMPLE:]) * cells.interleaved
        vectors, outputs = ceil_div(filters, p.lanes), [n * m for n, m in zip(steps, cells.outputs)]
        inputs = [plain(axis).length(n) for axis, n in zip(p.axes[-rank:], outputs)]
        # Every task streams the whole weight block, from further away than the level 2 cache.
        task: float = (
            cells.points * (round_up(written, GEMM_ROWS) + 3) * (cells.terms + 4) * vectors
        )
        task += read * channel_vectors * INPUT_CYCLES[rank] + TASK_CYCLES
        task += p.traffic(examples, [*planes, *inputs], cells.depth, False)
        writing = p.traffic(examples, [*blocks[SPACE:-rank], *outputs], filters, True)
        task += (writing + written * vectors * OUTPUT_CYCLES[rank]) * cells.depth / p.depth
        weights = WEIGHT_CYCLES[rank] * cells.terms * vectors
        touched = cells.points * vector * (read * channel_vectors + written * vectors)
        task, weights = (task + weights, 0) if chunked else (task, weights)
        return touched, total_cycles(p, totals, blocks, task, weights)

    start = [1, 1, 1, cells.filters, cells.depth, *totals[EXAMPLE:]]
    units = {**dict.fromkeys(range(EXAMPLE, len(totals)), 1), FILTER: p.panel}
    # However many the channels, a tile needs a few microtiles of rows to be worth its weights.
    least = (
        cells.points * vector * 4 * GEMM_ROWS * (channel_vectors + ceil_div(cells.filters, p.lanes))
    )
    budget = max(target().cache * (1 + chunked), min(least, _TILE_BYTES))
    return totals, *cut(task_grid(totals, cells.depth), start, units, measure, budget)


def winograd(p: Problem, rank: int) -> Job:
    """With cells that span the last `rank` axes."""
    size, vector, workspace, cells = p.itemsize, target().vector, Workspace(), Cells.of(p, rank)
    totals, blocks, cycles = _cut(p, cells)
    # In a list of spans, a cell's own come after the outer ones and before group and channels.
    last, outer, own = p.axes[-rank:], slice(-2 - rank), slice(-2 - rank, -2)

    *_, group, channels = spans = p.x_spans(list(map(plain, p.axes)), cells.depth)
    # A cell mixes all its elements, so those past the last window must not be in it.
    in_cells = [
        span._replace(scale=n * a.stride, grow=n, halo=6 * a.dilation - 1, stop=a.reach - a.pad[0])
        for span, n, a in zip(spans[own], cells.outputs, last)
    ]
    terms = Span(0, 0, 0, halo=cells.channels - 1)
    x_spans, length = lay_out([*spans[outer], *in_cells, group, terms], blocks, size, vector)
    spans = _in_parts(p, cells, x_spans[own], cells.depth * size, dilated=True)
    spans += [*x_spans[outer], group, channels._replace(pitch=size)]
    x = region(spans, 0, workspace.take(length), size)

    spans = p.out_spans()
    spans[own] = [
        s._replace(scale=n, grow=n, halo=n - 1) for s, n in zip(spans[own], cells.outputs)
    ]
    out_spans, length = lay_out(spans, blocks, size, vector)
    out = region(out_spans, p.out.base, workspace.take(length), size)
    weights, panel_pitch = _weights(p, cells, blocks)

    # A plane of v or m has one row for each cell.
    rows = [
        Span(span.axis, 0, 0, grow=a.dilation, halo=a.dilation - 1)
        for span, a in zip(in_cells, last)
    ]
    v_spans, v_size = lay_out([*x_spans[outer], *rows, terms], blocks, size, vector)
    m_spans, m_size = lay_out([*out_spans[outer], *rows, out_spans[-1]], blocks, size, vector)
    earlier_taps = [plain(a).tap_offsets(span) for a, span in zip(p.axes[:-rank], v_spans[2:])]
    offsets = outer_sum([*earlier_taps, np.arange(cells.channels) * size])

    def pitches(spans: Sequence[Span]) -> list[int]:
        """Those of a cell's rows and of its columns."""
        return [0, *[span.pitch * axis.dilation for span, axis in zip(spans[own], last)]][-2:]

    walks = [
        elements(x_spans[outer]) + _cell_starts(last, x_spans[own]),
        elements(v_spans[:-1]),
        window_starts(v_spans[: -1 - rank]) + elements(v_spans[-1 - rank : -1]),
        elements(m_spans[:-1]),
        elements(out_spans[outer]) + _cell_starts(last, out_spans[own]),
    ]
    planes = [odd_lines(v_size), odd_lines(m_size)]
    fields: list[Any] = [
        gemm(p, p.panel * size, panel_pitch),
        offsets,
        weights.own,
        p.depth,
        ceil_div(cells.channels, p.lanes) * vector,
        0 if weights.transform else workspace.take(cells.points * weights.own.plane),
        *[value for plane in planes for value in (workspace.take(cells.points * plane), plane)],
        *pitches(x_spans),
        *pitches(out_spans),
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


def _in_parts(
    p: Problem, cells: Cells, spans: Sequence[Span], pitch: int, dilated: bool = False
) -> list[Span]:
    """A cell's spans with a run for each part of the window, placed just outside the channels."""
    return [
        span._replace(
            step=axis.stride, runs=part.number, gap=part.gap * (axis.dilation if dilated else 1),
            run_pitch=pitch * prod([later.number for later in cells.parts[i + 1 :]]),
        )
        for i, (span, axis, part) in enumerate(zip(spans, p.axes[-cells.rank :], cells.parts))
    ]  # fmt: skip


def _weights(p: Problem, cells: Cells, blocks: Sequence[int]) -> tuple[WeightBlocks, int]:
    """How the weights are packed, and the pitch of their panels.

    Each tap goes in a plane of (panels, terms, panel). A block with all channels is then
    transformed where it lies, to a plane for each point. Others are transformed as they are used.
    """
    kernels, *taps, channels, group, filters = p.weight_spans(cells.depth)
    row, sides = p.panel * p.itemsize, [part.side for part in cells.parts]
    earlier, panel_pitch = lay_out(taps[: -cells.rank], blocks, cells.channels * row)
    filters = p.in_panels(filters, blocks[FILTER], panel_pitch)
    tap_bytes = filters.runs * panel_pitch
    plane = odd_lines(tap_bytes)
    taps = [span._replace(halo=side - 1) for span, side in zip(taps[-cells.rank :], sides)]
    taps, length = lay_out(taps, blocks, plane)
    spans = _in_parts(p, cells, taps, cells.depth * row)
    spans += [kernels, group, *earlier, channels._replace(pitch=row), filters]
    block, kept = Workspace(0), cells.depth == p.depth
    own = WinogradWeights(prod(sides[:-1]), sides[-1], tap_bytes, plane)
    place = block.take(cells.points * plane if kept else length)
    packed, bias = (
        region(spans, p.weights.base, place, p.itemsize),
        p.bias_row(blocks[FILTER], block),
    )
    transform = Unit("winograd_weights", p.dtype) if kept else 0
    return WeightBlocks((), packed, bias, block.size, transform, own), panel_pitch
