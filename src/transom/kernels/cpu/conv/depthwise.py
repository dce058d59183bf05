"""Schedules for the depthwise kernel, with groups or the last spatial axis in the lanes."""

from collections.abc import Sequence
from math import prod

import numpy as np

from transom.kernels.cpu.conv.problem import (
    CHANNEL,
    EXAMPLE,
    FILTER,
    GROUP,
    SPACE,
    Problem,
    convolution_job,
    total_cycles,
)
from transom.kernels.cpu.conv.tables import (
    SLIDE_ROWS,
    SLIDE_TAPS,
    DepthwiseTable,
    TapRun,
    WeightBlocks,
)
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import TASK_CYCLES, Workspace, cut, round_up
from transom.kernels.cpu.tiles.regions import Packing, as_is, lay_out, outer_sum, packing, region
from transom.kernels.cpu.tiles.tables import Loop, Span


def lanes_and_strips(p: Problem, across_groups: bool) -> tuple[int, int, list[int]]:
    """The grid axes of the lanes and of a strip's rows, and what each axis is rounded up to."""
    totals = p.totals()
    lane_axis = GROUP if across_groups else len(totals) - 1
    units = [p.lanes if axis == lane_axis else 1 for axis in range(len(totals))]

    def waste(axis: int) -> float:
        return round_up(totals[axis], SLIDE_ROWS * units[axis]) / totals[axis]

    # Loads are shared best between whole rows, or between pixels if the lanes are groups.
    axes = [axis for axis in reversed(range(SPACE, len(totals))) if axis != lane_axis]
    axes += [EXAMPLE] if across_groups else [lane_axis]
    strip_axis = min(axes, key=lambda axis: waste(axis) + 0.25 * axes.index(axis))
    units[strip_axis] *= SLIDE_ROWS
    return lane_axis, strip_axis, units


def _forms(p: Problem, blocks: Sequence[int], lane_axis: int) -> list[Packing]:
    return [packing(axis, blocks[i], i == lane_axis) for i, axis in enumerate(p.axes, SPACE)]


def _cut(p: Problem, lane_axis: int, units: Sequence[int]) -> tuple[list[int], float]:
    totals, terms = p.totals(), p.taps * p.depth

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        full = list(map(round_up, blocks, units))
        examples, groups, filters = blocks[EXAMPLE], blocks[GROUP], blocks[FILTER]
        lengths = [form.length(n) for form, n in zip(_forms(p, blocks, lane_axis), blocks[SPACE:])]
        outputs, weights = prod(full) // p.depth, terms * full[GROUP] * filters
        task = outputs / p.lanes * (terms + 3) + TASK_CYCLES
        task += p.traffic(examples, lengths, groups * p.depth, False)
        task += p.traffic(examples, blocks[SPACE:], groups * filters, True)
        touched = examples * prod(lengths) * full[GROUP] * p.depth + outputs + weights
        return touched * p.itemsize, total_cycles(p, totals, blocks, task, weights / 2)

    axes = {axis: units[axis] for axis in [*range(EXAMPLE, len(totals)), GROUP, FILTER]}
    return cut(totals, [1, 1, *totals[GROUP:]], axes, measure, target().cache / 2)


