"""A forward convolution on strided operands, and the parts that its schedules share."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from transom.geometry.axis import Axis
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.tables import (
    CHANNEL,
    EXAMPLE,
    FILTER,
    GROUP,
    KERNEL,
    SPACE,
    ConvolutionTable,
    EpilogueTable,
    WeightBlocks,
)
from transom.kernels.cpu.conv.upsampling import Upsampling
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.runtime.tables import ALIGNMENT
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import (
    Workspace,
    as_grid,
    ceil_div,
    count_tasks,
    round_up,
    traffic,
)
from transom.kernels.cpu.tiles.regions import (
    AxisForm,
    converted,
    elements,
    is_inside,
    lay_out,
    positions_inside,
    region,
    whole,
)
from transom.kernels.cpu.tiles.tables import Region, Span
from transom.kernels.operand import Operand
from transom.spec.call import Call
from transom.spec.epilogue import Activation

#: Each weight block reads the input again, so it should have about this many filters.
WIDE = 64
_BOUNDS = {"relu": (0, np.inf), "relu6": (0, 6)}


class Strides(NamedTuple):
    """The byte strides of an array along the grid's axes; for weights, `space` is over taps."""

    batch: int
    space: tuple[int, ...]
    group: int
    channel: int = 0
    filter: int = 0
    base: int = 0
    #: The array's dtype, if it is not the problem's. Then no kernel may work on it where it lies.
    stored: str = ""

    def sliced(self, firsts: Sequence[int], steps: Sequence[int]) -> "Strides":
        """A slice of each spatial axis."""
        space = tuple([step * stride for step, stride in zip(steps, self.space)])
        base = sum([first * stride for first, stride in zip(firsts, self.space)])
        return self._replace(space=space, base=self.base + base)

    def swapped(self) -> "Strides":
        """With channels and filters changing places."""
        return self._replace(channel=self.filter, filter=self.channel)


