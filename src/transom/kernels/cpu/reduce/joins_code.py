"""The passes that join partial results on a packed tile, for any of `reductions_code.py`.

A packed tile is one flat list, in which a step along any axis is an offset. So a pass works on
whole vectors from start to end, and what it leaves between the results is never used.
"""

import math
from typing import Any, NamedTuple

from transom.kernels.cpu.compiler.intrinsics import length, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import convert, load, size_of, store
from transom.kernels.cpu.reduce.sharing_code import straddler
from transom.kernels.cpu.reduce.tables import JoinTable, Pass, Rule
from transom.kernels.cpu.reduce.vectors_code import WIDTH, load_planes, spread, store_planes
from transom.kernels.cpu.tiles.nests_code import copy_nest

_table, _pass, _rule = reader(JoinTable), reader(Pass), reader(Rule)


class Numbers(NamedTuple):
    """A `Rule`, with its numbers and a few others in every lane."""

    zero: Any
    one: Any
    lowest: Any
    nan: Any
    ignored: Any
    flip: Any
    strict: Any
    least: Any
    count: Any
    divides: int
    roots: int


class _Column(NamedTuple):
    """A vector's width of a block of rows, with the addresses of the first one."""

    numbers: Numbers
    step: Pass
    plane: int
    source: int
    target: int
    suffixes: int


@inlined
def _read_numbers(zero: Any, address: int) -> Numbers:
    rule = _rule(address, 0)
    return Numbers(
        spread(zero), spread(convert(zero, 1)), spread(convert(zero, -math.inf)),
        spread(convert(zero, math.nan)), spread(load(zero, rule.fills + 8)),
        spread(load(zero, rule.flip)), spread(load(zero, rule.strict)),
        spread(load(zero, rule.least)), spread(load(zero, rule.count)), rule.divides, rule.roots,
    )  # fmt: skip


@inlined
def _bounds(column: _Column, row: int) -> tuple[int, int]:
    return row, row + column.step.taps


@inlined
def _keep(column: _Column, row: int, total: Any) -> None:
    store_planes(column.suffixes + row * len(total) * WIDTH, WIDTH, total)


@inlined
def _transpose(step: Pass, workspace: int, itemsize: int) -> None:
    nest, depth = stack(), length(step.loops)
    for i in range(3 * depth):
        set_word(nest, i, word(step.loops, i))
    copy_nest(0, nest, depth, workspace + step.target, workspace + word(step.sources, 0), itemsize)


def unit(lift: Any, join: Any, finish: Any) -> Any:
    """Make the unit that runs the passes of a `JoinTable` for one reduction."""
    lift, join, finish = inlined(lift), inlined(join), inlined(finish)

    @inlined
    def read(numbers: Numbers, address: int, plane: int, raw: bool) -> Any:
        partial = lift(numbers, load(numbers.zero, address))
        return partial if raw else load_planes(partial, address, plane)

    @inlined
    def write(numbers: Numbers, address: int, plane: int, finishes: int, partial: Any) -> None:
        if finishes:
            store(address, finish(numbers, partial))
        else:
            store_planes(address, plane, partial)

    @inlined
    def combine(numbers: Numbers, step: Pass, plane: int, workspace: int) -> None:
        sources, first = length(step.sources), word(step.sources, 0)
        at, end = workspace, workspace + step.size
        while at < end:
            total, i = read(numbers, at + first, plane, step.raw > 0), 1
            while i < sources:
                partial = read(numbers, at + word(step.sources, i), plane, i < step.raw)
                total, i = join(numbers, total, partial), i + 1
            write(numbers, at + step.target, plane, step.finishes, total)
            at += WIDTH

    @inlined
    def take(column: _Column, total: Any, row: int) -> Any:
        numbers, step, plane, source, _, _ = column
        return join(numbers, total, read(numbers, source + row * step.pitch, plane, step.raw > 0))

    @inlined
    def deliver(column: _Column, row: int, prefix: Any) -> None:
        numbers, step, plane, _, target, suffixes = column
        suffix = load_planes(prefix, suffixes + row * len(prefix) * WIDTH, WIDTH)
        total = join(numbers, suffix, prefix)
        write(numbers, target + row * step.pitch, plane, step.finishes, total)

    straddle = straddler(_bounds, take, _keep, deliver)

    @inlined
    def slide(numbers: Numbers, step: Pass, plane: int, workspace: int, suffixes: int) -> None:
        """The windows that start in a block of `taps` rows all straddle its end."""
        source, target = workspace + word(step.sources, 0), workspace + step.target
        empty, pitch, block, at = lift(numbers, numbers.ignored), step.pitch, 0, 0
        while block + at < step.size:
            first = block + min(at, pitch - WIDTH)  # The last column overlaps the one before.
            rows = step.taps
            if first + rows * pitch > step.size:
                rows = (step.size - first + pitch - 1) // pitch
            column = _Column(numbers, step, plane, source + first, target + first, suffixes)
            common = empty
            if length(step.sources) > 1:
                common = load_planes(empty, workspace + word(step.sources, 1) + first, plane)
            straddle(column, common, empty, 0, rows, 1, step.taps, 1)
            at += WIDTH
            if at >= pitch:
                block, at = block + step.taps * pitch, 0

    @compiled
    def run_passes(zero: Any, table: int, rule: int, workspace: int) -> None:
        (passes, plane, suffixes), numbers = _table(table, 0), _read_numbers(zero, rule)
        for i in range(length(passes)):
            step = _pass(passes, i)
            if step.loops:
                _transpose(step, workspace, size_of(zero))
            elif step.taps:
                slide(numbers, step, plane, workspace, workspace + suffixes)
            else:
                combine(numbers, step, plane, workspace)

    return run_passes
