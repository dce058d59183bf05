"""Pooling, one axis at a time; maxima from the last, so that ties go in row-major order."""

from collections.abc import Callable
from dataclasses import replace
from math import gcd
from typing import Any

import numpy as np

from transom.geometry.axis import Axis
from transom.geometry.sizes import known, product
from transom.lowering.axes import along, is_padded, resplit, tap
from transom.lowering.padding import pad_constant
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.operations import MAX_POOL, SUM_POOL

#: Up to this many taps are combined one by one; wider windows are built by doubling.
_MOST_TAPS = 6
#: A float32 mean of one sign is within 1e-5 if so many of its terms are added one by one.
_MOST_TERMS = 160
#: Longer sums go in blocks of so many, which leaves room for several axes and levels of them.
BLOCK = 32


def drifts(terms: int, dtype: str) -> str | None:
    """Why a library's own pooling, which adds so many terms one by one, may not serve."""
    long = terms > _MOST_TERMS and dtype != "float64"
    return "its sums lose digits over so many taps" if long else None


def sum_pool(b: Backend, call: Call, x: Array) -> Array:
    for dim, axis in enumerate(call.axes, 1):
        x, axis = _sum_shared_blocks(b, pad_constant(b, x, {dim: axis}), dim, axis)
        (x,) = reduce_windows(b, (x,), dim, axis, lambda p, q: (p[0] + q[0],))
    return _own(b, call, x)


