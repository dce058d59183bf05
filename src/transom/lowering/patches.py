"""Patches and their adjoint, one axis at a time, so the steps grow with the window's sides."""

from dataclasses import replace
from math import gcd, prod

from transom.geometry.arguments import known
from transom.geometry.axis import Axis
from transom.lowering.axes import along, dilate, pad_axes, resplit, stack, take_grid, tap
from transom.lowering.padding import pad_image, unpad
from transom.lowering.pooling import drifts
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call

#: Up to this many taps are sliced out one by one; more are gathered in one step.
_MOST_SLICES = 16


def patches(b: Backend, call: Call, x: Array, pad_value: object = 0) -> Array:
    x = pad_image(b, call, x, pad_value)
    for dim, axis in reversed(list(enumerate(call.axes, 1))):
        x = windows(b, x, dim, axis)
    pairs = range(1, 2 * call.rank, 2)
    return b.permute(x, [0, *pairs, *[dim + 1 for dim in pairs], 2 * call.rank + 1])


def windows(b: Backend, x: Array, dim: int, axis: Axis) -> Array:
    """Replace the padded axis `dim` by (positions, window)."""
    if axis.window <= _MOST_SLICES:
        return stack(b, [tap(b, x, dim, axis, i) for i in range(axis.window)], dim + 1)
    starts = along(b, b.arange(axis.output_size) * axis.stride, 0, 2)
    return take_grid(b, x, dim, starts + along(b, b.arange(axis.window) * axis.dilation, 1, 2))


def fold(b: Backend, call: Call, x: Array) -> Array:
    pairs = [dim for i in range(1, call.rank + 1) for dim in (i, i + call.rank)]
    x = b.permute(x, [0, *pairs, 2 * call.rank + 1])
    for dim, axis in enumerate(call.axes, 1):
        x = overlap_add(b, x, dim, axis)
    return unpad(b, x, call.axes)


def overlap_add(b: Backend, x: Array, dim: int, axis: Axis) -> Array:
    """Sum the (positions, window) at `dim` into a new padded axis.

    That axis is seen as rows of `stride` elements. The taps that fall in one row of their window
    never overlap those of another window, so they are placed all at once.
    """
    stride, dilation = axis.stride, axis.dilation
    last_row = (axis.extent - 1) // stride
    total, first = None, 0
    while first < axis.window:
        row, start = divmod(first * dilation, stride)
        count = min((stride - 1 - start) // dilation + 1, axis.window - first)
        taps = dilate(b, b.slice(x, dim + 1, first, count), dim + 1, dilation)
        rest = stride - start - (count - 1) * dilation - 1
        pads = {dim: (row, last_row - row), dim + 1: (start, rest)}
        placed = pad_axes(b, taps, pads)
        if placed is taps:
            placed = b.concat([taps], dim)  # A copy: the result must not alias the input.
        total = placed if total is None else total + placed
        first += count
    return resplit(b, total, dim, 2, [(axis.output_size + last_row) * stride])


def fold_pairwise(run: Runner, b: Backend, call: Call, x: Array) -> Array:
    """`fold` by `run`; where so many taps meet that their sum would drift, by halves of them."""
    overlaps = [
        min(
            -(-a.window * gcd(a.stride, a.dilation) // a.stride),
            a.output_size if known(a.size) else a.window,
        )
        for a in call.axes
    ]
    if not drifts(prod(overlaps), b.dtype(x)):
        return run(b, call, x)
    i, whole = overlaps.index(max(overlaps)), call.prepadded()
    axis, halves = whole.axes[i], []
    for first, last in ((0, axis.window // 2), (axis.window // 2, axis.window)):
        margins = first * axis.dilation, (axis.window - last) * axis.dilation
        taps = replace(axis, size=axis.size - sum(margins), window=last - first)
        half = replace(whole, axes=(*whole.axes[:i], taps, *whole.axes[i + 1 :]))
        image = fold_pairwise(run, b, half, b.slice(x, call.rank + 1 + i, first, last - first))
        halves.append(pad_axes(b, image, {i + 1: margins}))
    return unpad(b, halves[0] + halves[1], call.axes)


def divide_by_overlap(b: Backend, call: Call, image: Array) -> Array:
    """Divide each element of a folded image by the number of taps that it received."""
    counts: Array = 1
    for dim, axis in enumerate(call.axes, 1):
        ones = b.broadcast(b.arange(1) + 1, [1, axis.output_size, axis.window])
        count = unpad(b, overlap_add(b, ones, 1, axis), [axis])
        counts = along(b, b.reshape(count, [axis.size]), dim, call.rank + 2) * counts
    return image / b.cast(b.where(counts > 0, counts, 1), b.dtype(image))
