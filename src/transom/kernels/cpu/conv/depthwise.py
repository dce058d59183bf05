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
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import TASK_CYCLES, Job, Scratch, cut, round_up
from transom.kernels.cpu.tiles.regions import Staging, as_is, lay_out, outer_sum, region, staging
from transom.kernels.tables import SLIDE_ROWS, SLIDE_TAPS, Depthwise, Loop, Span, TapRun


def tiling(p: Problem, across_groups: bool) -> tuple[int, int, list[int]]:
    """The grid axes of the lanes and of a tile's rows, and what each axis is rounded up to."""
    totals = p.totals()
    lane_axis = GROUP if across_groups else len(totals) - 1
    units = [p.lanes if axis == lane_axis else 1 for axis in range(len(totals))]

    def waste(axis: int) -> float:
        return round_up(totals[axis], SLIDE_ROWS * units[axis]) / totals[axis]

    # Loads are shared best between whole rows, or between pixels if the lanes are groups.
    axes = [axis for axis in reversed(range(SPACE, len(totals))) if axis != lane_axis]
    axes += [EXAMPLE] if across_groups else [lane_axis]
    tile_axis = min(axes, key=lambda axis: waste(axis) + 0.25 * axes.index(axis))
    units[tile_axis] *= SLIDE_ROWS
    return lane_axis, tile_axis, units


def _forms(p: Problem, blocks: Sequence[int], lane_axis: int) -> list[Staging]:
    return [staging(axis, blocks[i], i == lane_axis) for i, axis in enumerate(p.axes, SPACE)]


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
        return touched * p.itemsize, total_cycles(totals, blocks, task, weights / 2)

    axes = {axis: units[axis] for axis in [*range(EXAMPLE, len(totals)), GROUP, FILTER]}
    return cut(totals, [1, 1, *totals[GROUP:]], axes, measure, target().cache / 2)


def depthwise(p: Problem, across_groups: bool) -> Job:
    totals, size, vector, scratch = p.totals(), p.itemsize, target().vector, Scratch()
    lane_axis, tile_axis, units = tiling(p, across_groups)
    blocks, cycles = _cut(p, lane_axis, units)
    # Whole tiles are computed, so scratch has room for them; what lies past the box is dropped.
    full, forms = list(map(round_up, blocks, units)), _forms(p, blocks, lane_axis)

    def arranged(spans: Sequence[Span]) -> list[Span]:
        """Move the group and what follows it to where the lanes need them."""
        *rest, group, channel = spans
        return [*rest, channel, group] if across_groups else [*rest[:2], group, channel, *rest[2:]]

    spans, length = lay_out(arranged(p.x_spans(forms)), full, size, vector)
    x, x_spans = region(spans, 0, scratch.take(length), size), {s.axis: s for s in spans}
    spans = arranged(p.out_spans())
    in_place = spans[-1].stride == size and totals[lane_axis] % p.lanes == 0
    spans, length = (as_is(spans), 0) if in_place else lay_out(spans, full, size, vector)
    out = region(spans, p.out.base, None if in_place else scratch.take(length), size)
    out_pitches = {span.axis: span.pitch for span in spans}

    # Weights are (filters, taps, channels, groups). The bias is laid out as one more set of them.
    kernels, *taps, channels, group, filters = p.weight_spans()
    spans, length = lay_out([kernels, filters, *taps, channels, group], full, size)
    weights = region(spans, p.weights.base, scratch.take(length), size)
    weight_pitches = {FILTER: spans[1].pitch, GROUP: size}
    bias_spans = [span._replace(pitch=weight_pitches[span.axis]) for span in p.bias_spans()]
    bias = region(bias_spans, 0, scratch.take(length), size)

    tile_unit = units[tile_axis] // SLIDE_ROWS
    x_pitches = {axis: span.grow * span.pitch for axis, span in x_spans.items()}
    x_pitch, out_pitch = [each[tile_axis] * tile_unit for each in (x_pitches, out_pitches)]
    offsets = [form.tap_offsets(x_spans[i]) for i, form in enumerate(forms, SPACE)]
    offsets.append(np.arange(p.depth) * x_spans[CHANNEL].pitch)
    pitches = [span.pitch for span in spans[2:-1]]
    runs, tap_pitch = _runs(offsets, pitches, max(tile_axis - SPACE, 0), x_pitch)

    outer = [axis for axis in out_pitches if axis != lane_axis or axis == tile_axis]
    walks = [
        [Loop(a, by.get(a, 0) * units[a], units[a]) for a in outer]
        for by in (x_pitches, weight_pitches, out_pitches)
    ]
    walks.append([Loop(a, SLIDE_ROWS * (a == tile_axis), units[a]) for a in outer])
    starts, shifts, targets, indices = [scratch.walk(loops, blocks) for loops in walks]
    own = Depthwise(
        runs, tap_pitch, starts, shifts, targets, indices, tile_axis, tile_unit, x_pitch, out_pitch,
        0 if lane_axis == tile_axis else lane_axis, across_groups,
    )  # fmt: skip
    return convolution_job("depthwise", totals, blocks, cycles, scratch, x, weights, bias, out, own)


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
