"""Runs a lowering on one piece of a call at a time, for libraries that store each step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from transom.geometry.arrangement import inverse_order
from transom.geometry.axis import Axis
from transom.spec.backend import Array, Backend
from transom.spec.call import Call

#: A piece's steps should stay in a core's cache, yet be worth sharing among threads.
_PIECE_ELEMENTS = 2**18
#: Beginning a new stretch of memory costs as much as reading so many elements.
_STRETCH = 64


def in_blocks(lowering: Callable[..., Array], b: Backend, call: Call, x: Array) -> Array:
    """`lowering` on a few examples at a time. The sizes must be known."""
    step = max(_PIECE_ELEMENTS // max(prod(call.sizes) * call.channels, 1), 1)
    if step >= call.batch:
        return lowering(b, call, x)
    results = []
    for start in range(0, call.batch, step):
        count = min(step, call.batch - start)
        results.append(lowering(b, replace(call, batch=count), b.slice(x, 0, start, count)))
    return b.concat(results, 0)


def pool_in_pieces(
    pool: Callable[[Call, Array], Array], b: Backend, call: Call, x: Array, dtype: str
) -> Array:
    """`pool(call, x)` piece by piece, into a result of `dtype`, where arrays can be written to.

    Zeros must not change a window's result, and that must be the pooling of its halves' results.
    """
    if prod(b.shape(x)) <= _PIECE_ELEMENTS:
        return pool(call, x)
    pieces = cut(call.every_axis, call.result_order, _PIECE_ELEMENTS, halos=1)
    return fill(partial(_by_halves, pool, b), b, call, x, dtype, pieces)


def fill(
    compute: Callable[[Call, Array], Array], b: Backend, call: Call, x: Array, dtype: str,
    pieces: Iterable[tuple[slice, ...]],
) -> Array:  # fmt: skip
    """A result of `dtype`, into which `compute` gives the windows of each piece in turn."""
    order, axes = call.result_order, call.every_axis
    b.check_fits(call.result_shape, dtype, "The result")
    nothing = b.reshape(b.cast(b.arange(0), dtype), [0] * len(order))
    out = b.permute(
        b.pad(nothing, [(0, call.result_shape[i]) for i in order]), inverse_order(order)
    )
    for windows in pieces:
        part = call, x
        for dim, (axis, own) in enumerate(zip(axes, windows)):
            if own.stop - own.start < axis.output_size:
                part = piece(b, *part, dim, axis, own.start, own.stop)
        out[windows] = compute(*part)
    return out


def cut(
    axes: Sequence[Axis], order: Sequence[int], elements: int, halos: float,
    whole: Sequence[int] = (),
) -> Iterator[tuple[slice, ...]]:  # fmt: skip
    """The windows of each piece, on all the axes of an array, which lie in memory in `order`.

    A piece is halved until it reads at most so many `elements`. Its neighbours read its halo too,
    so an axis is cut only while it is longer than so many `halos`, and never if it is in `whole`.
    """

    def halve(windows: tuple[slice, ...]) -> Iterator[tuple[slice, ...]]:
        gains, inner = {}, 1
        for dim in reversed(order):
            axis, first, last = axes[dim], windows[dim].start, windows[dim].stop
            span, halo = (last - first) * axis.stride, max(axis.extent - axis.stride, 0)
            if last - first > 1 and span > halos * halo and dim not in whole:
                gains[dim] = span / (halo + _STRETCH / inner)
            start, stop, _ = axis.needs(first, last)
            inner *= max(stop - start, 1)
        if inner <= elements or not gains:
            yield windows
            return
        dim = max(gains, key=gains.__getitem__)
        first, last = windows[dim].start, windows[dim].stop
        for half in (slice(first, (first + last) // 2), slice((first + last) // 2, last)):
            yield from halve((*windows[:dim], half, *windows[dim + 1 :]))

    return halve(tuple([slice(0, axis.output_size) for axis in axes]))


def _by_halves(pool: Callable[[Call, Array], Array], b: Backend, call: Call, x: Array) -> Array:
    """Where an axis of a large piece has just one window, pool the two halves of its taps."""
    axes = call.every_axis
    lone = [i for i in call.result_order if axes[i].output_size == 1 < axes[i].window]
    if prod(b.shape(x)) <= _PIECE_ELEMENTS or not lone:
        return pool(call, x)
    axis, halves = axes[lone[0]], []
    for first, last in ((0, axis.window // 2), (axis.window // 2, axis.window)):
        pad = axis.pad[0] - first * axis.dilation, axis.pad[1]
        taps = replace(axis, window=last - first, pad=pad)
        halves.append(_by_halves(pool, b, *piece(b, call, x, lone[0], taps, 0, 1)))
    pairs = [Axis(a.name, a.output_size, 1) for a in call.axes]
    pairs[lone[0] - 1] = Axis(axis.name, 2, 2)
    return pool(replace(call, axes=tuple(pairs)), b.concat(halves, lone[0]))


def piece(
    b: Backend, call: Call, x: Array, dim: int, axis: Axis, first: int, last: int
) -> tuple[Call, Array]:
    """The call with just the windows `first` to `last - 1` of `axis` at `dim`, and its input."""
    start, stop, pad = axis.needs(first, last)
    if axis.repeats and any(pad):  # That may repeat any element, so all stay, and are cropped.
        begin, end = axis.start(first), axis.start(last - 1) + axis.extent
        start, stop, pad = 0, axis.size, (-begin, end - axis.size)
    every = call.every_axis
    mode = axis.pad_mode if any(pad) else "constant"
    every[dim] = replace(axis, size=stop - start, pad=pad, ceil=False, pad_mode=mode)
    batch, *axes, channels = every
    filters = call.filters if channels.size == call.channels else channels.size
    part = replace(
        call, batch=batch.size, channels=channels.size, filters=filters, axes=tuple(axes)
    )
    return part, b.slice(x, dim, start, stop - start)