def _sum_shared_blocks(b: Backend, x: Array, dim: int, axis: Axis) -> tuple[Array, Axis]:
    """Where all windows are made of the same long blocks, sum those, and give the axis of sums."""
    alone = known(axis.size) and axis.output_size == 1
    block = axis.window if alone else gcd(axis.window, axis.stride)
    if axis.dilation > 1 or block <= 2 * _MOST_TAPS or not known(axis.size):
        return x, axis
    count = axis.reach // block
    blocks = resplit(b, b.slice(x, dim, 0, axis.reach), dim, 1, [count, block])
    coarse = Axis(axis.name, count, axis.window // block, max(axis.stride // block, 1))
    return b.sum_in_blocks(blocks, dim + 1, BLOCK), coarse


def avg_pool(b: Backend, call: Call, x: Array) -> Array:
    return divide_by_count(b, call, sum_pool(b, call, x))


def avg_pool_from_sums(run: Runner, b: Backend, call: Call, x: Array) -> Array:
    return divide_by_count(b, call, run(b, replace(call, op=SUM_POOL), x))


def divide_by_count(b: Backend, call: Call, sums: Array) -> Array:
    """Turn window sums into means."""
    counts: Any = 1
    for dim, axis in enumerate(call.axes, 1):
        if not axis.overhang and (call.count_padding or not is_padded(axis)):
            counts = counts * float(axis.window)
        else:
            count = axis.taps_inside(b.arange(axis.output_size), call.count_padding)
            count = b.cast(b.where(count > 0, count, 1), b.dtype(sums))
            counts = along(b, count, dim, call.rank + 2) * counts
    if call.rank > 4 and not isinstance(counts, float):
        # Not every library can broadcast along many axes that are not neighbours.
        counts = b.broadcast(counts, [1, *call.positions, 1])
    return sums / counts


def max_pool(b: Backend, call: Call, x: Array) -> Array | tuple[Array, Array]:
    def larger(p: tuple[Array, ...], q: tuple[Array, ...]) -> tuple[Array, ...]:
        if len(p) == 1:
            return (b.maximum(p[0], q[0]),)
        # An index of -1 marks padding, which must lose even a tie at the lowest value.
        later = (q[0] > p[0]) | (q[0] != q[0]) | (p[1] < 0)
        index = b.where(later, q[1], p[1]) if call.return_indices else b.maximum(p[1], q[1])
        return b.where(later, q[0], p[0]), index

    low = lowest(b.dtype(x))
    index = flat_indices(b, call) if call.return_indices else None
    for dim, axis in reversed(list(enumerate(call.axes, 1))):
        items = [pad_constant(b, x, {dim: axis}, low)]
        if not call.return_indices:
            marked = b.differentiable and is_padded(axis)
            index = along(b, b.arange(axis.size), dim, call.rank + 2) if marked else None
        if index is not None:
            items.append(pad_constant(b, index, {dim: axis}, -1))
        if index is None and not b.differentiable:
            x = _overlapping_maxima(b, items[0], dim, axis)
            continue
        x, *rest = reduce_windows(b, tuple(items), dim, axis, larger)
        index = rest[0] if rest else None
    x = _own(b, call, x)
    if not call.return_indices:
        return x
    return x, b.concat([b.broadcast(index, call.result_shape)], 0)


def _overlapping_maxima(b: Backend, x: Array, dim: int, axis: Axis) -> Array:
    """Maxima along a padded axis by doubling. Unlike those of a sum, the runs may overlap."""
    run, length = 1, axis.reach
    while axis.window > run * min(max(axis.stride, 2), _MOST_TAPS):
        shift = run * axis.dilation
        length, run = length - shift, run * 2
        x = b.maximum(b.slice(x, dim, 0, length), b.slice(x, dim, shift, length))
    largest = tap(b, x, dim, axis, axis.window - run)
    for first in range(0, axis.window - run, run):
        largest = b.maximum(tap(b, x, dim, axis, first), largest)
    return largest


def max_pool_by_axes(run: Runner, b: Backend, call: Call, x: Array) -> tuple[Array, Array]:
    """Maxima and their indices, from a call to `run` for each axis, the last one first."""
    index, step = None, 1
    for dim, axis in reversed(list(enumerate(call.axes, 1))):
        shape = b.shape(x)
        before, after = product(shape[:dim]), product(shape[dim + 1 :])
        lines = Call(MAX_POOL, before, after, after, (axis,), return_indices=True)
        pooled = run(b, lines, b.reshape(x, [before, axis.size, after]))
        x, found = [
            b.reshape(y, [*shape[:dim], axis.output_size, *shape[dim + 1 :]]) for y in pooled
        ]
        if index is not None:
            inner = b.take_along(index, b.where(found < 0, 0 * found, found), dim)
            found = b.where((found >= 0) & (inner >= 0), found * step + inner, -1)
        index, step = found, step * axis.size
    return x, index


def max_unpool(b: Backend, call: Call, x: Array, indices: Array) -> Array:
    rows = [call.batch * call.channels, product(call.positions)]
    first = [0, call.rank + 1, *range(1, call.rank + 1)]
    x, indices = [b.reshape(b.permute(array, first), rows) for array in (x, indices)]
    planes = b.scatter(x, indices, product(call.sizes))
    planes = b.reshape(planes, [call.batch, call.channels, *call.sizes])
    return b.permute(planes, [0, *range(2, call.rank + 2), 1])


def scatter_add(b: Backend, call: Call, x: Array, indices: Array) -> Array:
    size, shape = product(call.sizes), [call.batch, product(call.positions), call.channels]
    x, indices = [b.reshape(array, shape) for array in (x, indices)]
    inside = (indices >= 0) & (indices < size)
    starts = along(b, b.arange(call.batch) * size, 0, 3)
    keys = (starts + b.where(inside, indices, 0)) * call.channels + b.arange(call.channels)
    rows, count = b.reshape(b.where(inside, x, 0), [product(shape), 1]), product(call.result_shape)
    return b.reshape(
        b.segment_sum(rows, b.reshape(keys, [product(shape)]), count), call.result_shape
    )


def flat_indices(b: Backend, call: Call) -> Array:
    """The row-major index of each spatial position, as (1, *sizes, 1)."""
    return resplit(b, b.arange(product(call.sizes)), 0, 1, [1, *call.sizes, 1])


def lowest(dtype: str) -> float:
    """The value that loses every comparison."""
    return np.iinfo(dtype).min if "int" in dtype else -np.inf


def _own(b: Backend, call: Call, x: Array) -> Array:
    """A window of one element combines nothing, and its result must still be a copy."""
    return b.concat([x], 0) if all(size == 1 for size in call.window) else x


def reduce_windows(
    b: Backend,
    items: tuple[Array, ...],
    dim: int,
    axis: Axis,
    combine: Callable[[tuple[Array, ...], tuple[Array, ...]], tuple[Array, ...]],
) -> tuple[Array, ...]:
    """Combine each window's taps in order, along `dim` of some padded arrays.

    A wide window is made of runs whose lengths are the powers of two in it, so the steps grow
    with its logarithm.
    """
    parts = []
    done, run, length = 0, 1, axis.reach
    while done < axis.window:
        runs = (axis.window - done) // run
        for _ in range(runs if runs <= _MOST_TAPS else runs % 2):
            parts.append(tuple([tap(b, item, dim, axis, done) for item in items]))
            done += run
        if done < axis.window:
            shift = run * axis.dilation
            length, run = length - shift, run * 2
            early, late = [[b.slice(x, dim, at, length) for x in items] for at in (0, shift)]
            items = combine(tuple(early), tuple(late))
    total = parts[0]
    for part in parts[1:]:
        total = combine(total, part)
    return total
