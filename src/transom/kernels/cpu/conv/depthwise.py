"""Schedules for the depthwise kernel, with groups or the last spatial axis in the lanes."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.problem import Problem, convolution_job, total_cycles
from transom.kernels.cpu.conv.tables import (
    CHANNEL,
    EXAMPLE,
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
from transom.kernels.cpu.tiles.grid import TASK_CYCLES, Workspace, cut, round_up
from transom.kernels.cpu.tiles.regions import (
    Packing,
    as_is,
    inside_range,
    is_inside,
    lay_out,
    outer_sum,
    packing,
    plain,
    region,
    whole,
)
from transom.kernels.cpu.tiles.tables import FAR, Loop, Region, Span, Walk


class Strips(NamedTuple):
    """How a problem is laid over vectors, and over strips of them."""

    #: In this form of it, each channel of a group that lies in the lanes is a group by itself.
    p: Problem
    lane_axis: int
    strip_axis: int
    #: What each axis of the grid is rounded up to.
    units: list[int]
    #: Whether the input is read where it lies.
    in_place: bool
    #: The lanes of a group, and whether its weights run across its channels, not its filters.
    diagonals: int = 1
    transposed: bool = False

    @classmethod
    def of(cls, p: Problem, across_groups: bool) -> "Strips":
        diagonals, transposed = 1, False
        if across_groups and p.depth == p.filters > 1 and p.lanes % p.depth == 0:
            diagonals, transposed = p.depth, p.weights.group != p.filters * p.weights.filter
            p = _ungrouped(p, transposed)
        totals = p.totals()
        lane_axis = GROUP if across_groups else len(totals) - 1
        units = [p.lanes if axis == lane_axis else 1 for axis in range(len(totals))]

        def waste(axis: int) -> float:
            return round_up(totals[axis], SLIDE_ROWS * units[axis]) / totals[axis]

        # Loads are shared best between whole rows, or between pixels if the lanes are groups.
        axes = [axis for axis in reversed(range(SPACE, len(totals))) if axis != lane_axis]
        axes += [EXAMPLE] if across_groups else [lane_axis]
        weight = 1 if across_groups else 0.25
        strip_axis = min(axes, key=lambda axis: waste(axis) + weight * axes.index(axis))
        units[strip_axis] *= SLIDE_ROWS
        in_place = across_groups and not p.planar and p.depth == 1 and p.groups % p.lanes == 0
        in_place = in_place and p.pads_with_zeros
        return cls(p, lane_axis, strip_axis, units, in_place, diagonals, transposed)

    @property
    def across_groups(self) -> bool:
        return self.lane_axis == GROUP

    def cut(self) -> tuple[list[int], float]:
        p = self.p
        totals, terms = p.totals(), p.taps * p.depth * self.diagonals

        def measure(blocks: Sequence[int]) -> tuple[float, float]:
            full = list(map(round_up, blocks, self.units))
            examples, groups, filters = blocks[EXAMPLE], blocks[GROUP], blocks[FILTER]
            lengths = [form.length(n) for form, n in zip(self._forms(blocks), blocks[SPACE:])]
            outputs, weights = prod(full) // p.depth, terms * full[GROUP] * filters
            task = outputs / p.lanes * (terms + 3) + TASK_CYCLES
            task += p.traffic(examples, lengths, groups * p.depth, False)
            task += p.traffic(examples, blocks[SPACE:], groups * filters, True)
            touched = examples * prod(lengths) * full[GROUP] * p.depth + outputs + weights
            packing = weights * (3 if self.diagonals > 1 else 0.5)
            return touched * p.itemsize, total_cycles(p, totals, blocks, task, packing)

        axes = {axis: self.units[axis] for axis in [*range(EXAMPLE, len(totals)), GROUP, FILTER]}
        return cut(totals, [1, 1, *totals[GROUP:]], axes, measure, target().cache / 2)

    def _forms(self, blocks: Sequence[int]) -> list[Packing]:
        return [
            packing(axis, blocks[i], i == self.lane_axis)
            for i, axis in enumerate(self.p.axes, SPACE)
        ]

    def _arranged(self, spans: Sequence[Span]) -> list[Span]:
        """Move the group and what follows it to where the lanes need them."""
        *rest, group, channel = spans
        if self.across_groups:
            return [*rest, channel, group]
        return [*rest[:2], group, channel, *rest[2:]]

    def tile(
        self, blocks: Sequence[int], workspace: Workspace, block: Workspace, broadcast: bool = False
    ) -> "Tile":
        """Lay out a tile in `workspace`, and its weights in `block`.

        An `out` that is `broadcast` to the lanes is read where it lies.
        """
        p, size, vector = self.p, self.p.itemsize, target().vector
        # Whole strips may be computed, so they need room. What lies past the tile is dropped.
        full = list(map(round_up, blocks, self.units))
        in_place = self.in_place and p.x.group == size
        forms = list(map(plain, p.axes)) if in_place else self._forms(blocks)
        spans = self._arranged(p.x_spans(forms))
        spans, length = (as_is(spans), 0) if in_place else lay_out(spans, full, size, vector)
        x = region(spans, p.x.base, None if in_place else workspace.take(length), size)
        x_spans = {span.axis: span for span in spans}

        spans = self._arranged(p.out_spans())
        fits = (spans[-1].stride == size and p.totals()[self.lane_axis] % p.lanes == 0) or broadcast
        out_spans, length = (as_is(spans), 0) if fits else lay_out(spans, full, size, vector)
        out = region(out_spans, p.out.base, None if fits else workspace.take(length), size)

        # Weights are (filters, taps, channels or diagonals, groups).
        kernels, *taps, channels, group, filters = p.weight_spans()
        if self.diagonals > 1:
            channels = whole(self.diagonals, p.weights.channel)
        spans, length = lay_out([kernels, filters, *taps, channels, group], full, size)
        weights = region(spans, p.weights.base, block.take(length), size)

        strip_axis, strip_unit = self.strip_axis, self.units[self.strip_axis] // SLIDE_ROWS
        pitches = [
            {axis: span.grow * span.pitch for axis, span in x_spans.items()},
            {FILTER: spans[1].pitch, GROUP: size},
            {span.axis: span.pitch for span in out_spans},
        ]
        x_pitch, out_pitch = [each[strip_axis] * strip_unit for each in pitches[::2]]
        offsets = [form.tap_offsets(x_spans[i]) for i, form in enumerate(forms, SPACE)]
        offsets.append(np.arange(p.depth) * x_spans[CHANNEL].pitch)
        along, steps = max(strip_axis - SPACE, 0), [span.pitch for span in spans[2:-1]]
        firsts, counts, skip = _runs(offsets, along, x_pitch if strip_axis >= SPACE else 0)
        limits = {
            i: np.stack(inside_range(axis, taps), 1)
            for (i, axis), taps in zip(enumerate(p.axes, SPACE), firsts)
            if in_place and not is_inside(axis)
        }
        columns: list[Any] = [
            sum([each[taps] for each, taps in zip(offsets, firsts)]),
            sum([step * taps for step, taps in zip(steps, firsts)]),
            counts,
            *limits.pop(strip_axis, np.tile([0, FAR], (len(counts), 1))).T,
        ]

        def lines(by: dict[int, int]) -> Walk:
            outer = [axis for axis in pitches[2] if axis not in (self.lane_axis, strip_axis)]
            return workspace.walk([Loop(axis, by.get(axis, 0)) for axis in outer], blocks)

        starts, shifts, targets = map(lines, pitches)
        table = DepthwiseTable(
            list(map(TapRun, *[column.tolist() for column in columns])), skip * steps[along],
            [Border(axis, lines({axis: 1}), each.ravel()) for axis, each in limits.items()],
            workspace.take(8 * len(counts)), starts, shifts, targets, strip_axis, strip_unit,
            x_pitch, out_pitch, 0 if self.lane_axis == strip_axis else self.lane_axis,
            self.diagonals, steps[-1], length,
        )  # fmt: skip
        return Tile(x, out, out_spans, weights, pitches[1][FILTER], table)

    def to_diagonals(self, table: DepthwiseTable) -> Permutation:
        """From the rows of each group's packed weights to its diagonals, in the kernel's order."""
        count, pitch, size = self.diagonals, table.diagonal_pitch, self.p.itemsize
        diagonal, lane = np.divmod(np.arange(count * self.p.lanes), self.p.lanes)
        partner = lane ^ diagonal ^ diagonal >> 1
        row, column = (partner, lane) if self.transposed else (lane, partner)
        places = (
            np.arange(0, table.weight_bytes, count * pitch),
            np.arange(0, pitch, target().vector),
        )
        return Permutation(
            outer_sum(places), row % count * pitch + column * size, diagonal * pitch + lane * size
        )


class Tile(NamedTuple):
    x: Region
    out: Region
    out_spans: list[Span]
    weights: Region
    filter_pitch: int
    table: DepthwiseTable


def depthwise(p: Problem, across_groups: bool) -> Job:
    strips, workspace, block = Strips.of(p, across_groups), Workspace(), Workspace(0)
    p, (blocks, cycles) = strips.p, strips.cut()
    tile = strips.tile(blocks, workspace, block)
    # The bias is laid out as one more set of weights.
    pitches = {FILTER: tile.filter_pitch, GROUP: p.itemsize}
    spans = [span._replace(pitch=pitches[span.axis]) for span in p.bias_spans()]
    bias = region(spans, 0, block.take(tile.table.weight_bytes), p.itemsize)
    weights = WeightBlocks((), tile.weights, bias, block.size)
    if strips.diagonals > 1:
        weights = weights._replace(
            transform=Unit("permute", p.dtype), own=strips.to_diagonals(tile.table)
        )
    unit = "depthwise" if across_groups else "few_channels"
    parts = tile.x, weights, tile.out, tile.out_spans, unit, tile.table
    return convolution_job(p, p.totals(), blocks, cycles, workspace, *parts)


def _ungrouped(p: Problem, transposed: bool) -> Problem:
    """Each channel as a group. The stride of the weights' channels is that of a group's rows."""
    w = p.weights
    rows, columns = (w.filter, w.channel) if transposed else (w.channel, w.filter)
    return replace(
        p,
        groups=p.groups * p.depth,
        depth=1,
        filters=1,
        x=p.x._replace(group=p.x.channel),
        weights=w._replace(group=columns, channel=rows),
        out=p.out._replace(group=p.out.filter),
        residual=p.residual and p.residual._replace(group=p.residual.filter),
    )


def _runs(
    offsets: Sequence[np.ndarray], along: int, pitch: int
) -> tuple[list[np.ndarray], np.ndarray, int]:
    """Chain the taps on the axis `along` that lie `pitch` apart.

    Returns each run's first tap on every axis, each run's length, and the step between its taps.
    """
    places = offsets[along].tolist()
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
    taps[along] = np.array(list(chains))
    firsts = [each.ravel() for each in np.meshgrid(*taps, indexing="ij")]
    return firsts, np.array([chains[tap] for tap in firsts[along].tolist()]), skip
