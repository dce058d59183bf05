"""The depthwise kernel's schedule, and the tables that it shares with its gradient."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.problem import Problem, convolution_job
from transom.kernels.cpu.conv.strips import Strips
from transom.kernels.cpu.conv.tables import (
    CHANNEL,
    FILTER,
    GROUP,
    SLIDE_ROWS,
    SLIDE_TAPS,
    SPACE,
    Border,
    DepthwiseTable,
    Permutation,
    TapRun,
    WeightBlocks,
)
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import Workspace, ceil_div, round_up
from transom.kernels.cpu.tiles.regions import (
    Placed,
    inside_range,
    is_inside,
    outer_sum,
    place,
    region,
    whole,
)
from transom.kernels.cpu.tiles.tables import FAR, Loop, Span, Walk

#: Large arrays are fetched about so many bytes ahead.
_AHEAD = 4096


class TileLayout(NamedTuple):
    x: Placed
    weights: Placed
    out: Placed
    table: DepthwiseTable


def depthwise(p: Problem) -> Job:
    strips = Strips.of(p, across_groups=True)
    return _in_strips(strips, "grouped" if strips.diagonals > 1 else "depthwise")


def few_channels(p: Problem) -> Job:
    return _in_strips(Strips.of(p, across_groups=False), "few_channels")


def few_filters(p: Problem) -> Job:
    return _in_strips(Strips.across_channels(p, gradient=False), "few_filters")


def _in_strips(strips: Strips, unit: str) -> Job:
    (p, bounds), (blocks, cycles) = strips.p.clipped(), strips.cut()
    workspace, block = Workspace(), Workspace(0)
    tile = lay_out_tile(strips, blocks, workspace, block)
    # The bias is laid out as one more set of weights. Of lanes that are added up, the first has it.
    pitches = {span.axis: span.pitch for span in tile.weights.spans}
    group, filters = [span._replace(pitch=pitches[span.axis]) for span in p.bias_spans()]
    spans = [group._replace(size=1) if strips.shared_out else group, filters]
    bias = region(spans, 0, block.take(tile.table.weight_bytes), p.itemsize)
    weights = WeightBlocks((), tile.weights.region, bias, block.size)
    if strips.diagonals > 1:
        own = to_diagonals(strips, tile.table)
        weights = weights._replace(transform=Unit("permute", p.dtype), own=own)
    parts = tile.x.region, weights, *tile.out[:2], unit, tile.table._replace(bounds=bounds)
    return convolution_job(p, p.totals(), blocks, cycles, workspace, *parts)


def lay_out_tile(
    strips: Strips, blocks: Sequence[int], workspace: Workspace, block: Workspace
) -> TileLayout:
    """The weights go in `block`."""
    p, size = strips.p, strips.p.itemsize
    # Whole vectors are computed, and whole strips along rows. What lies past the tile is dropped.
    full = list(map(round_up, blocks, strips.units))
    if strips.across_groups:
        full[strips.strip_axis] = blocks[strips.strip_axis]

    room = full, workspace, size, target().vector
    spans = strips.arranged(p.x_spans(strips.forms(blocks)))
    x = place(spans, p.x.base, *room, strips.reads_in_place, strips.unpadded(blocks))
    spans = strips.arranged(p.out_spans())
    fits = spans[-1].stride == size and p.totals()[strips.lane_axis] % p.lanes == 0
    fits = fits and not (p.out.stored or any(u.adjoint.size % u.factor for u in p.upsampling))
    if strips.shared_out and p.out.stored:  # All lanes share an element, which is copied once.
        out = place(spans[:-1], p.out.base, full, workspace, size, 0, False)
    else:
        out = place(spans, p.out.base, *room, fits or strips.shared_out)

    # Weights are (filters, taps, channels or diagonals, groups).
    kernels, *taps, channels, group, filters = p.weight_spans()
    if strips.diagonals > 1:
        channels = whole(strips.diagonals, p.weights.channel)
    spans = [kernels, filters, *taps, channels, group]
    weights = place(spans, p.weights.base, full, block, size, 0, False)
    table = _table(strips, blocks, workspace, x, weights, out)
    if p.overflows_cache:
        table = table._replace(
            x_ahead=_fresh(p, x.spans) + _ahead(table.x_pitch) if strips.reads_in_place else [],
            out_ahead=_ahead(table.out_pitch) if fits else 0,
        )
    return TileLayout(x, weights, out, table)


def _table(
    strips: Strips, blocks: Sequence[int], workspace: Workspace, image: Placed, weights: Placed,
    out: Placed,
) -> DepthwiseTable:  # fmt: skip
    p, lane_axis, strip_axis = strips[:3]
    x = {span.axis: span for span in image.spans}
    x_pitches = {axis: span.grow * span.pitch for axis, span in x.items()}
    weight_pitches = {FILTER: weights.spans[1].pitch, GROUP: p.itemsize}
    out_pitches = {span.axis: span.grow * span.pitch for span in out.spans}
    strip_unit = strips.units[strip_axis] // SLIDE_ROWS
    x_pitch, out_pitch = [each[strip_axis] * strip_unit for each in (x_pitches, out_pitches)]
    outer = [axis for axis in out_pitches if axis not in (lane_axis, strip_axis)]

    def lines(pitches: dict[int, int], by_phase: dict[int, int] | None = None) -> Walk:
        """There is a line for each phase of any upsampling."""
        loops = [Loop(axis, pitches.get(axis, 0)) for axis in outer]
        for i, each in enumerate(p.upsampling, SPACE):
            loops.append(Loop(0, (by_phase or {}).get(i, 0), halo=each.factor - 1))
        return workspace.walk(loops, blocks)

    # For each tap of the weights: the tap of the input's window that it meets, and its phase.
    plain = [(np.arange(axis.window), np.zeros(axis.window, int)) for axis in p.axes]
    places, phases = zip(*[each.taps() for each in p.upsampling] or plain)
    forms = enumerate(zip(strips.forms(blocks), places), SPACE)
    offsets = [form.tap_offsets(x[i])[each] for i, (form, each) in forms]
    offsets.append(image.start + np.arange(p.depth) * x[CHANNEL].pitch)
    along, steps = max(strip_axis - SPACE, 0), [span.pitch for span in weights.spans[2:-1]]
    apart = offsets.copy()  # Taps of different phases must not form a run.
    apart[along] = offsets[along] + (phases[along] - phases[along][0]) * (FAR >> 8)
    firsts, counts, skip = tap_runs(apart, along, x_pitch if strip_axis >= SPACE else 0)
    limits = {
        i: np.stack(inside_range(axis, each[taps]), 1)
        for i, (axis, each, taps) in enumerate(zip(p.axes, places, firsts), SPACE)
        if strips.skips_padding(blocks) and not is_inside(axis)
    }
    columns: list[Any] = [
        sum([each[taps] for each, taps in zip(offsets, firsts)]),
        sum([step * taps for step, taps in zip(steps, firsts)]),
        counts,
        *limits.pop(strip_axis, np.tile([0, FAR], (len(counts), 1))).T,
    ]
    borders = [Border(axis, lines({axis: 1}), each.ravel()) for axis, each in limits.items()]
    borders += [
        Border(0, lines({}, {i: 1}), outer_sum([each[taps], np.arange(2)]))
        for i, (each, taps, u) in enumerate(zip(phases, firsts, p.upsampling), SPACE)
        if u.factor > 1
    ]
    targets = lines(out_pitches, {span.axis: span.pitch for span in out.spans})
    return DepthwiseTable(
        list(map(TapRun, *[column.tolist() for column in columns])), skip * steps[along], borders,
        workspace.take(8 * len(counts)), lines(x_pitches), lines(weight_pitches), targets,
        strip_axis, strip_unit, x_pitch, out_pitch,
        0 if lane_axis == strip_axis else lane_axis, strips.diagonals, steps[-1],
        weights.spans[0].run_pitch, [],
    )  # fmt: skip


def tap_runs(
    offsets: Sequence[np.ndarray], along: int, pitch: int
) -> tuple[list[np.ndarray], np.ndarray, int]:
    """Chain the taps on the axis `along` that lie `pitch` apart.

    Returns each run's first tap on every axis, each run's length, and the step between its taps.
    """
    places = offsets[along].tolist()
    skip = places.index(pitch) if pitch in places else 0
    chains, left = {}, set(range(len(places)))
    for tap, first in enumerate(places):
        for count in range(SLIDE_TAPS):
            other = tap + count * skip
            if other not in left or places[other] != first + count * pitch:
                break
            left.remove(other)
            chains[tap] = count + 1
    taps = [np.arange(len(each)) for each in offsets]
    taps[along] = np.array(list(chains))
    firsts = [each.ravel() for each in np.meshgrid(*taps, indexing="ij")]
    return firsts, np.array([chains[tap] for tap in firsts[along].tolist()]), skip


def _fresh(p: Problem, x_spans: Sequence[Span]) -> np.ndarray:
    """The offsets of the first few elements of a window that no earlier window reads."""
    last = [a.extent - 1 - np.arange(min(a.stride, a.window, 2)) for a in p.axes]
    indices = zip([*last, np.arange(p.depth)], x_spans[2:])
    return outer_sum([each * span.pitch for each, span in indices])


def _ahead(pitch: int) -> int:
    """The offset of a strip that is some way further on."""
    return SLIDE_ROWS * pitch * ceil_div(_AHEAD, SLIDE_ROWS * abs(pitch) or 1)


def to_diagonals(strips: Strips, table: DepthwiseTable) -> Permutation:
    """From the rows of each group's packed weights to its diagonals, in the kernel's order."""
    count, pitch, size = strips.diagonals, table.diagonal_pitch, strips.p.itemsize
    diagonal, lane = np.divmod(np.arange(count * strips.p.lanes), strips.p.lanes)
    partner = lane ^ diagonal ^ diagonal >> 1
    row, column = (partner, lane) if strips.transposed else (lane, partner)
    taps, vectors = range(0, table.weight_bytes, count * pitch), range(0, pitch, target().vector)
    places = outer_sum([np.array(taps), np.array(vectors)])
    return Permutation(places, row % count * pitch + column * size, diagonal * pitch + lane * size)
