"""Huge settings, on which libraries that count in 32 bits would go wrong in silence."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from transom.geometry.axis import Axis, Bins
from transom.geometry.sizes import Size, known
from transom.spec.backend import Array, Backend
from transom.spec.call import Call

_LARGEST = 2**31 - 1
#: Libraries multiply settings with one another, so even one of this size is best left out.
_LARGE = 2**15


def without_overflow(b: Backend, call: Call, dtype: str) -> Call:
    """The same call without huge steps that are never taken. Refuses what `b` cannot count."""
    if any(max(axis.stride, axis.dilation) > _LARGE for axis in call.axes):
        call = replace(call, axes=tuple(map(_without_idle_steps, call.axes)))
    if b.counts_in_32_bits:
        _check_counts(b, call)
        b.check_fits(call.result_shape, dtype, "The result")
    return call


def _check_counts(b: Backend, call: Call) -> None:
    for axis in call.axes:
        spans = [axis.stride, axis.extent, *axis.pad]
        spans += [axis.padded_size + axis.overhang] if known(axis.size) else []
        if _exceeds(spans, 0 if call.op.transposed else axis.size):
            raise ValueError(
                f"window={axis.window}, stride={axis.stride}, dilation={axis.dilation} and "
                f"padding={axis.pad} reach too far along axis {axis.name}, since {b.name} counts "
                "in 32 bits. Keep the stride and the padded axis below 2**31, or use NumPy arrays."
            )
    for bins in call.bins:
        size = bins.size if call.op.transposed else bins.output_size
        if _exceeds([size], 0):
            raise ValueError(
                f"output_size={size} is too large for axis {bins.name}, since {b.name} counts in "
                "32 bits. Keep it below 2**31, or use NumPy arrays."
            )


def _exceeds(spans: list[Size], existing: Size) -> bool:
    """An array that exists shows that the library can hold an axis as long as its own."""
    most = max(_LARGEST, existing if known(existing) else 0)
    return any(known(span) and abs(span) > most for span in spans)


def _without_idle_steps(axis: Axis) -> Axis:
    dilation = 1 if axis.window == 1 else axis.dilation
    if axis.shifted and known(axis.size) and axis.room < axis.stride:
        return replace(axis, stride=axis.room, dilation=dilation, shifted=False)
    if not known(axis.size) or axis.output_size > 1:
        return replace(axis, dilation=dilation)
    return replace(axis, stride=min(axis.stride, axis.padded_size), dilation=dilation)


def too_long_for_eigen(call: Call) -> str | None:
    """Why the convolution that XLA and TensorFlow have on a CPU may not serve a call."""
    long = any(known(a.size) and a.padded_size + a.extent > 2**24 for a in call.axes)
    return (
        "the library counts windows in float32, which is inexact on so long an axis"
        if long
        else None
    )


def of_bins(
    b: Backend, bins: Bins, count: Size, bounds: Callable[[Array], tuple[Array, Array]]
) -> tuple[Array, Array]:
    """`bounds(arange(count))`, on the host if its products would overflow in the library."""
    sizes = bins.size, bins.output_size
    if not (b.counts_in_32_bits and known(*sizes) and (sizes[0] + 1) * sizes[1] > _LARGEST):
        return bounds(b.arange(count))
    start, stop = bounds(np.arange(count, dtype="int64"))
    return b.from_numpy(start), b.from_numpy(stop)
