"""Sums, means, minima and maxima: a pooling of the elements that take part."""

from dataclasses import replace
from functools import partial

from transom.lowering.padding import pad_image
from transom.lowering.pooling import lowest
from transom.lowering.reduce import presence
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call, Operation
from transom.spec.dtypes import integer_range, is_integer, ordered_dtype
from transom.spec.operations import AVG_POOL, MAX_POOL, SUM_POOL
from transom.spec.plan_reduce import statistic_of
from transom.spec.reductions import MEAN, MIN


def sums(run: Runner, b: Backend, call: Call, x: Array) -> Array:
    own = statistic_of(call)
    exact = is_integer(b.dtype(x)) and own.reduction is not MEAN
    x = b.cast(x, b.widest_int) if exact else presence.floating(b, call, x)
    if own.reduction is MEAN and own.footprint is None and not own.skip_nan:
        y = run(b, _as_pool(AVG_POOL, call), x)
        return presence.finish(b, call, y, counts_if_short(run, b, call, x))
    # Select, and do not multiply, so that a skipped NaN gets a gradient of 0.
    y = window_sums(run, b, call, b.where(x == x, x, 0) if own.skip_nan else x)
    if own.reduction is not MEAN:
        return presence.finish(b, call, y, counts_if_short(run, b, call, x))
    count = counts(run, b, call, x)
    if isinstance(count, int):
        return presence.finish(b, call, y / float(count), count)
    return presence.finish(b, call, y / b.cast(b.where(count > 0, count, 1), b.dtype(y)), count)


def extrema(run: Runner, b: Backend, call: Call, x: Array) -> Array:
    own = statistic_of(call)
    x = comparable(b, call, x)
    values = _reversed(b, x) if own.reduction is MIN else x
    if own.skip_nan:
        values = b.where(x == x, values, lowest(b.dtype(x)))
    y = _pool(MAX_POOL, run, b, call, values)
    y = _reversed(b, y) if own.reduction is MIN else y
    return presence.finish(b, call, y, counts_if_short(run, b, call, x))


def comparable(b: Backend, call: Call, x: Array) -> Array:
    """`x` in a dtype that the library can put in order."""
    dtype = ordered_dtype(b.dtype(x))
    return b.cast(x, b.tuning.working_dtype(b.context, _as_pool(MAX_POOL, call), dtype))


def window_sums(run: Runner, b: Backend, call: Call, x: Array) -> Array:
    return _pool(SUM_POOL, run, b, call, x)


def counts(run: Runner, b: Backend, call: Call, x: Array) -> Array | int:
    return presence.counts(b, call, x, partial(window_sums, run, b))


def counts_if_short(run: Runner, b: Backend, call: Call, x: Array) -> Array | int | None:
    return counts(run, b, call, x) if presence.may_fall_short(call) else None


def _reversed(b: Backend, x: Array) -> Array:
    """`x` with its order reversed. Negating the lowest integer would overflow."""
    return sum(integer_range(b.dtype(x))) - x if is_integer(b.dtype(x)) else -x


def _as_pool(op: Operation, call: Call) -> Call:
    axes = tuple([replace(axis, pad_mode="constant") for axis in call.axes])
    return replace(call, op=op, axes=axes, statistic=None, result_dtype=None)


def _pool(op: Operation, run: Runner, b: Backend, call: Call, x: Array) -> Array:
    if statistic_of(call).footprint is None:
        return run(b, _as_pool(op, call), x)
    if op is SUM_POOL:
        (y,) = presence.combined(b, call, (pad_image(b, call, x),), lambda p, q: (p[0] + q[0],))
    else:
        x = pad_image(b, call, x, lowest(b.dtype(x)))
        (y,) = presence.combined(b, call, (x,), lambda p, q: (b.maximum(p[0], q[0]),))
    return b.concat([y], 0)  # A single tap would be a view of the input.
