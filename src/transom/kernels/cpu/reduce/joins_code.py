"""Reductions that join partial results: sums, extrema and variances.

A packed tile is one flat list, in which a step along any axis is an offset. So a pass works on
whole vectors from start to end, and what it leaves between the results is never used.

A reduction is three functions. `lift` makes an element a partial result, which is a tuple of
vectors; `join` makes one of two; and `finish` makes one a result. Nothing is ever taken back out of
a partial result, so an element reaches only the windows that hold it.
"""

import math
from typing import Any, NamedTuple

from transom.kernels.cpu.compiler.intrinsics import length, reader, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import convert, load, maximum, store, where_less
from transom.kernels.cpu.reduce.lanes_code import (
    WIDTH,
    flipped,
    larger,
    load_planes,
    root,
    spread,
    store_planes,
    where_missing,
)
from transom.kernels.cpu.reduce.tables import JoinTable, Pass, Rule

_table, _pass, _rule = reader(JoinTable), reader(Pass), reader(Rule)


class _Numbers(NamedTuple):
    """A `Rule`, with its numbers and a few others in every lane."""

    zero: Any
    one: Any
    lowest: Any
    nan: Any
    flip: Any
    strict: Any
    least: Any
    count: Any
    divides: int
    roots: int


@inlined
def _read(lift: Any, numbers: Any, address: int, plane: int, raw: bool) -> Any:
    partial = lift(numbers, load(numbers.zero, address))
    return partial if raw else load_planes(partial, address, plane)


@inlined
def _write(
    finish: Any, numbers: Any, address: int, plane: int, finishes: int, partial: Any
) -> None:
    if finishes:
        store(address, finish(numbers, partial))
    else:
        store_planes(address, plane, partial)


@inlined
def _combine(
    lift: Any, join: Any, finish: Any, numbers: Any, step: Any, plane: int, workspace: int
) -> None:
    sources, first = length(step.sources), word(step.sources, 0)
    at, end = workspace, workspace + step.size
    while at < end:
        total, i = _read(lift, numbers, at + first, plane, step.raw > 0), 1
        while i < sources:
            partial = _read(lift, numbers, at + word(step.sources, i), plane, i < step.raw)
            total, i = join(numbers, total, partial), i + 1
        _write(finish, numbers, at + step.target, plane, step.finishes, total)
        at += WIDTH


@inlined
def _slide(
    lift: Any, join: Any, finish: Any, numbers: Any, step: Any, plane: int, workspace: int,
    suffixes: int,
) -> None:  # fmt: skip
    """Van Herk's method, on blocks of `taps` rows of `pitch` bytes.

    A window that starts in a block is a suffix of that block and a prefix of the next.
    """
    source, target = workspace + word(step.sources, 0), workspace + step.target
    pitch, block, raw, start, column = step.pitch, step.taps * step.pitch, step.raw > 0, 0, 0
    while start + column < step.size:
        first = start + min(column, pitch - WIDTH)  # The last column overlaps the one before.
        at, kept, end = first + block - pitch, suffixes, min(first + block, step.size)
        total = _read(lift, numbers, source + at, plane, raw)
        while at > first:
            if at < end:
                store_planes(kept, WIDTH, total)
                kept += len(total) * WIDTH
            at -= pitch
            total = join(numbers, total, _read(lift, numbers, source + at, plane, raw))
        prefix = total
        while True:
            _write(finish, numbers, target + at, plane, step.finishes, total)
            if at + pitch >= end:
                break
            partial = _read(lift, numbers, source + at + block, plane, raw)
            prefix = partial if at == first else join(numbers, prefix, partial)
            at, kept = at + pitch, kept - len(total) * WIDTH
            total = join(numbers, load_planes(total, kept, WIDTH), prefix)
        column += WIDTH
        if column >= pitch:
            start, column = start + block, 0


@inlined
def _read_numbers(zero: Any, address: int) -> Any:
    rule = _rule(address, 0)
    return _Numbers(
        spread(zero), spread(convert(zero, 1)), spread(convert(zero, -math.inf)),
        spread(convert(zero, math.nan)), spread(load(zero, rule.flip)),
        spread(load(zero, rule.strict)), spread(load(zero, rule.least)),
        spread(load(zero, rule.count)), rule.divides, rule.roots,
    )  # fmt: skip


@inlined
def _run_passes(
    lift: Any, join: Any, finish: Any, zero: Any, table: int, rule: int, workspace: int
) -> None:
    (passes, plane, suffixes), numbers = _table(table, 0), _read_numbers(zero, rule)
    for i in range(length(passes)):
        step = _pass(passes, i)
        if step.taps:
            _slide(lift, join, finish, numbers, step, plane, workspace, workspace + suffixes)
        else:
            _combine(lift, join, finish, numbers, step, plane, workspace)


def _unit(lift: Any, join: Any, finish: Any) -> Any:
    lift, join, finish = inlined(lift), inlined(join), inlined(finish)

    def unit(zero: Any, table: int, rule: int, workspace: int) -> None:
        _run_passes(lift, join, finish, zero, table, rule, workspace)

    return compiled(unit)


@inlined
def _presence(numbers: Any, x: Any) -> Any:
    return where_missing(x, numbers.strict, numbers.zero, numbers.one)


@inlined
def _if_enough(numbers: Any, count: Any, result: Any) -> Any:
    return where_less(count, numbers.least, numbers.nan, result)


totals = _unit(
    lambda n, x: (x,),
    lambda n, a, b: (a[0] + b[0],),
    lambda n, a: a[0] / n.count if n.divides else a[0],
)
extrema = _unit(
    lambda n, x: (flipped(x, n.flip),),
    lambda n, a, b: (maximum(a[0], b[0]),),
    lambda n, a: flipped(a[0], n.flip),
)
# Where elements may be missing, a partial result starts with the count of those that are not.
counted_totals = _unit(
    lambda n, x: (_presence(n, x), where_missing(x, n.strict, n.zero, x)),
    lambda n, a, b: (a[0] + b[0], a[1] + b[1]),
    lambda n, a: _if_enough(n, a[0], a[1] / a[0] if n.divides else a[1]),
)
counted_extrema = _unit(
    lambda n, x: (_presence(n, x), where_missing(x, n.strict, n.lowest, flipped(x, n.flip))),
    lambda n, a, b: (a[0] + b[0], maximum(a[1], b[1])),
    lambda n, a: _if_enough(n, a[0], flipped(a[1], n.flip)),
)


def _lift_moments(numbers: Any, x: Any) -> Any:
    """The count, the mean and the squared deviations, which are NaN for an infinite element."""
    mean = where_missing(x, numbers.strict, numbers.zero, x)
    return _presence(numbers, x), mean, mean - mean


def _join_moments(numbers: Any, a: Any, b: Any) -> Any:
    """Chan's update. Sums of squares would cancel where the mean is far from 0."""
    count, gap = a[0] + b[0], b[1] - a[1]
    shift = gap * (b[0] / larger(count, numbers.one))
    return count, a[1] + shift, a[2] + b[2] + shift * a[0] * gap


def _finish_moments(numbers: Any, a: Any) -> Any:
    variance = a[2] / (a[0] - numbers.count)
    return _if_enough(numbers, a[0], root(variance) if numbers.roots else variance)


variances = _unit(_lift_moments, _join_moments, _finish_moments)
