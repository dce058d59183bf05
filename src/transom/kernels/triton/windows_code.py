"""The kernels that slide windows. Each element of a result gathers, so nothing is atomic.

Values are blocks of (places, lanes). What depends on the place alone is worked out once for all
lanes. `V` is the `Variant`, and loops over its slides are unrolled.
"""

from typing import Any

import triton
import triton.language as tl

from transom.kernels.triton.grid_code import dtype_of, lanes_at, locate


@triton.constexpr_function
def _slide(variant: Any, axis: int) -> Any:
    """`variant.slides[axis]`, in the form that a Triton function takes as an argument."""
    return variant.slides[axis]


@triton.constexpr_function
def _neutral(selects: str) -> float:
    return {"max": float("-inf"), "min": float("inf"), "": 0.0}[selects]


@triton.jit
def _read(window: tl.tensor, tap: tl.tensor, span: tl.tuple, SLIDE: tl.constexpr) -> Any:
    """The element that a window's tap reads."""
    return window * SLIDE.stride + tap * SLIDE.dilation - span.low


@triton.jit
def patches(
    addresses: tl.tuple,
    count: tl.tensor,
    dims: tl.tuple,
    spans: tl.tuple,
    lane_strides: tl.tuple,
    V: tl.constexpr,
) -> None:
    """Copy windows. The addresses are those of the image, the patches and the padding's element."""
    exists, coordinates, source, target = locate(count, dims, V)
    inside = exists
    for i in tl.static_range(len(spans)):
        window, tap = coordinates[V.slides[i].dim], coordinates[V.slides[i].tap_dim]
        element = _read(window, tap, spans[i], _slide(V, i))
        source += element * spans[i].stride
        if V.slides[i].masked:
            inside &= (element >= 0) & (element < spans[i].stop)
    pointers = lanes_at(addresses[0], dtype_of(V.source), source[:, None], lane_strides[0], V)
    values = tl.load(pointers, inside[:, None], 0)
    if V.fills:
        fill = tl.load(addresses[2].to(tl.int64).to(tl.pointer_type(dtype_of(V.source))))
        values = tl.where(inside[:, None], values, fill)
    pointers = lanes_at(addresses[1], dtype_of(V.target), target[:, None], lane_strides[1], V)
    tl.store(pointers, values, exists[:, None])


@triton.jit
def _tap_of_window(window: tl.tensor, nth: tl.tensor, span: tl.tuple, SLIDE: tl.constexpr) -> Any:
    """Along one axis, the offset of a window's `nth` tap, and whether it is in the source."""
    element = _read(window, nth, span, SLIDE)
    return element * span.stride, (element >= 0) & (element < span.stop)