@dataclass(frozen=True)
class Problem:
    batch: int
    per_example: bool
    axes: tuple[Axis, ...]
    groups: int
    #: The channels and filters of one group.
    depth: int
    filters: int
    dtype: str
    itemsize: int
    #: Whether the layout has a spatial axis inside the channels.
    planar: bool
    x: Strides
    weights: Strides
    out: Strides
    has_bias: bool = False
    bias_stride: int = 0
    residual: Strides | None = None
    activation: Activation | None = None
    #: Whether the weights are packed ahead of the call, so that packing them costs it nothing.
    packed: bool = False
    #: Whether its results alternate with another phase's along the last axis.
    interleaved: bool = False
    #: One for each axis, if a position has several results. Only the depthwise kernel takes that.
    upsampling: tuple[Upsampling, ...] = ()

    @classmethod
    def of(
        cls, call: Call, x: Operand, image: Sequence[int], kernel: Sequence[int],
        features: Sequence[int],
    ) -> "Problem":  # fmt: skip
        """The call's forward convolution in the dtype of `x`, from canonical strides."""
        depth, filters = call.channels // call.groups, call.filters // call.groups
        kernel = kernel if call.per_example else (0, *kernel)
        planar = bool(call.memory_order) and call.memory_order[-1] != call.rank + 1
        return cls(
            call.batch, call.per_example, call.axes, call.groups, depth, filters,
            x.dtype, x.itemsize, planar,
            Strides(image[0], tuple(image[1:-1]), depth * image[-1], image[-1]),
            Strides(kernel[0], tuple(kernel[1:-2]), filters * kernel[-1], kernel[-2], kernel[-1]),
            Strides(features[0], tuple(features[1:-1]), filters * features[-1], 0, features[-1]),
        )  # fmt: skip

    def adjoint_phases(self) -> Iterator["Problem"]:
        """The transposed convolution, as a forward one for each phase of its result with taps."""
        back, strides = self.transposed(), [axis.stride for axis in self.axes]
        for phases in itertools.product(*[axis.phases() for axis in self.axes]):
            firsts, axes = zip(*[axis.phase_axis(p) for axis, p in zip(self.axes, phases)])
            if all(first < axis.size for first, axis in zip(firsts, self.axes)):
                backwards = [p.taps[-1] for p in phases], [-p.taps.step for p in phases]
                yield replace(
                    back,
                    axes=axes,
                    interleaved=strides[-1] > 1,
                    weights=back.weights.sliced(*backwards),
                    out=back.out.sliced(firsts, strides),
                    residual=self.residual and self.residual.swapped().sliced(firsts, strides),
                )

    def upsampled_adjoint(self) -> "Problem":
        """The transposed convolution of an undilated problem, with all its phases in one."""
        back, upsampling = self.transposed(), tuple(map(Upsampling, self.axes))
        backwards = [axis.window - 1 for axis in self.axes], [-1] * len(self.axes)
        return replace(
            back,
            axes=tuple([each.axis for each in upsampling]),
            upsampling=upsampling,
            weights=back.weights.sliced(*backwards),
            residual=self.residual and self.residual.swapped(),
        )

    @property
    def pads_with_zeros(self) -> bool:
        """Whether any padding is zeros, near enough to the input for offsets to span it."""
        near = all(axis.padded_size < axis.size << 20 for axis in self.axes)
        return near and all(is_inside(axis) for axis in self.axes if axis.repeats)

    def each_tap(self) -> Iterator["Problem"]:
        """A pointwise problem for each tap that meets more than zeros, on the part that it does."""
        for taps in itertools.product(*[range(axis.window) for axis in self.axes]):
            ranges = list(map(positions_inside, self.axes, taps))
            if all(ranges):
                firsts, ones = [each.start for each in ranges], [1] * len(taps)
                starts = [
                    first * a.stride + tap * a.dilation - a.pad[0]
                    for first, tap, a in zip(firsts, taps, self.axes)
                ]
                yield replace(
                    self,
                    axes=tuple([Axis(a.name, len(each), 1) for a, each in zip(self.axes, ranges)]),
                    x=self.x.sliced(starts, [axis.stride for axis in self.axes]),
                    weights=self.weights.sliced(taps, ones),
                    out=self.out.sliced(firsts, ones),
                )

    def transposed(self) -> "Problem":
        """With the input and the result changing places. For a pointwise one, the adjoint."""
        return replace(
            self, depth=self.filters, filters=self.depth, x=self.out.swapped(),
            weights=self.weights.swapped(), out=self.x.swapped(),
        )  # fmt: skip

    def trimmed(self) -> "Problem":
        """Without the taps at the ends of the window that meet nothing but zeros."""
        axes, base = [], self.weights.base
        for axis, stride in zip(self.axes, self.weights.space):
            (low, high), step = axis.pad, axis.dilation
            first = max(ceil_div(low - (axis.output_size - 1) * axis.stride, step), 0)
            stop = min(ceil_div(low + axis.size, step), axis.window)
            if first < stop and not axis.repeats:
                pad = low - first * step, high - (axis.window - stop) * step
                axis, base = replace(axis, window=stop - first, pad=pad), base + first * stride
            axes.append(axis)
        return replace(self, axes=tuple(axes), weights=self.weights._replace(base=base))

    def clipped(self) -> tuple["Problem", Any]:
        """Split off an activation that a kernel can do as it stores: its bounds as words, or 0."""
        bounds = _BOUNDS.get(self.activation.name) if self.activation else None
        if bounds is None or self.residual:
            return self, 0
        return replace(self, activation=None), np.array(bounds, self.dtype).view(np.int64)

    @property
    def overflows_cache(self) -> bool:
        """Whether the arrays are so large that it pays to fetch them ahead."""
        elements = prod([a.size for a in self.axes]) * self.depth
        elements += prod(self.positions) * self.phases * self.filters
        return self.batch * self.groups * elements * self.itemsize > 4 * target().cache

    @property
    def is_pointwise(self) -> bool:
        """Whether each position reads just the input at that position."""
        return all(a.window == a.stride == 1 and a.pad == (0, 0) for a in self.axes)

    def flattened(self) -> "Problem":
        """A pointwise problem with a single spatial axis, if its arrays allow that."""
        sizes, arrays = self.positions, (self.x, self.out)
        steps = [prod(sizes[i + 1 :]) for i in range(len(sizes))]
        even = all(
            n == 1 or stride == step * array.space[-1]
            for array in arrays
            for n, step, stride in zip(sizes, steps, array.space)
        )
        if not (self.is_pointwise and even) or self.residual:
            return self
        x, weights, out = [s._replace(space=s.space[-1:]) for s in (self.x, self.weights, self.out)]
        return replace(self, axes=(Axis("", prod(sizes), 1),), x=x, weights=weights, out=out)

    @property
    def lanes(self) -> int:
        return target().vector // self.itemsize

    @property
    def panel(self) -> int:
        """The filters in one panel of packed weights."""
        return min(target().panel_vectors * self.lanes, round_up(self.filters, self.lanes))

    @property
    def window(self) -> list[int]:
        """That of the weights."""
        return [axis.window for axis in [each.adjoint for each in self.upsampling] or self.axes]

    @property
    def taps(self) -> int:
        return prod(self.window)

    @property
    def phases(self) -> int:
        """The results of one position, for each filter."""
        return prod([each.factor for each in self.upsampling])

    @property
    def positions(self) -> list[int]:
        return [axis.output_size for axis in self.axes]

    def totals(self) -> list[int]:
        kernels, examples = (self.batch, 1) if self.per_example else (1, self.batch)
        return [1, kernels, self.groups, self.filters, self.depth, examples, *self.positions]

    def block_filters(self, filter_bytes: int, budget: float) -> int:
        """The most filters that fit `budget`, in whole panels that cut all of them evenly."""
        most = max(int(budget) // (filter_bytes * self.panel), 1) * self.panel
        even = ceil_div(self.filters, ceil_div(self.filters, most))
        return min(round_up(even, self.panel), self.filters)

    @property
    def least_filters(self) -> int:
        """Those of a weight block that has to be small."""
        return self.block_filters(1, WIDE)

    def block_channels(self, channel_bytes: int, budget: float) -> int:
        """The most channels that fit `budget`, in whole cache lines that cut all of them evenly."""
        line = ALIGNMENT // self.itemsize
        most = max(int(budget) // (channel_bytes * line), 1) * line
        return min(round_up(ceil_div(self.depth, ceil_div(self.depth, most)), line), self.depth)

    def traffic(self, examples: int, space: Sequence[int], channels: int, output: bool) -> float:
        """The cost of moving a tile of the input or of the output."""
        sizes = self.positions if output else [axis.size for axis in self.axes]
        total = self.groups * (self.filters if output else self.depth)
        if self.planar:
            return traffic([examples, channels, *space], [self.batch, total, *sizes], self.itemsize)
        return traffic([examples, *space, channels], [self.batch, *sizes, total], self.itemsize)

    def _batch_spans(self, operand: Strides) -> list[Span]:
        kernels, examples = self.totals()[KERNEL], self.totals()[EXAMPLE]
        return [Span(KERNEL, kernels, operand.batch), Span(EXAMPLE, examples, operand.batch)]

    def _channel_span(self, stride: int, channels: int | None) -> Span:
        """So many channels, or all. A short last block of them is filled up with zeros."""
        return Span(CHANNEL, self.depth, stride, grow=0, halo=(channels or self.depth) - 1)

    def x_spans(self, forms: Sequence[AxisForm], channels: int | None = None) -> list[Span]:
        """The spans of the kernel batch, the examples, space, the group and the channels."""
        x = self.x
        space = [form.span(SPACE + i, x.space[i]) for i, form in enumerate(forms)]
        channel = self._channel_span(x.channel, channels)
        return [*self._batch_spans(x), *space, Span(GROUP, self.groups, x.group), channel]

    def unpadded(self, blocks: Sequence[int]) -> range:
        """The grid's spatial axes if a tile has all windows and these read most of the input."""
        dense = all(2 * axis.output_size * axis.window > axis.size for axis in self.axes)
        return range(SPACE, len(blocks) if dense and [*blocks[SPACE:]] == self.positions else 0)

    def out_spans(self, like: Strides | None = None) -> list[Span]:
        """The spans of the kernel batch, the examples, space, the group and the filters."""
        out = like or self.out
        space = [Span(SPACE + i, n, out.space[i]) for i, n in enumerate(self.positions)]
        space = [each.results(span) for each, span in zip(self.upsampling, space)] or space
        group, filters = Span(GROUP, self.groups, out.group), Span(FILTER, self.filters, out.filter)
        return [*self._batch_spans(out), *space, group, filters]

    @property
    def taps_last(self) -> bool:
        """Whether the taps lie inside the channels. Blocks in that order are transposed whole."""
        w = self.weights
        return abs(w.channel) > max(map(abs, w.space)) and abs(w.filter) > abs(w.channel)

    def weight_spans(self, channels: int | None = None, taps_last: bool = False) -> list[Span]:
        """The spans of the kernel batch, the taps, the channels, the group and the filters."""
        w = self.weights
        taps = list(map(whole, self.window, w.space))
        channel = self._channel_span(w.channel, channels)
        return [
            Span(KERNEL, self.totals()[KERNEL], w.batch),
            *([channel, *taps] if taps_last else [*taps, channel]),
            Span(GROUP, self.groups, w.group),
            Span(FILTER, self.filters, w.filter),
        ]

    def in_panels(self, span: Span, filters: int, panel_pitch: int, width: int = 0) -> Span:
        """A span of filters as whole panels, the last one filled up with zeros."""
        width = width or self.panel
        return span._replace(
            pitch=self.itemsize, grow=0, halo=width - 1, runs=ceil_div(filters, width),
            gap=width, run_pitch=panel_pitch,
        )  # fmt: skip

    def bias_spans(self) -> list[Span]:
        """The spans of the group and the filters."""
        group = Span(GROUP, self.groups, self.filters * self.bias_stride)
        return [group, Span(FILTER, self.filters, self.bias_stride)]

    def bias_row(self, filters: int, block: Workspace) -> Region:
        """The bias of a weight block of whole panels."""
        group, span = self.bias_spans()
        count = round_up(filters, self.panel)
        span = span._replace(pitch=self.itemsize, grow=0, halo=count - 1)
        return region([group, span], 0, block.take(count * self.itemsize), self.itemsize)


def task_grid(totals: Sequence[int], channels: int) -> list[int]:
    """The grid as threads share it: all blocks of so many channels are summed by one task."""
    return [*totals[:CHANNEL], channels, *totals[CHANNEL + 1 :]]


def total_cycles(
    p: Problem, totals: Sequence[int], blocks: Sequence[int], task: float, packing: float
) -> float:
    """The cost of all tiles. A thread keeps a weight block only if that has all channels."""
    weight_blocks = count_tasks(totals[:EXAMPLE], blocks[:EXAMPLE])
    tiles = count_tasks(totals, blocks)
    packings = tiles if blocks[CHANNEL] < p.depth else min(tiles, weight_blocks + 1)
    return tiles * task + (0 if p.packed else packings * packing)


def convolution_job(
    p: Problem, totals: Sequence[int], blocks: Sequence[int], cycles: float, workspace: Workspace,
    x: Region, weights: WeightBlocks, out: Region, out_spans: Sequence[Span], unit: str, own: Any,
) -> Job:  # fmt: skip
    """The job in which `unit` computes each tile. `out_spans` lay the tile out, the lanes last."""
    epilogue = _epilogue(p, out_spans, blocks, workspace) if p.residual or p.activation else 0
    chunks = ceil_div(p.depth, blocks[CHANNEL])
    x = converted(x, p.x.stored or p.dtype, p.dtype, inward=True)
    out = converted(out, p.out.stored or p.dtype, p.dtype, inward=False)
    row = ConvolutionTable(
        as_grid(totals, blocks), count_tasks(totals[EXAMPLE:], blocks[EXAMPLE:]), chunks, x,
        weights._replace(grid=as_grid(totals[:EXAMPLE], blocks[:EXAMPLE])), p.packed,
        0 if p.packed else workspace.take(weights.size), out, Unit(unit, p.dtype), own, epilogue,
    )  # fmt: skip
    return workspace.job(Unit("convolve"), row, count_tasks(totals, blocks) // chunks, cycles)


def _epilogue(
    p: Problem, spans: Sequence[Span], blocks: Sequence[int], workspace: Workspace
) -> EpilogueTable:
    name, parameters = (
        (p.activation.name, p.activation.parameters) if p.activation else ("identity", ())
    )
    residual, rows = None, [workspace.walk(elements(spans[:-1]), blocks)] * 2
    if p.residual:
        strides = {span.axis: span.stride for span in p.out_spans(p.residual)}
        own = [span._replace(stride=strides[span.axis]) for span in spans]
        own, size = lay_out(own, blocks, p.itemsize, target().vector)
        residual = region(own, p.residual.base, workspace.take(size), p.itemsize)
        residual = converted(residual, p.residual.stored or p.dtype, p.dtype, inward=True)
        rows[1] = workspace.walk(elements(own[:-1]), blocks)
    bits = np.array(parameters, np.float64).view(np.int64)
    return EpilogueTable(Unit(name, p.dtype), bits, residual or 0, rows[0], rows[1], spans[-1].axis)
