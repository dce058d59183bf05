"""Medians and quantiles by sorting networks, with a window in each lane.

The few windows of `NETWORKS` are sorted in registers, two neighbours at a time (Adams, "Fast median
filters using separable sorting networks", 2021). Any other follows a table of exchanges in memory.
"""

import math
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from transom.kernels.cpu.compiler import instructions as put
from transom.kernels.cpu.compiler.intrinsics import WORD, length, reader, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import (
    VECTOR,
    convert,
    load,
    maximum,
    size_of,
    splat,
    store,
)
from transom.kernels.cpu.reduce.networks import two_medians
from transom.kernels.cpu.reduce.tables import NETWORKS, NetworkTable, Rule
from transom.kernels.cpu.reduce.vectors_code import (
    WIDTH,
    flipped,
    invert,
    larger,
    ordered,
    smaller,
    spread,
    where_missing,
)

_table, _rule = reader(NetworkTable), reader(Rule)


def _nan_where_any(builder: Any, result: Any, values: list[Any]) -> Any:
    pairs = zip(values[::2], [*values[1::2], values[-1]])
    found = reduce(builder.or_, [builder.fcmp_unordered("uno", *pair) for pair in pairs])
    return builder.select(found, ir.Constant(result.type, math.nan), result)


def _median_writer(height: int, width: int) -> Any:
    """Make `write(flip, to, source, taps, pitch)`, for two vectors of medians `pitch` apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (flip, to, source, taps, pitch), lane = args, signature.args[0].dtype

        def turned(value: Any) -> Any:
            integer = isinstance(lane, types.Integer)
            return invert(builder, value, flip, lane.bitwidth) if integer else value

        starts = [builder.add(source, put.load(builder, taps, WORD, 8 * j)) for j in range(width)]
        rows = [
            [turned(put.load(builder, put.row(builder, at, pitch, i), flip.type)) for at in starts]
            for i in range(height + 1)
        ]
        shared = [value for row in rows[1:-1] for value in row]
        for i, median in enumerate(two_medians(partial(ordered, builder), rows)):
            if isinstance(lane, types.Float):
                median = _nan_where_any(builder, median, shared + rows[-i])
            put.store(builder, put.row(builder, to, pitch, i), turned(median))

    @intrinsic
    def write(_: Any, flip: Any, to: Any, source: Any, taps: Any, pitch: Any) -> Any:
        return types.void(flip, *[types.int64] * 4), emit

    return write


_write_3x3, _write_5x5, _write_3x3x3 = [_median_writer(*window) for window in NETWORKS]


@compiled
def medians(zero: Any, table: int, rule: int, workspace: int) -> None:
    plan, flip = _table(table, 0), splat(load(zero, _rule(rule, 0).flip))
    width = length(plan.taps)
    for i in range(length(plan.rows)):
        at = workspace + word(plan.rows, i)
        end = at + plan.run
        while at < end:
            if width == 3:
                _write_3x3(flip, at + plan.target, at + plan.source, plan.taps, plan.pitch)
            elif width == 5:
                _write_5x5(flip, at + plan.target, at + plan.source, plan.taps, plan.pitch)
            else:
                _write_3x3x3(flip, at + plan.target, at + plan.source, plan.taps, plan.pitch)
            at += VECTOR


@inlined
def locate(q: float, count: float) -> tuple[int, float]:
    """`Statistic.rank`: the rank at or below a quantile, and how far it is on to the next."""
    place = q * (count - 1.0)
    rank = int(place + place * 2.0**-50)
    share = place - rank
    return rank, share if share > place * 2.0**-50 else 0.0


@inlined
def interpolate(low: float, high: float, share: float) -> float:
    """Not `low + share * (high - low)`, which overflows, and is NaN from an infinite `low`."""
    return low if low == high else low * (1.0 - share) + high * share


@inlined
def _exchange(like: Any, pairs: int, places: int) -> None:
    end = pairs + 8 * length(pairs)
    while pairs < end:
        low, high = places + word(pairs, 0), places + word(pairs, 1)
        a, b = load(like, low), load(like, high)
        store(low, smaller(a, b))
        store(high, larger(a, b))
        pairs += 16


@compiled
def selections(zero: Any, table: int, rule: int, workspace: int) -> None:
    """The element of one rank, in windows that lack none."""
    plan, flip = _table(table, 0), spread(load(zero, _rule(rule, 0).flip))
    places = workspace + plan.sorted
    for i in range(length(plan.rows)):
        first = workspace + word(plan.rows, i)
        for at in range(first, first + plan.run, WIDTH):
            highest = flip
            for j in range(length(plan.taps)):
                x = flipped(load(flip, at + plan.source + word(plan.taps, j)), flip)
                highest = maximum(highest, x)
                store(places + j * WIDTH, x)
            _exchange(flip, plan.pairs, places)
            # The largest is NaN if any is, and otherwise changes nothing here.
            found = smaller(load(flip, places + plan.rank * WIDTH), highest)
            store(at + plan.target, flipped(found, flip))


@inlined
def _sort(zero: Any, plan: Any, strict: Any, source: int, places: int) -> Any:
    """Sort a vector of windows, the missing last. Returns their counts, or NaN if they hold one."""
    none, one = spread(zero), spread(convert(zero, 1))
    count, highest, last = none, none, spread(convert(zero, math.inf))
    for i in range(length(plan.taps)):
        x = load(none, source + word(plan.taps, i))
        count = count + where_missing(x, strict, none, one)
        x = where_missing(x, strict, last, x)
        highest = maximum(highest, x)
        store(places + i * WIDTH, x)
    _exchange(none, plan.pairs, places)
    return count + smaller(none, highest)  # This adds 0, unless `highest` is NaN.


@compiled
def quantiles(zero: Any, table: int, address: int, workspace: int) -> None:
    plan, rule, counts = _table(table, 0), _rule(address, 0), stack()
    strict, least, q = spread(load(zero, rule.strict)), load(zero, rule.least), load(0.0, rule.q)
    places = workspace + plan.sorted
    for i in range(length(plan.rows)):
        at = workspace + word(plan.rows, i)
        end = at + plan.run
        while at < end:
            store(counts, _sort(zero, plan, strict, at + plan.source, places))
            lane = 0
            while lane < min(WIDTH, end - at):
                count, result = load(zero, counts + lane), convert(zero, math.nan)
                if count >= least:
                    rank, share = locate(q, count)
                    found = places + rank * WIDTH + lane
                    result = load(zero, found)
                    if share > 0:
                        high = load(zero, found + WIDTH)
                        result = convert(zero, interpolate(result, high, share))
                store(at + plan.target + lane, result)
                lane += size_of(zero)
            at += WIDTH
