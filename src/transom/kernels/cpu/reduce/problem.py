"""A reduction as its schedules see it: a box of windows, with the axes in the order of a tile."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from transom.geometry.arrangement import memory_order
from transom.geometry.axis import Axis
from transom.geometry.footprint import fewest_taps
from transom.geometry.padding import IGNORE
from transom.kernels.cpu.reduce.dtypes import exact_float
from transom.kernels.cpu.tiles.regions import is_inside, positions_inside
from transom.kernels.operand import Operand
from transom.spec.call import Call
from transom.spec.dtypes import WHOLE_32
from transom.spec.plan_reduce import statistic_of, tap_count
from transom.spec.reductions import Statistic

#: The windows that reach into ignored padding get jobs of their own if the other windows number at
#: least `_LARGE`, and are at least the share `_MOSTLY` of all.
_LARGE, _MOSTLY = 1 << 15, 0.7
#: A row of fewer windows wastes most of each vector.
_THIN = 8


class Dimension(NamedTuple):
    """An axis with its strides. Batch and channels are axes with a window of 1."""

    axis: Axis
    x_stride: int
    out_stride: int
    #: Its place among the axes of the canonical array.
    canonical: int

    @property
    def windows(self) -> int:
        return self.axis.output_size

    @property
    def passive(self) -> bool:
        """Whether each element is a window."""
        return (self.axis.window, self.axis.stride, self.axis.pad) == (1, 1, (0, 0))


class Problem(NamedTuple):
    statistic: Statistic
    dimensions: list[Dimension]
    #: The footprint, with an axis for each dimension; `None` for a box.
    mask: np.ndarray | None
    dtype: str
    #: The same with its byte order.
    stored: str
    result: str
    #: Where the first window's result goes.
    base: int
    #: The taps of a window, and of the one that loses most to ignored padding.
    taps: int
    fewest: int

    @property
    def windows(self) -> list[int]:
        return [d.windows for d in self.dimensions]

    @property
    def outermost(self) -> int:
        """The first dimension along which a window has several taps, or else 0."""
        return next((i for i, d in enumerate(self.dimensions) if d.axis.window > 1), 0)

    @property
    def floats(self) -> str:
        """The narrowest float that holds the elements and their count."""
        return exact_float(self.dtype, self.result) if self.taps <= WHOLE_32 else "float64"

    @property
    def complete(self) -> bool:
        """Whether each window has all its elements, and those are enough."""
        own = self.statistic
        return not own.skip_nan and self.fewest == self.taps >= own.min_count


def problems(call: Call, x: Operand, out: Sequence[int], split: bool) -> Iterator[Problem]:
    """The call as one problem or, if worth a `split`, as its borders and what they surround."""
    statistic, result = statistic_of(call), call.result_dtype or x.dtype
    axes, footprint, taps = call.every_axis, statistic.footprint, tap_count(call)
    for box in _split(axes) if split else [[range(axis.output_size) for axis in axes]]:
        own = [_part(axis, windows) for axis, windows in zip(axes, box)]
        dimensions = _arrange(list(map(Dimension, own, x.strides, out, range(len(own)))))
        mask = None
        if footprint is not None:
            indices = [d.canonical for d in dimensions]
            mask = np.reshape(footprint.mask, (1, *footprint.shape, 1))
            mask = np.moveaxis(mask, indices, range(len(indices)))
            mask = mask.reshape([d.axis.window for d in dimensions])
        base = sum([windows.start * stride for windows, stride in zip(box, out)])
        fewest = fewest_taps(own[1:-1], footprint)
        yield Problem(statistic, dimensions, mask, x.dtype, x.stored, result, base, taps, fewest)


def _split(axes: Sequence[Axis]) -> list[list[range]]:
    """Boxes of windows, of which the first reads no ignored padding if there are several."""
    every = [range(axis.output_size) for axis in axes]
    inner = [
        range(positions_inside(a, 0).start, positions_inside(a, a.window - 1).stop)
        if a.pad_mode == IGNORE and not is_inside(a)
        else windows
        for a, windows in zip(axes, every)
    ]
    if prod(map(len, inner)) < max(_LARGE, _MOSTLY * prod(map(len, every))):
        return [every]
    borders = [
        [*inner[:i], border, *every[i + 1 :]]
        for i, windows in enumerate(inner)
        for border in (range(windows.start), range(windows.stop, every[i].stop))
        if border
    ]
    return [inner, *borders]


def _part(axis: Axis, windows: range) -> Axis:
    """The axis that has just these windows, without the settings that they do not use."""
    stride, dilation = axis.stride if len(windows) > 1 else 1, axis.dilation
    begin = windows.start * axis.stride - axis.pad[0]
    end = begin + (len(windows) - 1) * stride + axis.extent
    pad, dilation = (-begin, end - axis.size), dilation if axis.window > 1 else 1
    return replace(axis, stride=stride, dilation=dilation, pad=pad, ceil=False)


def _arrange(every: Sequence[Dimension]) -> list[Dimension]:
    """In the order of the input's memory, with passive neighbours as one."""
    dimensions: list[Dimension] = []
    for i in memory_order([d.axis.size for d in every], [d.x_stride for d in every]):
        new, size = every[i], every[i].axis.size
        if new.passive and dimensions and (outer := dimensions[-1]).passive:
            spans = new.x_stride * size, new.out_stride * size
            if outer.axis.size == 1 or (outer.x_stride, outer.out_stride) == spans:
                dimensions[-1] = new._replace(axis=Axis("", outer.axis.size * size, 1))
                continue
        dimensions.append(new)
    inner = dimensions[-1]
    if inner.windows < _THIN and inner.axis.window > inner.windows:
        longest = max(dimensions, key=lambda d: d.windows)
        if longest.windows > inner.axis.extent:
            return [*[d for d in dimensions if d is not longest], longest]
    return dimensions
