"""Schedules for the Winograd kernel. On the last two spatial axes, the grid counts 4x4 tiles."""

from collections.abc import Sequence
from math import prod

import numpy as np

from transom.geometry.axis import Axis
from transom.kernels.schedule.grid import TASK_CYCLES, Job, Scratch, cut, pieces, round_up
from transom.kernels.schedule.problem import (
    CHANNEL,
    EXAMPLE,
    FILTER,
    SPACE,
    Problem,
    convolution_job,
    total_cycles,
)
from transom.kernels.schedule.regions import lay_out, outer_sum, plain, region
from transom.kernels.tables import PRODUCT_ROWS, Loop, Product, Span, Winograd
from transom.kernels.target import target

#: The cycles to transform one vector of a tile's input, its output, or a 3x3 kernel.
INPUT_CYCLES, OUTPUT_CYCLES, WEIGHT_CYCLES = 220, 180, 250
_SLAB_BYTES = 5 << 19


def refusal(axes: Sequence[Axis]) -> str | None:
    if len(axes) >= 2 and all((a.window, a.stride, a.dilation) == (3, 1, 1) for a in axes[-2:]):
        return None
    return "Winograd needs a 3x3 window with stride and dilation 1 on the last two spatial axes"


def slab(p: Problem) -> int:
    return p.slab(4 * p.taps * p.depth * p.itemsize, _SLAB_BYTES)


def _cut(p: Problem) -> tuple[list[int], list[int], float]:
    totals, vector = p.totals(), target().vector
    totals[-2:] = [pieces(count, 4) for count in totals[-2:]]
    terms, channel_vectors = p.taps // 9 * p.depth, pieces(p.depth, p.lanes)

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        examples, tiles, filters = blocks[EXAMPLE], blocks[-2:], blocks[FILTER]
        planes = [plain(axis).length(n) for axis, n in zip(p.axes, blocks[SPACE:-2])]
        read, written = examples * prod(planes) * prod(tiles), prod(blocks[EXAMPLE:])
        vectors = pieces(filters, p.lanes)
        # Every task streams the whole slab, from further away than the level 2 cache.
        task = (round_up(written, PRODUCT_ROWS) + 1.5) * 36 * (terms + 4) * vectors + TASK_CYCLES
        task += read * channel_vectors * INPUT_CYCLES + written * vectors * OUTPUT_CYCLES
        task += p.traffic(examples, [*planes, *[4 * n + 2 for n in tiles]], p.depth, False)
        task += p.traffic(examples, [*blocks[SPACE:-2], *[4 * n for n in tiles]], filters, True)
        touched = 36 * vector * (read * channel_vectors + written * vectors)
        return touched, total_cycles(totals, blocks, task, WEIGHT_CYCLES * terms * vectors)

    start = [1, 1, 1, slab(p), *totals[CHANNEL:]]
    units = {**dict.fromkeys(range(EXAMPLE, len(totals)), 1), FILTER: p.panel}
    # However many the channels, a box needs a few register tiles of rows to be worth its slab.
    least = 36 * vector * 4 * PRODUCT_ROWS * (channel_vectors + pieces(start[FILTER], p.lanes))
    return totals, *cut(totals, start, units, measure, max(target().cache, min(least, 2 << 20)))


def winograd(p: Problem) -> Job:
    size, vector, scratch = p.itemsize, target().vector, Scratch()
    totals, blocks, cycles = _cut(p)
    forms = [plain(axis) for axis in p.axes]

    def in_tiles(spans: list[Span], side: int) -> tuple[list[Span], int]:
        spans[-4:-2] = [span._replace(scale=4, grow=4, halo=side - 1) for span in spans[-4:-2]]
        spans, length = lay_out(spans, blocks, size, vector)
        return spans, scratch.take(length)

    x_spans, x_place = in_tiles(p.x_spans(forms), 6)
    out_spans, out_place = in_tiles(p.out_spans(), 4)
    x, out = region(x_spans, 0, x_place, size), region(out_spans, p.out.base, out_place, size)

    # Packed weights are (3, 3, panels, terms, panel): a plane for each of the nine taps.
    kernels, *earlier, rows, columns, channels, group, filters = p.weight_spans()
    inner, panel_pitch = lay_out([kernels, group, *earlier, channels], blocks, p.panel * size)
    filters = p.in_panels(filters, blocks[FILTER], panel_pitch)
    tap_bytes = filters.runs * panel_pitch
    u_plane = _plane(tap_bytes)
    taps = [rows._replace(pitch=3 * u_plane), columns._replace(pitch=u_plane)]
    weights = region([*taps, *inner, filters], p.weights.base, scratch.take(9 * u_plane), size)

    # A plane of v or m has one row for each tile.
    tiles = [Span(axis, 0, 0) for axis in (len(totals) - 2, len(totals) - 1)]
    v_spans, v_size = lay_out([*x_spans[:-4], *tiles, x_spans[-1]], blocks, size, vector)
    m_spans, m_size = lay_out([*out_spans[:-4], *tiles, out_spans[-1]], blocks, size, vector)
    earlier_taps = [form.tap_offsets(span) for form, span in zip(forms[:-2], v_spans[2:])]
    offsets = outer_sum([*earlier_taps, np.arange(p.depth) * size])

    walks = [
        _elements(x_spans[:-4]) + _windows(x_spans[-4:-2]),
        _elements(v_spans[:-1]),
        _windows(v_spans[:-1]),
        _windows(m_spans[:-1]),
        _windows(out_spans[:-2]),
    ]
    planes = [u_plane, _plane(v_size), _plane(m_size)]
    own = Winograd(
        Product(offsets, p.panel, panel_pitch),
        FILTER,
        pieces(p.depth, p.lanes) * vector,
        *[value for plane in planes for value in (scratch.take(36 * plane), plane)],
        tap_bytes,
        *[span.pitch for span in (*x_spans[-4:-2], *out_spans[-4:-2])],
        *[scratch.walk(loops, blocks) for loops in walks],
    )
    bias = p.bias_row(blocks[FILTER], scratch)
    return convolution_job("winograd", totals, blocks, cycles, scratch, x, weights, bias, out, own)


def _elements(spans: Sequence[Span]) -> list[Loop]:
    return [Loop(span.axis, span.pitch, 1, span.grow, span.halo) for span in spans]


def _windows(spans: Sequence[Span]) -> list[Loop]:
    return [Loop(span.axis, span.grow * span.pitch) for span in spans]


def _plane(size: int) -> int:
    """An odd number of cache lines, so that the 36 planes fall in different cache sets."""
    return (pieces(size, 64) | 1) * 64
