"""Padding an image, and its adjoint."""

from collections.abc import Sequence

from transom.geometry.axis import Axis
from transom.geometry.padding import positive_part, source_index
from transom.geometry.sizes import is_zero, known
from transom.lowering.axes import is_padded, pad_axes
from transom.spec.backend import Array, Backend
from transom.spec.call import IMAGE, Call


def pad_constant(b: Backend, x: Array, axes: dict[int, Axis], value: object = 0) -> Array:
    """Pad and crop the dimensions that `axes` names, and add the overhang of `ceil`."""
    pads, after_crop = {}, {}
    for dim, axis in axes.items():
        low, high = positive_part(axis.pad[0]), positive_part(axis.pad[1])
        if _crops(axis):
            pads[dim], after_crop[dim] = (low, high), (0, axis.overhang)
        else:
            pads[dim] = (low, high + axis.overhang)
    x = pad_axes(b, x, pads, value)
    for dim in after_crop:
        x = b.slice(x, dim, axes[dim].kept[0], axes[dim].padded_size)
    return pad_axes(b, x, after_crop, value)


def _crops(axis: Axis) -> bool:
    return known(*axis.pad) and min(axis.pad) < 0


def pad_image(b: Backend, call: Call, x: Array, value: object = 0) -> Array:
    """Give a canonical image the call's padding."""
    if call.repeats:
        b.check_fits(IMAGE.shape(call.prepadded()), b.dtype(x), "The padded input")
    axes = dict(enumerate(call.axes, 1))
    for dim, axis in axes.items():
        if axis.repeats and is_padded(axis):
            positions = b.arange(axis.padded_size) - axis.pad[0]
            # ONNX's exporter takes a remainder by an array, but not by a traced size.
            size = axis.size if known(axis.size) else b.arange(1) + axis.size
            x = b.take(x, source_index(positions, size, axis.mode), dim)
    return pad_constant(b, x, {dim: a for dim, a in axes.items() if not a.repeats}, value)


def unpad(b: Backend, x: Array, axes: Sequence[Axis]) -> Array:
    """The adjoint of `pad_image`.

    `x` starts where the padding does. It may stop anywhere from the last window's end on: the
    elements that it lacks count as zeros, and any past the padding must be zeros.
    """
    for dim, axis in enumerate(axes, 1):
        (low, high), length = axis.pad, b.shape(x)[dim]
        if known(length, axis.size):
            lacking = max(low + axis.size + max(high, 0) - length, 0)
        else:
            lacking = axis.stride - 1 + (max(-high, 0) if known(high) else 0)
        cropped = axis.kept[0]
        x = pad_axes(b, x, {dim: (cropped, lacking)})
        start = low + cropped
        inner = x
        if not (is_zero(start) and is_zero(b.shape(x)[dim] - axis.size)):
            inner = b.slice(x, dim, start, axis.size)
        if axis.repeats and not known(low, high):
            # All at once, since PyTorch cannot trace a strip whose width may be 0, 1 or more.
            sources = b.arange(axis.padded_size) - low
            sources = source_index(sources, axis.size, axis.mode)
            zeros = b.zeros(b.shape(inner), b.dtype(x))
            inner = b.index_add(zeros, sources, b.slice(x, dim, 0, axis.padded_size), dim)
        elif axis.repeats:
            ends = (0, start), (start + axis.size, positive_part(high))
            ends_there = [(first, width) for first, width in ends if not is_zero(width)]
            if ends_there:  # Both in one step, since each step copies the array.
                positions = b.concat([b.arange(n) + (first - start) for first, n in ends_there], 0)
                strips = b.concat([b.slice(x, dim, first, n) for first, n in ends_there], dim)
                inner = b.index_add(
                    inner, source_index(positions, axis.size, axis.mode), strips, dim
                )
        x = inner
    return x
