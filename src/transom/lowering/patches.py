"""Patches and their adjoint, one axis at a time, so the steps grow with the window's sides."""

from dataclasses import replace
from math import gcd, prod

from transom.geometry.axis import Axis
from transom.geometry.sizes import known
from transom.lowering.axes import along, dilate, pad_axes, resplit, stack, take_grid, tap
from transom.lowering.padding import pad_image, unpad
from transom.lowering.pooling import drifts
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import PATCHES, Call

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
    if axis.window <= _MOST_SLICES and not axis.shifted:
        return stack(b, [tap(b, x, dim, axis, i) for i in range(axis.window)], dim + 1)
    starts, taps = b.arange(axis.output_size) * axis.stride, b.arange(axis.window) * axis.dilation
    if axis.shifted:
        last = b.arange(1) + axis.room
        starts = b.where(starts < last, starts, last)
    return take_grid(b, x, dim, along(b, starts, 0, 2) + along(b, taps, 1, 2))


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
    if axis.shifted:
        return _overlap_add_shifted(b, x, dim, axis)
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


def _overlap_add_shifted(b: Backend, x: Array, dim: int, axis: Axis) -> Array:
    (_, even), (index, _) = axis.evenly_spaced()
    total = overlap_add(b, b.slice(x, dim, 0, even.output_size), dim, even)
    total = b.slice(pad_axes(b, total, {dim: (0, axis.stride)}), dim, 0, axis.padded_size)
    last = resplit(b, b.slice(x, dim, index, 1), dim, 2, [axis.window])
    if not known(index):  # If the stride turns out to leave no rest, the total has that window.
        last = b.where(b.arange(1) + index >= b.arange(1) + even.output_size, last, 0)
    return total + pad_axes(b, dilate(b, last, dim, axis.dilation), {dim: (axis.room, 0)})


def weighted(b: Backend, x: Array, weights: Array) -> Array:
    """Multiply canonical patches by weights of the window's shape."""
    return x * b.reshape(weights, [*b.shape(weights), 1])


def fold_pairwise(run: Runner, b: Backend, call: Call, x: Array, *weights: Array) -> Array:
    """`fold` by `run`; where so many taps meet that their sum would drift, by halves of them."""
    overlaps = [
        min(
            -(-a.window * gcd(a.stride, a.dilation) // a.stride),
            a.output_size if known(a.size) else a.window,
        )
        for a in call.axes
    ]
    if not drifts(prod(overlaps), call.working or b.dtype(x)):
        return run(b, call, x, *weights)
    i, whole = overlaps.index(max(overlaps)), call.prepadded()
    axis, halves = whole.axes[i], []
    for first, last in ((0, axis.window // 2), (axis.window // 2, axis.window)):
        margins = first * axis.dilation, (axis.window - last) * axis.dilation
        taps = replace(axis, size=axis.size - sum(margins), window=last - first)
        half = replace(whole, axes=(*whole.axes[:i], taps, *whole.axes[i + 1 :]))
        own = [b.slice(each, i, first, last - first) for each in weights]
        part = b.slice(x, call.rank + 1 + i, first, last - first)
        image = fold_pairwise(run, b, half, part, *own)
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


def divide_by_weights(run: Runner, b: Backend, call: Call, image: Array, weights: Array) -> Array:
    """Divide each element of a folded image by the sum of its weights, or make it 0 if that is."""
    plane = replace(call, batch=1, channels=1, filters=1)
    taps = b.broadcast(b.reshape(weights, [*call.window, 1]), PATCHES.shape(plane))
    total = fold_pairwise(run, b, plane, taps)
    # Nothing is divided by 0 at all, since its gradient would be NaN.
    return b.where(total != 0, image / b.where(total != 0, total, 1), 0)
