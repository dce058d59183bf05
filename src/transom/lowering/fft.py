"""Convolution as a product of spectra.

Arrays are transformed as *planes*, whose spatial axes come last: an image is (examples, groups,
depth, *space), and a kernel is (1 or examples, groups, depth, width, *space).
"""

from collections.abc import Iterator, Sequence
from math import inf, nan, prod, sqrt
from typing import Any

import numpy as np

from transom.geometry.axis import Axis
from transom.geometry.sizes import known
from transom.lowering.axes import along, dilate, pad_axes, resplit
from transom.lowering.convolution import add_bias
from transom.lowering.padding import pad_image
from transom.spec.backend import Array, Backend
from transom.spec.call import Call
from transom.spec.dtypes import is_integer

DTYPES = ("float32", "float64", "complex64", "complex128")


def unsupported(context: Any, call: Call, dtype: str) -> str | None:
    if is_integer(dtype):
        return "integers are summed exactly, and an FFT would round them"
    if dtype not in DTYPES:
        return f"it computes in single and double precision, not in {dtype}"
    sizes = call.batch, call.channels, call.filters, *call.sizes
    return None if known(*sizes) and all(sizes) else "it needs known sizes, and some elements"


def convolve(b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None) -> Array:
    """`conv`, with one transform of each whole image."""
    x, axes, dtype = pad_image(b, call, x), call.prepadded().axes, b.dtype(x)
    for dim, axis in enumerate(axes, 1):
        x = b.slice(x, dim, 0, axis.reach)
        if (read := is_read(axis)) is not None:
            x = b.where(along(b, b.from_numpy(read), dim, call.rank + 2), x, 0)
    sizes = [fast_sizes(a.reach, 2 * a.reach)[0] if a.window > 1 else a.reach for a in axes]
    transform = Transform(b, axes, sizes, dtype, b.tuning.steps(b.context, call, dtype).traced)

    def correlate(x: Array, kernel: Array) -> Array:
        planes = image_planes(b, b.cast(x, dtype), call.groups)
        y = transform.correlate(planes, transform.weights(call, b.cast(kernel, dtype)))
        return b.permute(resplit(b, y, 1, 2, [call.filters]), [0, *range(2, call.rank + 2), 1])

    # A NaN or an inf would spread over the whole spectrum, so those are taken apart.
    finite = abs(x) < inf
    y, marks = correlate(b.where(finite, x, 0), kernel), 1 - b.cast(finite, "int32")
    if b.bounds(marks) == (0, 0):
        return add_bias(y, bias)
    count = abs(correlate(marks, b.broadcast(b.arange(1) + 1, call.kernel_shape)))
    special = b.cast(count, dtype) * nan
    if not dtype.startswith("complex"):  # A window gives an inf if all its terms agree on one.
        up, down = b.cast(x == inf, dtype), b.cast(x == -inf, dtype)
        votes = correlate(up - down, b.cast(kernel > 0, dtype) - b.cast(kernel < 0, dtype))
        special = b.where(abs(votes) > count - 0.5, votes * inf, nan)
    return add_bias(b.where(count < 0.5, y, special), bias)


def image_planes(b: Backend, x: Array, groups: int) -> Array:
    """A canonical array as planes."""
    *_, channels = shape = b.shape(x)
    x = b.permute(x, [0, len(shape) - 1, *range(1, len(shape) - 1)])
    return resplit(b, x, 1, 1, [groups, channels // groups])


def is_read(axis: Axis) -> np.ndarray | None:
    """Which padded elements up to the last window's end some window reads; `None` if all are."""
    if axis.dilation == 1 and axis.stride <= axis.window:
        return None
    read, span = np.zeros(axis.reach, bool), (axis.output_size - 1) * axis.stride + 1
    for tap in range(0, axis.extent, axis.dilation):
        read[tap : tap + span : axis.stride] = True
    return None if read.all() else read


def fast_sizes(least: int, most: int) -> list[int]:
    """The even lengths in a range at which an FFT is fast, in order."""
    sizes = [odd << shift for odd in (1, 3, 5, 9, 15) for shift in range(1, most.bit_length())]
    return sorted([size for size in sizes if least <= size <= most])


class Transform:
    """The FFT of planes of `sizes`, along the axes whose windows have several taps."""

    def __init__(
        self, b: Backend, axes: Sequence[Axis], sizes: Sequence[int], dtype: str,
        traced: bool = False,
    ) -> None:  # fmt: skip
        """`axes` have no padding, and their windows fit in `sizes`."""
        self._b, self._axes, self._sizes, self._traced = b, axes, sizes, traced
        #: The kind of transform along each axis, counted from the end.
        self._steps = [(i - len(axes), "fft") for i, axis in enumerate(axes) if axis.window > 1]
        if self._steps and not dtype.startswith("complex"):  # Half of that spectrum is redundant.
            self._steps[-1] = self._steps[-1][0], "rfft"

    def weights(self, call: Call, kernel: Array) -> list[Array]:
        """The spectra of a canonical kernel, for each channel of a group."""
        b, rank, kernels = self._b, call.rank, call.batch if call.per_example else 1
        depth, width = call.channels // call.groups, call.filters // call.groups
        planes = b.reshape(kernel, [kernels, *call.window, depth, call.groups, width])
        planes = b.permute(planes, [0, rank + 2, rank + 1, rank + 3, *range(1, rank + 1)])
        for dim, axis in enumerate(self._axes, 4):
            planes = dilate(b, b.flip(planes, dim), dim, axis.dilation)
        planes = planes * sqrt(prod([self._sizes[i] for i, _ in self._steps]))
        return list(self._spectra(resplit(b, planes, 2, 2, [depth * width]), 2, width))

    def correlate(self, planes: Array, weights: Sequence[Array]) -> Array:
        """The result's planes. The image's `planes` may have further axes in front."""
        b, rank = self._b, len(self._axes)
        ndim, y = len(b.shape(planes)), None
        for spectrum, own in zip(self._spectra(planes, ndim - rank - 1, 1), weights):
            term = spectrum * own
            y = term if y is None else y + term
        for i, kind in self._steps:
            y = b.fft(y, "i" + kind, ndim + i)
        for dim, axis in enumerate(self._axes, ndim - rank):  # The first elements wrapped around.
            y = b.slice(y, dim, axis.extent - 1, axis.output_size, axis.stride)
        return y

    def _spectra(self, planes: Array, dim: int, count: int) -> Iterator[Array]:
        """The spectra of each `count` planes along `dim`.

        One transform for each needs less memory, but a compiler takes long over so many.
        """
        b, starts = self._b, range(0, self._b.shape(planes)[dim], count)
        if not self._traced:
            return (self._forward(b.slice(planes, dim, start, count)) for start in starts)
        whole = self._forward(planes)
        return (b.slice(whole, dim, start, count) for start in starts)

    def _forward(self, planes: Array) -> Array:
        b, shape = self._b, self._b.shape(planes)
        pads = {len(shape) + i: (0, self._sizes[i] - shape[i]) for i, _ in self._steps}
        planes = pad_axes(b, planes, pads)
        for i, kind in reversed(self._steps):
            planes = b.fft(planes, kind, len(shape) + i)
        return planes
