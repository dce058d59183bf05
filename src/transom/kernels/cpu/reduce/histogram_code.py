"""Medians and quantiles of large windows, from a histogram that slides (Huang's method).

Bytes are their own bins. Other elements are sorted once for the whole tile, and have a bin for each
value. A step counts only what enters and leaves the window, and the search for a rank starts from
the block of bins where the last one ended.
"""

import math
from typing import Any

import numpy as np

from transom.kernels.cpu.compiler.intrinsics import allocator, clear, length, reader, set_word, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import convert, load, size_of, store
from transom.kernels.cpu.reduce.networks_code import interpolate, locate
from transom.kernels.cpu.reduce.tables import BIN_BLOCK, HistogramTable, Rule
from transom.kernels.cpu.reduce.vectors_code import search_block, sort_key, where_missing

_table, _rule = reader(HistogramTable), reader(Rule)
#: Bins, counts and the offsets in a sorted list all have this type.
_INDEX = np.int32(0)
_digit_counts = allocator(256)


@inlined
def _put(address: int, index: int) -> None:
    store(address, convert(_INDEX, index))


@inlined
def _sort_offsets(zero: Any, source: int, elements: int, order: int) -> int:
    """A radix sort of the elements' offsets. Returns which of the two lists at `order` has them."""
    size, other, starts = size_of(zero), order + 4 * elements, _digit_counts()
    for i in range(elements):
        _put(order + 4 * i, i * size)
    for byte in range(size):
        clear(starts, 8 * 256)
        digit = total = 0
        for i in range(elements):
            digit = sort_key(load(zero, source + i * size)) >> 8 * byte & 255
            set_word(starts, digit, word(starts, digit) + 1)
        if word(starts, digit) == elements:
            continue
        for digit in range(256):
            count = word(starts, digit)
            set_word(starts, digit, other + 4 * total)
            total += count
        for i in range(elements):
            offset = load(_INDEX, order + 4 * i)
            digit = sort_key(load(zero, source + offset)) >> 8 * byte & 255
            place = word(starts, digit)
            set_word(starts, digit, place + 4)
            _put(place, offset)
        order, other = other, order
    return order


@inlined
def _assign_bins(zero: Any, plan: Any, strict: Any, workspace: int) -> None:
    """Replace each element by its bin. Two past the values' are for what is missing, and NaN."""
    source, values, size = workspace + plan.source, workspace + plan.values, size_of(zero)
    if not plan.order:
        for i in range(plan.bins):
            store(values + i * size, convert(zero, plan.lowest + i))
        for i in range(plan.elements):
            x = load(zero, source + i * size) - convert(zero, plan.lowest)
            # What a small tile leaves of the workspace may hold anything.
            _put(source + i * size, int(x) if x >= 0 and x < plan.bins else plan.bins)
        return
    order = _sort_offsets(zero, source, plan.elements, workspace + plan.order)
    found, before = -1, convert(zero, math.nan)
    for i in range(plan.elements):
        at = source + load(_INDEX, order + 4 * i)
        x = load(zero, at)
        if x != x:
            _put(at, plan.bins + int(where_missing(x, strict, zero, convert(zero, 1))))
        else:
            found, before = found + (x != before), x
            store(values + found * size, x)
            _put(at, found)


@inlined
def _count(counts: int, at: int, change: int, block: int) -> int:
    """Change the count of the element at `at`. Returns what that adds below the bin `block`."""
    found = load(_INDEX, at)
    _put(counts + 4 * found, load(_INDEX, counts + 4 * found) + change)
    return change * (found < block)


@inlined
def _find(counts: int, rank: int, block: int, below: int) -> tuple[int, int, int]:
    """The bin of a rank, its block and the count below that, from another block and count."""
    while below > rank:
        block -= BIN_BLOCK
        below -= search_block(counts + 4 * block, 0)[0]
    while True:
        total, inside = search_block(counts + 4 * block, rank - below)
        if below + total > rank:
            return block + inside, block, below
        block, below = block + BIN_BLOCK, below + total


@compiled
def histograms(zero: Any, table: int, address: int, workspace: int) -> None:
    plan, rule, size = _table(table, 0), _rule(address, 0), size_of(zero)
    least, q, taps = load(zero, rule.least), load(0.0, rule.q), length(plan.taps)
    counts, values, block, below = workspace + plan.counts, workspace + plan.values, 0, 0
    clear(counts, 4 * (plan.bins + BIN_BLOCK))
    _assign_bins(zero, plan, load(zero, rule.strict), workspace)
    for line in range(length(plan.lines) // 2):
        at = workspace + plan.source + word(plan.lines, 2 * line)
        left = word(plan.lines, 2 * line + 1)
        for i in range(taps):
            below += _count(counts, at + word(plan.taps, i), 1, block)
        while True:
            count, result = taps - load(_INDEX, counts + 4 * plan.bins), convert(zero, math.nan)
            if count >= least and load(_INDEX, counts + 4 * plan.bins + 4) == 0:
                rank, share = locate(q, count)
                found, block, below = _find(counts, rank, block, below)
                result = load(zero, values + found * size)
                if share > 0:
                    high = load(zero, values + _find(counts, rank + 1, block, below)[0] * size)
                    result = convert(zero, interpolate(result, high, share))
            store(at - plan.source + plan.target, result)
            left -= 1
            if left == 0:
                break
            for i in range(length(plan.entering)):
                below += _count(counts, at + word(plan.entering, i), 1, block)
                below += _count(counts, at + word(plan.leaving, i), -1, block)
            at += plan.step
        for i in range(taps):
            below += _count(counts, at + word(plan.taps, i), -1, block)
