"""Reductions that need all of a window's elements side by side: quantiles, and a caller's own."""

from collections.abc import Callable
from itertools import product as cartesian
from math import inf, nan, prod
from typing import Any

import numpy as np

from transom.geometry.arguments import show
from transom.geometry.footprint import fewest_taps
from transom.geometry.sizes import known, product
from transom.lowering.axes import along, resplit, stack, tap_at
from transom.lowering.conversion import convert
from transom.lowering.padding import pad_image
from transom.lowering.patches import windows
from transom.lowering.reduce import pools, presence
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.dtypes import converted, integer_range, is_integer
from transom.spec.plan_reduce import statistic_of, tap_count

#: Up to this many taps of a footprint are sliced out; more are picked from the whole box.
_MOST_SLICES = 32


def quantiles(run: Runner, b: Backend, call: Call, x: Array) -> Array:
    own, taps, x = statistic_of(call), tap_count(call), pools.comparable(b, call, x)
    count, exact = pools.counts(run, b, call, x), is_integer(b.dtype(x))
    # Whatever takes no part sorts last. Libraries disagree on where a NaN goes.
    last = integer_range(b.dtype(x))[1] if exact else inf
    values = pad_image(b, call, x if exact else b.where(x == x, x, last), last)
    ordered = b.sort(_rows(b, call, values))
    if isinstance(count, int):
        index, fraction = own.rank(count)
        low, high = [b.slice(ordered, 1, i, 1) for i in (index, min(index + 1, taps - 1))]
        weight = b.from_numpy(np.array([fraction]))
    else:
        indices, fractions = zip(*[own.rank(n) for n in range(taps + 1)])
        each = _flat(b, call, b.cast(count, b.widest_int))
        first = b.take(b.cast(b.from_numpy(np.array(indices)), b.widest_int), each, 0)
        second = b.where(first + 1 < each, first + 1, first)
        low, high = [b.take_along(ordered, along(b, i, 0, 2), 1) for i in (first, second)]
        weight = along(b, b.take(b.from_numpy(np.array(fractions)), each, 0), 0, 2)
    y = _between(b, presence.floating(b, call, low), presence.floating(b, call, high), weight)
    if exact and is_integer(dtype := call.result_dtype or ""):
        # An element that no float holds must not pass through one.
        y = b.where((weight > 0) & (low != high), convert(b, y, dtype), convert(b, low, dtype))
    y = b.reshape(y, call.result_shape)
    if not (exact or own.skip_nan):
        y = b.where(pools.window_sums(run, b, call, b.cast(x != x, "float32")) < 0.5, y, nan)
    return presence.finish(b, call, y, count)


def _between(b: Backend, low: Array, high: Array, weight: Array) -> Array:
    """As NumPy interpolates, but an infinity stays one, and a weight of 0 gives just `low`."""
    weight = b.cast(weight, b.dtype(low))
    high = b.where(weight > 0, high, low)
    gap = high - low
    near = b.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    far = b.where(weight > 0, low * (1 - weight) + high * weight, low)
    return b.where(abs(gap) < inf, near, far)


def with_function(
    function: Callable[[Array, int], Array], run: Runner, b: Backend, call: Call, x: Array
) -> Array:
    """`function` sees only the elements that take part, so each call has windows of one length."""
    own, taps = statistic_of(call), tap_count(call)
    present, rows = presence.presence(b, call, x), _rows(b, call, pad_image(b, call, x))

    def reduced(rows: Array, length: int) -> Array:
        return _checked(b, call, function(b.slice(rows, 1, 0, length), 1), b.shape(rows)[0], length)

    y = presence.finish(b, call, b.cast(b.arange(1), call.result_dtype or ""), 0)
    if present is None:
        y = reduced(rows, taps) if taps >= own.min_count else _spread(b, y, rows)
        return b.reshape(y, call.result_shape)
    absent = 1 - b.cast(_rows(b, call, b.broadcast(present, _padded_shape(call))), b.widest_int)
    keys = b.sort(absent * taps + along(b, b.arange(taps), 1, 2))
    rows = b.take_along(b.where(absent < 1, rows, 0), b.where(keys < taps, keys, keys - taps), 1)
    count = taps - b.sum(absent, 1)
    if b.eager and b.bounds(count) is not None:
        y = _by_length(b, reduced, rows, b.to_numpy(count), own.min_count, y)
    else:  # A graph cannot group the windows, so it reduces all of them at each possible length.
        y = _spread(b, y, rows)
        for length in _possible_counts(call):
            y = b.where(count == length, reduced(rows, length), y)
    return b.reshape(y, call.result_shape)


def _by_length(
    b: Backend, reduced: Callable[[Array, int], Array], rows: Array, count: np.ndarray, least: int,
    missing: Array,
) -> Array:  # fmt: skip
    order = np.argsort(count, kind="stable")
    lengths, starts = np.unique(count[order], return_index=True)
    parts = []
    for length, members in zip(lengths.tolist(), np.split(order, starts[1:])):
        group = b.take(rows, b.from_numpy(members), 0)
        parts.append(reduced(group, length) if length >= least else _spread(b, missing, group))
    return b.take(b.concat(parts, 0), b.from_numpy(np.argsort(order)), 0)


def _possible_counts(call: Call) -> list[int]:
    own = statistic_of(call)
    if own.skip_nan or not known(*call.sizes):
        return list(range(own.min_count, tap_count(call) + 1))
    if own.footprint is not None:
        fewest = fewest_taps(call.axes, own.footprint)
        return list(range(max(fewest, own.min_count), tap_count(call) + 1))
    inside = [sorted({a.taps_inside(i) for i in range(a.output_size)}) for a in call.axes]
    return sorted({prod(each) for each in cartesian(*inside) if prod(each) >= own.min_count})


def _checked(b: Backend, call: Call, y: Any, count: Any, length: int) -> Array:
    shape = b.shape(y)
    if len(shape) != 1 or (known(shape[0], count) and shape[0] != count):
        raise ValueError(
            f"reduction returned shape {show(shape)} for windows of shape {show((count, length))} "
            f"and axis=1. It must reduce that axis alone, and so return shape {show((count,))}."
        )
    return convert(b, y, converted(b, b.dtype(y), call.result_dtype))


def _spread(b: Backend, value: Array, rows: Array) -> Array:
    return b.concat([b.broadcast(value, b.shape(rows)[:1])], 0)


def _padded_shape(call: Call) -> list[Any]:
    return [call.batch, *call.prepadded().sizes, call.channels]


def _flat(b: Backend, call: Call, y: Array) -> Array:
    return b.reshape(b.broadcast(y, call.result_shape), [product(call.result_shape)])


def _rows(b: Backend, call: Call, x: Array) -> Array:
    """A row of taps for each element of the result, from a padded image."""
    footprint, axes, rank = statistic_of(call).footprint, call.prepadded().axes, call.rank
    count = product(call.result_shape)
    if footprint is not None and footprint.count <= _MOST_SLICES:
        x = stack(b, [tap_at(b, x, axes, tap) for tap in footprint.taps()], rank + 2)
        return b.reshape(x, [count, footprint.count])
    for dim, axis in reversed(list(enumerate(axes, 1))):
        x = windows(b, x, dim, axis)
    x = b.permute(x, [0, *range(1, 2 * rank + 2, 2), *range(2, 2 * rank + 1, 2)])
    x = resplit(b, x, 0, 2 * rank + 2, [count, prod(call.window)])
    if footprint is None:
        return x
    picked = [i for i, counts in enumerate(footprint.mask) if counts]
    return b.take(x, b.from_numpy(np.array(picked)), 1)
