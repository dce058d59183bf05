"""Schedules for the Winograd kernel. On the last two spatial axes, the grid counts cells."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from transom.geometry.axis import Axis
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.problem import (
    CHANNEL,
    EXAMPLE,
    FILTER,
    SPACE,
    Problem,
    convolution_job,
    total_cycles,
)
from transom.kernels.cpu.conv.tables import (
    GEMM_ROWS,
    Gemm,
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
from transom.kernels.cpu.tiles.tables import Span

#: The cycles to transform one vector of a cell's input, of its output, or of the weights.
INPUT_CYCLES, OUTPUT_CYCLES, WEIGHT_CYCLES = 240, 200, 550
#: The cycles to bring what one vector of weights was transformed to from memory.
READING_CYCLES = 300
#: The most that a transformed weight block, and the other planes of a tile, should take.
_BLOCK_BYTES, _TILE_BYTES = 5 << 19, 2 << 20


def serves(axes: Sequence[Axis]) -> bool:
    """Whether each phase of the stride has from 2 to 5 taps on the last two axes."""
    fits = [a.dilation == 1 and a.stride < a.window <= 5 * a.stride for a in axes[-2:]]
    return fits == [True, True]


class Cells(NamedTuple):
    """A problem as Winograd sees it, with the phases of the stride among the channels."""

    sides: list[int]
    outputs: list[int]
    cells: list[int]
    channels: int
    #: The length of each sum in the matrix product.
    terms: int
    #: Those of a weight block.
    filters: int

    @classmethod
    def of(cls, p: Problem) -> "Cells":
        sides = [pieces(axis.window, axis.stride) for axis in p.axes[-2:]]
        outputs = [7 - side for side in sides]
        channels = p.depth * prod([axis.stride for axis in p.axes[-2:]])
        terms = channels * prod([axis.window for axis in p.axes[:-2]])
        filters = p.block_filters(36 * terms * p.itemsize, _BLOCK_BYTES)
        return cls(
            sides, outputs, list(map(pieces, p.positions[-2:], outputs)), channels, terms, filters
        )


def _cut(p: Problem, t: Cells) -> tuple[list[int], list[int], float]:
    totals, vector = [*p.totals()[:-2], *t.cells], target().vector
    channel_vectors = pieces(t.channels, p.lanes)

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        examples, cells, filters = blocks[EXAMPLE], blocks[-2:], blocks[FILTER]
        planes = [plain(axis).length(n) for axis, n in zip(p.axes, blocks[SPACE:-2])]
        read, written = examples * prod(planes) * prod(cells), prod(blocks[EXAMPLE:])
        vectors, outputs = pieces(filters, p.lanes), [n * m for n, m in zip(cells, t.outputs)]
        inputs = [plain(axis).length(n) for axis, n in zip(p.axes[-2:], outputs)]
        # Every task streams the whole weight block, from further away than the level 2 cache.
        task: float = (round_up(written, GEMM_ROWS) + 3) * 36 * (
            t.terms + 4
        ) * vectors + TASK_CYCLES
        task += read * channel_vectors * INPUT_CYCLES + written * vectors * OUTPUT_CYCLES
        task += p.traffic(examples, [*planes, *inputs], p.depth, False)
        task += p.traffic(examples, [*blocks[SPACE:-2], *outputs], filters, True)
        touched = 36 * vector * (read * channel_vectors + written * vectors)
        return touched, total_cycles(p, totals, blocks, task, WEIGHT_CYCLES * t.terms * vectors)

    start = [1, 1, 1, t.filters, *totals[CHANNEL:]]
    units = {**dict.fromkeys(range(EXAMPLE, len(totals)), 1), FILTER: p.panel}
    # However many the channels, a tile needs a few microtiles of rows to be worth its weights.
    least = 36 * vector * 4 * GEMM_ROWS * (channel_vectors + pieces(t.filters, p.lanes))
    return totals, *cut(totals, start, units, measure, max(target().cache, min(least, _TILE_BYTES)))


def winograd(p: Problem) -> Job:
    size, vector, workspace, t = p.itemsize, target().vector, Workspace(), Cells.of(p)
    totals, blocks, cycles = _cut(p, t)
    forms = [plain(axis) for axis in p.axes[:-2]] + [
        Packing(a, a.stride, a.stride) for a in p.axes[-2:]
    ]
    row_bytes = pieces(t.channels, p.lanes) * vector

    *outer, rows, columns, group, channels = p.x_spans(forms)
    # A cell mixes all its elements, so those past the last window must not be in it.
    in_cells = [
        span._replace(scale=n * a.stride, grow=n, halo=5, runs=1, stop=a.reach - a.pad[0])
        for span, n, a in zip((rows, columns), t.outputs, p.axes[-2:])
    ]
    phases = Span(0, 0, 0, halo=t.channels - 1)
    x_spans, length = lay_out([*outer, *in_cells, group, phases], blocks, size, vector)
    spans = _with_phases(p, x_spans[-4:-2], size)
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
    cells = [Span(axis, 0, 0) for axis in (len(totals) - 2, len(totals) - 1)]
    v_spans, v_size = lay_out([*x_spans[:-4], *cells, phases], blocks, size, vector)
    m_spans, m_size = lay_out([*out_spans[:-4], *cells, out_spans[-1]], blocks, size, vector)
    earlier_taps = [form.tap_offsets(span) for form, span in zip(forms[:-2], v_spans[2:])]
    offsets = outer_sum([*earlier_taps, np.arange(t.channels) * size])

    walks = [
        elements(x_spans[:-4]) + window_starts(x_spans[-4:-2]),
        elements(v_spans[:-1]),
        window_starts(v_spans[:-1]),
        window_starts(m_spans[:-1]),
        window_starts(out_spans[:-2]),
    ]
    planes = [_plane(v_size), _plane(m_size)]
    fields: list[Any] = [
        Gemm(offsets, p.panel, panel_pitch),
        FILTER,
        *t.sides,
        row_bytes,
        weights.own.plane,
        *[value for plane in planes for value in (workspace.take(36 * plane), plane)],
        *[span.pitch for span in (*x_spans[-4:-2], *out_spans[-4:-2])],
        *[workspace.walk(loops, blocks) for loops in walks],
    ]
    parts = x, weights, out, out_spans, "winograd", WinogradTable(*fields)
    return convolution_job(p, totals, blocks, cycles, workspace, *parts)


def _with_phases(p: Problem, spans: Sequence[Span], channel_pitch: int) -> list[Span]:
    """The last two spatial spans with a run for each phase, placed just outside the channels."""
    rows, columns = [axis.stride for axis in p.axes[-2:]]
    pitch = p.depth * channel_pitch
    return [
        spans[0]._replace(step=rows, runs=rows, gap=1, run_pitch=columns * pitch),
        spans[1]._replace(step=columns, runs=columns, gap=1, run_pitch=pitch),
    ]


def _weights(p: Problem, t: Cells, blocks: Sequence[int]) -> tuple[WeightBlocks, int]:
    """How the weights are packed, and the pitch of their panels.

    The taps go in the first of the 36 planes of (panels, terms, panel), and are transformed there.
    """
    kernels, *earlier, rows, columns, channels, group, filters = p.weight_spans()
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
        *_with_phases(p, taps, row),
        kernels,
        group,
        *earlier,
        channels._replace(pitch=row),
        filters,
    ]
    block, own = Workspace(0), WinogradWeights(t.sides[0], t.sides[1], tap_bytes, plane)
    packed = region(spans, p.weights.base, block.take(36 * plane), p.itemsize)
    bias, transform = p.bias_row(blocks[FILTER], block), Unit("winograd_weights", p.dtype)
    return WeightBlocks((), packed, bias, block.size, transform, own), panel_pitch


def _plane(size: int) -> int:
    """An odd number of cache lines, so that the 36 planes fall in different cache sets."""
    return (pieces(size, 64) | 1) * 64