def depthwise(p: Problem, across_groups: bool) -> Job:
    totals, size, vector, workspace = p.totals(), p.itemsize, target().vector, Workspace()
    lane_axis, strip_axis, units = lanes_and_strips(p, across_groups)
    blocks, cycles = _cut(p, lane_axis, units)
    # Whole strips are computed, so they need room. What lies past the tile is dropped.
    full, forms = list(map(round_up, blocks, units)), _forms(p, blocks, lane_axis)

    def arranged(spans: Sequence[Span]) -> list[Span]:
        """Move the group and what follows it to where the lanes need them."""
        *rest, group, channel = spans
        return [*rest, channel, group] if across_groups else [*rest[:2], group, channel, *rest[2:]]

    spans, length = lay_out(arranged(p.x_spans(forms)), full, size, vector)
    x, x_spans = region(spans, 0, workspace.take(length), size), {s.axis: s for s in spans}
    spans = arranged(p.out_spans())
    in_place = spans[-1].stride == size and totals[lane_axis] % p.lanes == 0
    spans, length = (as_is(spans), 0) if in_place else lay_out(spans, full, size, vector)
    out = region(spans, p.out.base, None if in_place else workspace.take(length), size)
    out_spans, out_pitches = spans, {span.axis: span.pitch for span in spans}

    # Weights are (filters, taps, channels, groups). The bias is laid out as one more set of them.
    kernels, *taps, channels, group, filters = p.weight_spans()
    spans, length = lay_out([kernels, filters, *taps, channels, group], full, size)
    block = Workspace(0)
    packed = region(spans, p.weights.base, block.take(length), size)
    weight_pitches = {FILTER: spans[1].pitch, GROUP: size}
    bias_spans = [span._replace(pitch=weight_pitches[span.axis]) for span in p.bias_spans()]
    weights = WeightBlocks((), packed, region(bias_spans, 0, block.take(length), size), block.size)

    strip_unit = units[strip_axis] // SLIDE_ROWS
    x_pitches = {axis: span.grow * span.pitch for axis, span in x_spans.items()}
    x_pitch, out_pitch = [each[strip_axis] * strip_unit for each in (x_pitches, out_pitches)]
    offsets = [form.tap_offsets(x_spans[i]) for i, form in enumerate(forms, SPACE)]
    offsets.append(np.arange(p.depth) * x_spans[CHANNEL].pitch)
    pitches = [span.pitch for span in spans[2:-1]]
    runs, tap_pitch = _runs(offsets, pitches, max(strip_axis - SPACE, 0), x_pitch)

    outer = [axis for axis in out_pitches if axis != lane_axis or axis == strip_axis]
    walks = [
        [Loop(a, by.get(a, 0) * units[a], units[a]) for a in outer]
        for by in (x_pitches, weight_pitches, out_pitches)
    ]
    walks.append([Loop(a, SLIDE_ROWS * (a == strip_axis), units[a]) for a in outer])
    starts, shifts, targets, indices = [workspace.walk(loops, blocks) for loops in walks]
    own = DepthwiseTable(
        runs, tap_pitch, starts, shifts, targets, indices, strip_axis, strip_unit, x_pitch,
        out_pitch, 0 if lane_axis == strip_axis else lane_axis, across_groups,
    )  # fmt: skip
    parts = x, weights, out, out_spans, "depthwise", own
    return convolution_job(p, totals, blocks, cycles, workspace, *parts)


def _runs(
    offsets: Sequence[np.ndarray], weight_pitches: Sequence[int], axis: int, pitch: int
) -> tuple[list[TapRun], int]:
    """Chain the taps along `axis` that lie `pitch` apart. Returns runs and their weights' pitch."""
    places = offsets[axis].tolist()
    skip = places.index(pitch) if pitch in places else 0
    chains, left = {}, set(range(len(places)))
    for tap, place in enumerate(places):
        for count in range(SLIDE_TAPS):
            other = tap + count * skip
            if other not in left or places[other] != place + count * pitch:
                break
            left.remove(other)
            chains[tap] = count + 1
    taps = [np.arange(len(each)) for each in offsets]
    counts = [0 * each for each in taps]
    taps[axis], counts[axis] = np.array(list(chains)), np.array(list(chains.values()))
    columns = [
        outer_sum([each[chosen] for each, chosen in zip(offsets, taps)]),
        outer_sum([chosen * step for chosen, step in zip(taps, weight_pitches)]),
        outer_sum(counts),
    ]
    return list(map(TapRun, *[c.tolist() for c in columns])), skip * weight_pitches[axis]
