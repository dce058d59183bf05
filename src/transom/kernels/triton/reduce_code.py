"""The kernel that combines taps. Each element of a result gathers, so nothing is atomic.

What one or more taps come to is a pair of blocks: the values, and the integers that `V.beside`
names. Triton drops those where they are not used. `thread` bundles what a thread needs to find
any of its taps.
"""

from typing import Any

import triton
import triton.language as tl

from transom.kernels.triton.grid_code import dtype_of, lanes_at, locate
from transom.kernels.triton.windows_code import element_of, slide_at, tap_at


@triton.constexpr_function
def _neutral(selects: str) -> float:
    return {"max": float("-inf"), "min": float("inf"), "": 0.0}[selects]


@triton.jit
def _no_taps(V: tl.constexpr) -> Any:
    values = tl.full([V.block, V.lanes], _neutral(V.selects), dtype_of(V.total))
    return values, tl.full(values.shape, 0 if V.beside == "counts" else -1, dtype_of(V.offset))


@triton.jit
def _tap(number: tl.tensor, inside: tl.tensor, thread: tl.tuple, V: tl.constexpr) -> Any:
    """The pair of the tap with a row-major number."""
    addresses, coordinates, spans, source, step = thread
    neutral: tl.constexpr = _neutral(V.selects)
    number = tl.cast(number, dtype_of(V.offset))
    offset, inside = tap_at(number, coordinates, spans, source, inside, V)
    offset, inside = offset[:, None], inside[:, None]
    pointers = lanes_at(addresses[0], dtype_of(V.source), offset, step, V)
    values = tl.load(pointers, inside, neutral).to(dtype_of(V.partial))
    beside = tl.full(values.shape, 0, dtype_of(V.offset))
    if V.skips:
        beside = (inside & (values == values)).to(beside.dtype)
        values = tl.where(values == values, values, neutral)
    elif V.beside == "indices":
        beside += tl.where(inside, number, -1)
    elif V.beside != "":
        pointers = lanes_at(addresses[2], dtype_of(V.beside_source), offset, step, V)
        beside = tl.load(pointers, inside, 0 if V.beside == "counts" else -1).to(beside.dtype)
    if V.beside == "destinations":
        # What is left of an index is that along the axes of later passes.
        for i in tl.static_range(len(spans)):
            beside -= coordinates[V.slides[i].dim][:, None] * spans[i].index_stride
        named = (beside >= 0) & (beside < spans[len(spans) - 1].index_stride)
        values, beside = tl.where(named, values, 0), tl.where(named, beside, -1)
    return values, beside


@triton.jit
def _join(first: tl.tuple, then: tl.tuple, V: tl.constexpr) -> Any:
    """The pair of some taps together with some later ones."""
    if V.beside == "indices":
        # Padding must lose even a tie at -inf.
        wins = (then[0] > first[0]) | (then[0] != then[0]) | (first[1] < 0)
        values, beside = tl.where(wins, then[0], first[0]), tl.where(wins, then[1], first[1])
    else:
        if V.selects == "max":
            values = tl.maximum(first[0], then[0], tl.PropagateNan.ALL)
        elif V.selects == "min":
            values = tl.minimum(first[0], then[0], tl.PropagateNan.ALL)
        else:
            values = first[0] + then[0]
        beside = tl.maximum(first[1], then[1]) if V.beside == "destinations" else first[1] + then[1]
    return values, beside


@triton.jit
def _shared(exists: tl.tensor, thread: tl.tuple, V: tl.constexpr) -> Any:
    """The pair of the taps that all windows of a run have."""
    unrolled: tl.constexpr = V.unrolled
    total = _no_taps(V)
    for turn in range(V.rounds):
        begin = tl.cast(turn, dtype_of(V.offset)) * V.unrolled
        partial = _tap(begin + V.run - 1, exists, thread, V)
        for nth in tl.static_range(1, unrolled):
            inside = exists
            if V.rounds * V.unrolled > V.shared:
                inside &= begin + nth < V.shared
            partial = _join(partial, _tap(begin + nth + V.run - 1, inside, thread, V), V)
        total = _join(total, partial, V)
    return total