@triton.jit
def _tap_on_element(element: tl.tensor, nth: tl.tensor, span: tl.tuple, SLIDE: tl.constexpr) -> Any:
    """The same for the `nth` tap of the patches that lands on an element."""
    padded = element + span.low
    place = tl.maximum(padded, 0) // SLIDE.common
    first = place % SLIDE.tap_step * SLIDE.inverse % SLIDE.tap_step
    tap = first + nth * SLIDE.tap_step
    window = (padded - first * SLIDE.dilation) // SLIDE.stride
    window -= nth * (SLIDE.dilation // SLIDE.common)
    lands = (place * SLIDE.common == padded) & (tap < SLIDE.window)
    inside = lands & (window >= 0) & (window < span.stop)
    return window * span.stride + tap * span.tap_stride, inside


@triton.jit
def tap_at(
    number: tl.tensor,
    coordinates: tl.tuple,
    spans: tl.tuple,
    offset: tl.tensor,
    inside: tl.tensor,
    V: tl.constexpr,
) -> Any:
    """Add the offset of the tap with this row-major number, and mask it where it is outside."""
    for i in tl.static_range(len(spans)):
        if V.slides[i].taps > 0:
            nth = number // V.slides[i].radix % V.slides[i].taps
            coordinate = coordinates[V.slides[i].dim]
            if V.folds:
                own, within = _tap_on_element(coordinate, nth, spans[i], _slide(V, i))
            else:
                own, within = _tap_of_window(coordinate, nth, spans[i], _slide(V, i))
            offset += own
            if V.slides[i].masked:
                inside &= within
    return offset, inside


@triton.jit
def _taps_before(element: tl.tensor, SLIDE: tl.constexpr) -> Any:
    """How many taps of a window that begins at 0 lie before an element."""
    return tl.minimum((tl.maximum(element, 0) + SLIDE.dilation - 1) // SLIDE.dilation, SLIDE.window)


@triton.jit
def _counted(coordinates: tl.tuple, spans: tl.tuple, V: tl.constexpr) -> Any:
    """How many taps of each window count, where that depends on its place alone."""
    counts = tl.full([V.block], 1, dtype_of(V.offset))
    for i in tl.static_range(len(spans)):
        begin = _read(coordinates[V.slides[i].dim], 0, spans[i], _slide(V, i))
        before = _taps_before(spans[i].counted_start - begin, _slide(V, i))
        until = _taps_before(spans[i].counted_stop - begin, _slide(V, i))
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
            element = _read(coordinates[V.slides[i].dim][:, None], nth, spans[i], _slide(V, i))
            index += element * spans[i].index_stride
            offset += element * spans[i].stride
    if V.earlier != "":
        earlier = tl.load(lanes_at(address, dtype_of(V.earlier), offset, step, V), found, -1)
        found, index = earlier >= 0, index + earlier
    return tl.where(found, index, -1)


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
    neutral: tl.constexpr = _neutral(V.selects)
    unrolled: tl.constexpr = V.unrolled
    total = tl.full([V.block, V.lanes], neutral, dtype_of(V.total))
    winner = tl.full([V.block, V.lanes], -1, dtype_of(V.offset))
    counts = tl.full([V.block, V.lanes], 0, dtype_of(V.offset))
    step = lane_strides[0]
    for turn in range(V.rounds):
        partial = tl.full([V.block, V.lanes], 0, dtype_of(V.partial))
        for nth in tl.static_range(unrolled):
            number = tl.cast(turn, dtype_of(V.offset)) * V.unrolled + nth
            offset, inside = tap_at(number, coordinates, spans, source, exists, V)
            if V.rounds * V.unrolled > V.taps:
                inside &= number < V.taps
            offset, inside = offset[:, None], inside[:, None]
            pointers = lanes_at(addresses[0], dtype_of(V.source), offset, step, V)
            values = tl.load(pointers, inside, neutral).to(dtype_of(V.partial))
            if V.skips:
                counts += (inside & (values == values)).to(counts.dtype)
                values = tl.where(values == values, values, neutral)
            elif V.beside == "counts":
                pointers = lanes_at(addresses[2], dtype_of(V.earlier), offset, step, V)
                counts += tl.load(pointers, inside, 0).to(counts.dtype)
            if V.beside == "indices":
                # Padding must lose even a tie at -inf.
                wins = (values > total) | (values != values) | ((winner < 0) & inside)
                total, winner = tl.where(wins, values, total), tl.where(wins, number, winner)
            elif V.selects == "max":
                total = tl.maximum(total, values, tl.PropagateNan.ALL)
            elif V.selects == "min":
                total = tl.minimum(total, values, tl.PropagateNan.ALL)
            else:
                partial += values
        if V.selects == "":
            total += partial.to(dtype_of(V.total))
    if V.beside == "counts":
        total = _finish(total, counts, V)
    elif V.divides or V.min_count > 0:
        total = _finish(total, _counted(coordinates, spans, V), V)
    target, exists = target[:, None], exists[:, None]
    pointers = lanes_at(addresses[1], dtype_of(V.target), target, lane_strides[1], V)
    tl.store(pointers, total.to(dtype_of(V.partial)).to(dtype_of(V.target)), exists)
    if V.own != "":
        beside = counts
        if V.beside == "indices":
            beside = _indices(addresses[2], winner, coordinates, spans, source, step, V)
        pointers = lanes_at(addresses[3], dtype_of(V.own), target, lane_strides[1], V)
        tl.store(pointers, beside.to(dtype_of(V.own)), exists)
