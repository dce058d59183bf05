"""Runs a lowering a part of the input at a time, for libraries that store each step's result."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from transom.geometry.arrangement import inverse_order
from transom.geometry.axis import Axis
from transom.spec.backend import Array, Backend
from transom.spec.call import Call

#: A block's steps should stay in a core's cache, yet be worth sharing among threads.
_BLOCK_ELEMENTS = 2**18
#: Beginning a new stretch of memory costs as much as reading so many elements.
_STRETCH = 64


def in_blocks(lowering: Callable[..., Array], b: Backend, call: Call, x: Array) -> Array:
    """For a call of known sizes whose examples are independent."""
    step = max(_BLOCK_ELEMENTS // max(prod(call.sizes) * call.channels, 1), 1)
    if step >= call.batch:
        return lowering(b, call, x)
    results = []
    for start in range(0, call.batch, step):
        count = min(step, call.batch - start)
        results.append(lowering(b, replace(call, batch=count), b.slice(x, 0, start, count)))
    return b.concat(results, 0)


def in_tiles(
    pool: Callable[[Call, Array], Array], b: Backend, call: Call, x: Array, dtype: str
) -> Array:
    """`pool(call, x)` tile by tile, into a result of `dtype`, where arrays can be written to.

    Zeros must not change a window's result, and that must be the pooling of its halves' results.
    """
    if prod(b.shape(x)) <= _BLOCK_ELEMENTS:
        return pool(call, x)
    order = call.result_order
    b.check_fits(call.result_shape, dtype, "The result")
    nothing = b.reshape(b.cast(b.arange(0), dtype), [0] * len(order))
    out = b.permute(
        b.pad(nothing, [(0, call.result_shape[i]) for i in order]), inverse_order(order)
    )
    _fill(pool, b, call, x, out)
    return out


def _fill(
    pool: Callable[[Call, Array], Array], b: Backend, call: Call, x: Array, out: Array
) -> None:
    """Halve the windows on one axis, until a tile is small or would be mostly halo."""
    axes = every_axis(call)
    gains, inner = {}, 1
    for dim in reversed(call.result_order):
        axis = axes[dim]
        span, halo = axis.output_size * axis.stride, max(axis.extent - axis.stride, 0)
        if axis.output_size > 1 and span > halo:
            gains[dim] = span / (halo + _STRETCH / inner)
        inner *= max(axis.size, 1)
    if inner <= _BLOCK_ELEMENTS or not gains:
        out[...] = _by_halves(pool, b, call, x)
        return
    dim = max(gains, key=gains.__getitem__)
    count = axes[dim].output_size
    for first, last in ((0, count // 2), (count // 2, count)):
        half = piece(b, call, x, dim, axes[dim], first, last)
        _fill(pool, b, *half, b.slice(out, dim, first, last - first))


def _by_halves(pool: Callable[[Call, Array], Array], b: Backend, call: Call, x: Array) -> Array:
    """Where an axis of a large tile has just one window, pool the two halves of its taps."""
    axes = every_axis(call)
    lone = [i for i in call.result_order if axes[i].output_size == 1 < axes[i].window]
    if prod(b.shape(x)) <= _BLOCK_ELEMENTS or not lone:
        return pool(call, x)
    axis, halves = axes[lone[0]], []
    for first, last in ((0, axis.window // 2), (axis.window // 2, axis.window)):
        pad = axis.pad[0] - first * axis.dilation, axis.pad[1]
        taps = replace(axis, window=last - first, pad=pad)
        halves.append(_by_halves(pool, b, *piece(b, call, x, lone[0], taps, 0, 1)))
    pairs = [Axis(a.name, a.output_size, 1) for a in call.axes]
    pairs[lone[0] - 1] = Axis(axis.name, 2, 2)
    return pool(replace(call, axes=tuple(pairs)), b.concat(halves, lone[0]))


def every_axis(call: Call) -> list[Axis]:
    return [Axis("N", call.batch, 1), *call.axes, Axis("C", call.channels, 1)]


def piece(
    b: Backend, call: Call, x: Array, dim: int, axis: Axis, first: int, last: int
) -> tuple[Call, Array]:
    """The call with just the windows `first` to `last - 1` of `axis` at `dim`, and its input."""
    start, stop, pad = axis.needs(first, last)
    every = every_axis(call)
    mode = axis.pad_mode if any(pad) else "constant"
    every[dim] = replace(axis, size=stop - start, pad=pad, ceil=False, pad_mode=mode)
    batch, *axes, channels = every
    part = replace(
        call, batch=batch.size, channels=channels.size, filters=channels.size, axes=tuple(axes)
    )
    return part, b.slice(x, dim, start, stop - start)