@triton.jit
def _taps_before(element: tl.tensor, SLIDE: tl.constexpr) -> Any:
    """How many taps of a window that begins at 0 lie before an element."""
    return tl.minimum((tl.maximum(element, 0) + SLIDE.dilation - 1) // SLIDE.dilation, SLIDE.window)


@triton.jit
def _counted(coordinates: tl.tuple, spans: tl.tuple, NTH: tl.constexpr, V: tl.constexpr) -> Any:
    """How many taps count in the `NTH` window of each run, where its place alone decides."""
    counts = tl.full([V.block], 1, dtype_of(V.offset))
    for i in tl.static_range(len(spans)):
        first = tl.cast(NTH if V.slides[i].in_runs else 0, dtype_of(V.offset))
        begin = element_of(coordinates[V.slides[i].dim], first, spans[i], slide_at(V, i))
        before = _taps_before(spans[i].counted_start - begin, slide_at(V, i))
        until = _taps_before(spans[i].counted_stop - begin, slide_at(V, i))
        counts *= tl.maximum(until - before, 0)
    return counts[:, None]


@triton.jit
def _finish(total: tl.tensor, counts: tl.tensor, V: tl.constexpr) -> Any:
    if V.divides:
        divisor = tl.maximum(counts, 1).to(total.dtype)
        # In single precision, Triton's `/` is not correctly rounded.
        total = total / divisor if V.total == "fp64" else tl.div_rn(total, divisor)
    if V.min_count > 0:
        total = tl.where(counts < V.min_count, float("nan"), total)
    return total


@triton.jit
def _indices(
    address: tl.tensor,
    winner: tl.tensor,
    coordinates: tl.tuple,
    spans: tl.tuple,
    source: tl.tensor,
    step: tl.tensor,
    V: tl.constexpr,
) -> Any:
    """Turn the numbers of the taps that won into indices, and -1 where none did."""
    found, index, offset = winner >= 0, winner * 0, source[:, None] + winner * 0
    for i in tl.static_range(len(spans)):
        if V.slides[i].taps > 0:
            nth = winner // V.slides[i].radix % V.slides[i].taps
            element = element_of(
                coordinates[V.slides[i].dim][:, None], nth, spans[i], slide_at(V, i)
            )
            index += element * spans[i].index_stride
            offset += element * spans[i].stride
    if V.beside_source != "":
        earlier = tl.load(lanes_at(address, dtype_of(V.beside_source), offset, step, V), found, -1)
        found, index = earlier >= 0, index + earlier
    return tl.where(found, index, -1)


@triton.jit
def _store(
    pair: tl.tuple,
    exists: tl.tensor,
    target: tl.tensor,
    target_step: tl.tensor,
    thread: tl.tuple,
    NTH: tl.constexpr,
    V: tl.constexpr,
) -> None:
    """Write the result of the `NTH` window of each run."""
    addresses, coordinates, spans, source, step = thread
    total, beside = pair
    for i in tl.static_range(len(spans)):
        if V.slides[i].in_runs:
            exists &= coordinates[V.slides[i].dim] * V.run + NTH < spans[i].windows
            target += NTH * spans[i].target_stride
    if V.beside == "counts":
        total = _finish(total, beside, V)
    elif V.divides or V.min_count > 0:
        total = _finish(total, _counted(coordinates, spans, NTH, V), V)
    target, exists = target[:, None], exists[:, None]
    pointers = lanes_at(addresses[1], dtype_of(V.target), target, target_step, V)
    tl.store(pointers, total.to(dtype_of(V.partial)).to(dtype_of(V.target)), exists)
    if V.beside_target != "":
        if V.beside == "indices":
            beside = _indices(addresses[2], beside, coordinates, spans, source, step, V)
        pointers = lanes_at(addresses[3], dtype_of(V.beside_target), target, target_step, V)
        tl.store(pointers, beside.to(dtype_of(V.beside_target)), exists)


@triton.jit
def reduce(
    addresses: tl.tuple,
    count: tl.tensor,
    dims: tl.tuple,
    spans: tl.tuple,
    lane_strides: tl.tuple,
    V: tl.constexpr,
) -> None:
    """Combine the taps of each window, or for a fold those that land on each element.

    The addresses are those of the source, the target, and what lies beside each.
    """
    exists, coordinates, source, target = locate(count, dims, V)
    thread = addresses, coordinates, spans, source, lane_strides[0]
    others: tl.constexpr = V.run - 1
    # As in van Herk's filter, window n is `ends[n]`, the first window from its tap n on, joined
    # with `after`, the n taps that follow the first window.
    ends: tl.tuple = (_shared(exists, thread, V),)
    for nth in tl.static_range(others):
        ends = (_join(_tap(others - 1 - nth, exists, thread, V), ends[0], V),) + ends
    _store(ends[0], exists, target, lane_strides[1], thread, 0, V)
    after = _no_taps(V)
    for nth in tl.static_range(others):
        after = _join(after, _tap(others + V.shared + nth, exists, thread, V), V)
        _store(_join(ends[nth + 1], after, V), exists, target, lane_strides[1], thread, nth + 1, V)
