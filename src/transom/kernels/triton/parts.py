"""The parts that the launches of all window kernels are put together from."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from transom.geometry.axis import Axis
from transom.kernels.triton.arguments import Slide, Span
from transom.kernels.triton.grid import ResultAxis
from transom.spec.call import Call


class Strided(NamedTuple):
    """A canonical array: which address it lies behind and how far, and its strides in elements."""

    address: tuple[int, int]
    dtype: str
    strides: Sequence[int]

    @property
    def itemsize(self) -> int:
        return int(self.dtype[-2:].lstrip("t")) // 8


def result_axes(
    shape: Sequence[int], x: Strided, y: Strided, windowed: Sequence[int]
) -> list[ResultAxis]:
    """The result's axes. Those that are not `windowed` are axes of the source too."""
    last = len(shape) - 1
    return [
        ResultAxis(size, 0, stride, False)
        if dim in windowed
        else ResultAxis(size, x.strides[-1 if dim == last else dim], stride)
        for dim, (size, stride) in enumerate(zip(shape, y.strides))
    ]


def slide_of(axis: Axis, dim: int) -> Slide:
    masked = axis.pad[0] > 0 or axis.reach - axis.pad[0] > axis.kept[1]
    return Slide(axis.window, axis.stride, axis.dilation, dim, masked=masked)


def span_of(call: Call, dim: int, x: Strided) -> Span:
    axis, index_stride = call.axes[dim - 1], prod(call.sizes[dim:]) * call.return_indices
    counted = axis.counted(call.count_padding)
    return Span(axis.pad[0], axis.kept[1], x.strides[dim], 0, index_stride, *counted)


def numbered(slides: Sequence[Slide]) -> list[Slide]:
    """With the radices that number their taps in row-major order."""
    counts = [max(slide.taps, 1) for slide in slides]
    return [replace(slide, radix=prod(counts[i + 1 :])) for i, slide in enumerate(slides)]


def summed_in(*dtypes: str) -> str:
    return "fp64" if "fp64" in dtypes else "fp32"
