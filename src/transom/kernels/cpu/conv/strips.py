"""How the depthwise kernel and its gradient lay a problem over vectors, and over strips of them."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from transom.kernels.cpu.conv.problem import Problem, total_cycles
from transom.kernels.cpu.conv.tables import EXAMPLE, FILTER, GROUP, SLIDE_ROWS, SPACE
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import TASK_CYCLES, cut, round_up
from transom.kernels.cpu.tiles.regions import AxisForm, compact, plain
from transom.kernels.cpu.tiles.tables import Span


class Strips(NamedTuple):
    #: In this form of it, each channel of a group that lies in the lanes is a group by itself.
    p: Problem
    lane_axis: int
    strip_axis: int
    #: What each axis of the grid is rounded up to.
    units: list[int]
    #: The lanes of a group, and whether its weights run across its channels, not its filters.
    diagonals: int = 1
    transposed: bool = False
    #: Whether all lanes have the same element of `out`, which then stays where it is.
    shared_out: bool = False

    @classmethod
    def of(cls, p: Problem, across_groups: bool) -> "Strips":
        """With groups in the lanes, or else positions along the last spatial axis."""
        if across_groups and p.depth == p.filters > 1 and p.lanes % p.depth == 0:
            transposed = p.weights.group != p.filters * p.weights.filter
            strips = cls._in_lanes(_ungrouped(p, transposed), GROUP, p.lanes)
            return strips._replace(diagonals=p.depth, transposed=transposed)
        return cls._in_lanes(p, GROUP if across_groups else len(p.totals()) - 1, p.lanes)

    @classmethod
    def across_channels(cls, p: Problem, gradient: bool) -> "Strips":
        """With the channels of a single group in the lanes, as groups that share their `out`.

        A convolution adds its lanes up at the end, so there a strip must hold all such groups.
        """
        paired = target().panel_vectors > 2 and p.depth % (2 * p.lanes) == 0
        groups = p.depth if gradient else p.lanes * (1 + paired)
        x, weights = [
            each._replace(group=each.channel, channel=groups * each.channel)
            for each in (p.x, p.weights)
        ]
        out = p.out._replace(group=0)
        p = replace(p, groups=groups, depth=p.depth // groups, x=x, weights=weights, out=out)
        return cls._in_lanes(p, GROUP, p.lanes if gradient else groups)._replace(shared_out=True)

    @classmethod
    def _in_lanes(cls, p: Problem, lane_axis: int, lanes: int) -> "Strips":
        totals, across_groups = p.totals(), lane_axis == GROUP
        units = [lanes if axis == lane_axis else 1 for axis in range(len(totals))]

        def waste(axis: int) -> float:
            return round_up(totals[axis], SLIDE_ROWS * units[axis]) / totals[axis]

        # Loads are shared best between whole rows, or between pixels if the lanes are groups.
        # Then a strip can also stop short, so that its waste matters less.
        axes = [axis for axis in reversed(range(SPACE, len(totals))) if axis != lane_axis]
        axes += [EXAMPLE] if across_groups else [lane_axis]
        preference = 1 if across_groups else 0.25
        strip_axis = min(axes, key=lambda axis: waste(axis) + preference * axes.index(axis))
        units[strip_axis] *= SLIDE_ROWS
        return cls(p, lane_axis, strip_axis, units)

    @property
    def across_groups(self) -> bool:
        return self.lane_axis == GROUP

    @property
    def reads_in_place(self) -> bool:
        """Whether the input fills whole vectors where it lies, and its padding can be skipped."""
        p = self.p
        whole = p.x.group == p.itemsize and p.groups % p.lanes == 0
        return self.across_groups and whole and p.pads_with_zeros and not p.x.stored

    def unpadded(self, blocks: Sequence[int]) -> Sequence[int]:
        """The grid axes on which a copy of the input needs no padding."""
        return self.p.unpadded(blocks) if self.across_groups and self.p.pads_with_zeros else ()

    def skips_padding(self, blocks: Sequence[int]) -> bool:
        return self.reads_in_place or bool(self.unpadded(blocks))

    def forms(self, blocks: Sequence[int]) -> list[AxisForm]:
        """Those of the input's spatial axes."""
        if self.skips_padding(blocks):
            return list(map(plain, self.p.axes))
        axes = enumerate(self.p.axes, SPACE)
        return [compact(axis, blocks[i], i == self.lane_axis) for i, axis in axes]

    def arranged(self, spans: Sequence[Span]) -> list[Span]:
        """Move the group and what follows it to where the lanes need them."""
        *rest, group, channel = spans
        if self.across_groups:
            return [*rest, channel, group]
        return [*rest[:2], group, channel, *rest[2:]]

    def cut(self, gradient: bool = False) -> tuple[list[int], float]:
        p = self.p
        totals, terms = p.totals(), p.taps * p.depth * self.diagonals

        def measure(blocks: Sequence[int]) -> tuple[float, float]:
            full = list(map(round_up, blocks, self.units))
            examples, groups, filters = blocks[EXAMPLE], blocks[GROUP], blocks[FILTER]
            space = enumerate(zip(p.axes, blocks[SPACE:]), SPACE)
            lengths = [compact(axis, n, i == self.lane_axis).length(n) for i, (axis, n) in space]
            outputs, weights = prod(full) // p.depth * p.phases, terms * full[GROUP] * filters
            task = outputs / p.lanes * (terms / p.phases + 3) + TASK_CYCLES
            task += p.traffic(examples, lengths, groups * p.depth, False)
            task += p.traffic(examples, blocks[SPACE:], groups * filters, True) * p.phases
            touched = examples * prod(lengths) * full[GROUP] * p.depth + outputs + weights
            once = weights * (3 if self.diagonals > 1 else 0.5)
            if gradient:  # Each tile has sums of its own, which are cleared and added up.
                task, once = task + once, 0
            return touched * p.itemsize, total_cycles(p, totals, blocks, task, once)

        axes = {axis: self.units[axis] for axis in [*range(EXAMPLE, len(totals)), GROUP, FILTER]}
        return cut(totals, [1, 1, *totals[GROUP:]], axes, measure, target().cache / 2)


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
