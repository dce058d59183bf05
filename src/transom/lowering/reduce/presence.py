"""Which elements take part in a window's result, and the NaN of a window that has too few."""

from collections.abc import Callable
from dataclasses import replace
from math import nan
from typing import TypeAlias

from transom.geometry.axis import Axis
from transom.geometry.footprint import fewest_taps
from transom.geometry.sizes import known
from transom.lowering.axes import along, tap_at
from transom.lowering.conversion import convert
from transom.lowering.padding import pad_image
from transom.lowering.pooling import reduce_windows
from transom.spec.backend import Array, Backend
from transom.spec.call import Call
from transom.spec.dtypes import HALF, WHOLE_32, is_integer, mean_dtype
from transom.spec.plan_reduce import statistic_of, tap_count

#: Some arrays that together describe a set of elements at each position.
Items: TypeAlias = tuple[Array, ...]
Combine: TypeAlias = Callable[[Items, Items], Items]


def floating(b: Backend, call: Call, x: Array) -> Array:
    """`x` in the dtype in which to take a mean of it."""
    dtype = mean_dtype(b, "x", b.dtype(x))
    if dtype in (*HALF, "float32"):
        dtype = "float64" if call.result_dtype == "float64" else "float32"
    return b.cast(x, dtype)


def with_counted_padding(b: Backend, call: Call, x: Array) -> tuple[Call, Array]:
    """Give `x` the padding that counts like any element, and leave the call what is ignored."""
    ignored = [axis.pad_mode == "ignore" for axis in call.axes]
    counted = [replace(a, pad=(0, 0)) if no else a for a, no in zip(call.axes, ignored)]
    x = pad_image(b, replace(call, axes=tuple(counted)), x, statistic_of(call).pad_value)
    axes = [a if no else full for a, full, no in zip(call.axes, call.prepadded().axes, ignored)]
    return replace(call, axes=tuple(axes)), x


def presence(b: Backend, call: Call, x: Array) -> Array | None:
    """Whether each element of the padded `x` takes part, or `None` if all do.

    Here and below, the call has no padding but what is ignored.
    """
    if statistic_of(call).skip_nan:
        return pad_image(b, call, b.cast(x == x, "int32")) > 0
    if all(axis.pad_mode != "ignore" for axis in call.axes):
        return None
    return pad_image(b, call, b.broadcast(b.arange(1) + 1, [1, *call.sizes, 1])) > 0


def counts(b: Backend, call: Call, x: Array, sums: Callable[[Call, Array], Array]) -> Array | int:
    """The elements that take part in each window. `sums(call, x)` adds up the windows of `x`."""
    own, taps = statistic_of(call), tap_count(call)
    # Libraries have pools for floats, so those count where they are exact.
    dtype = "float32" if taps <= WHOLE_32 else b.widest_int
    if own.skip_nan:
        return sums(call, b.cast(x == x, dtype))
    if all(axis.pad_mode != "ignore" for axis in call.axes):
        return taps
    if own.footprint is not None:
        ones = b.broadcast(b.cast(b.arange(1) + 1, dtype), [1, *call.sizes, 1])
        return sums(replace(call, batch=1, channels=1, filters=1), ones)
    found: Array = 1
    for dim, axis in enumerate(call.axes, 1):
        inside = b.cast(axis.taps_inside(b.arange(axis.output_size)), dtype)
        found = b.broadcast(along(b, inside, dim, call.rank + 2), [1, *call.positions, 1]) * found
    return found


def may_fall_short(call: Call) -> bool:
    """Whether some window may have fewer elements than `min_count`."""
    own = statistic_of(call)
    if own.min_count == 0:
        return False
    uncertain = own.skip_nan or not known(*call.sizes)
    return uncertain or fewest_taps(call.axes, own.footprint) < own.min_count


def finish(b: Backend, call: Call, y: Array, count: Array | int | None) -> Array:
    """Give `y` the result's dtype, and a NaN where `count` is too small."""
    dtype, least = call.result_dtype or b.dtype(y), statistic_of(call).min_count
    if count is None or not may_fall_short(call) or (isinstance(count, int) and count >= least):
        return convert(b, y, dtype)
    never = isinstance(count, int) or least > tap_count(call)
    enough = b.arange(1) > 0 if never else count >= least
    if is_integer(b.dtype(y)):
        return b.where(enough, convert(b, y, dtype), 0 if is_integer(dtype) else nan)
    return convert(b, b.where(enough, y, nan), dtype)


def combined(b: Backend, call: Call, items: Items, combine: Combine) -> Items:
    """Combine the taps of each window of some padded arrays, in row-major order."""
    footprint, axes = statistic_of(call).footprint, call.prepadded().axes
    if footprint is None:
        for dim, axis in reversed(list(enumerate(axes, 1))):
            items = reduce_windows(b, items, dim, axis, combine)
        return items
    # Runs of one length share their work, which is done at every position of the last axis.
    runs, last = footprint.runs(), axes[-1]
    by_length = {
        length: reduce_windows(
            b, items, call.rank, Axis(last.name, last.size, length, 1, last.dilation), combine
        )
        for length in sorted({length for _, length in runs})
    }

    def total(first: int, stop: int) -> Items:
        if stop - first > 1:  # By halves, so that a long sum does not drift.
            middle = (first + stop) // 2
            return combine(total(first, middle), total(middle, stop))
        start, length = runs[first]
        return tuple([tap_at(b, item, axes, start) for item in by_length[length]])

    return total(0, len(runs))
