"""The Triton kernels. Each element of a result gathers what it needs, so nothing is atomic.

Values are blocks of (places, lanes). What depends on the place alone is worked out once for all
lanes. `V` is the `Variant`, and loops over its slides or over `dims` are unrolled, which is how one
kernel serves every rank.
"""

from typing import Any

import triton
import triton.language as tl


@triton.constexpr_function
def _dtype(name: str) -> Any:
    return tl.dtype(name)


@triton.constexpr_function
def _slide(variant: Any, axis: int) -> Any:
    """`variant.slides[axis]`, in the form that a Triton function takes as an argument."""
    return variant.slides[axis]


@triton.jit
def _divide(number: tl.tensor, dim: tl.tuple, V: tl.constexpr) -> Any:
    """`number // dim.size`. A GPU has no instruction for that, so 31 bits go by multiplication."""
    if V.offset == "int64":
        quotient = number // dim.size
    else:
        unsigned = number.to(tl.uint32)
        high = tl.umulhi(unsigned, dim.multiplier.to(tl.uint32) * 2) + unsigned
        quotient = (high >> dim.shift.to(tl.uint32)).to(tl.int32)
    return quotient


@triton.jit
def _locate(count: tl.tensor, dims: tl.tuple, V: tl.constexpr) -> Any:
    """This program's places: which exist, their coordinates, and their offsets in both arrays."""
    rest = tl.program_id(0).to(_dtype(V.offset)) * V.block + tl.arange(0, V.block)
    exists = rest < count
    coordinates: tl.tuple = ()
    source, target = rest * 0, rest * 0
    for i in tl.static_range(len(dims)):
        coordinate = rest
        if i < len(dims) - 1:
            rest = _divide(rest, dims[i], V)
            coordinate -= rest * dims[i].size
        coordinates = coordinates + (coordinate,)
        source += coordinate * dims[i].source_stride
        target += coordinate * dims[i].target_stride
    return exists, coordinates, source, target


@triton.jit
def _pointers(
    address: tl.tensor, DTYPE: tl.constexpr, offsets: tl.tensor, step: tl.tensor, V: tl.constexpr
) -> Any:
    """Those of all lanes. A vector's offsets count whole vectors."""
    lanes = tl.arange(0, V.lanes)[None, :].to(_dtype(V.offset))
    start = address.to(tl.int64).to(tl.pointer_type(DTYPE))
    if V.vector:
        width: tl.constexpr = min(V.lanes * DTYPE.primitive_bitwidth // 8, 16)
        pointers = tl.multiple_of(start + offsets * V.lanes + lanes, [width, width])
    else:
        pointers = start + offsets + lanes * step
    return pointers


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
    exists, coordinates, source, target = _locate(count, dims, V)
    inside = exists
    for i in tl.static_range(len(spans)):
        window, tap = coordinates[V.slides[i].dim], coordinates[V.slides[i].tap_dim]
        element = _read(window, tap, spans[i], _slide(V, i))
        source += element * spans[i].stride
        if V.slides[i].masked:
            inside &= (element >= 0) & (element < spans[i].stop)
    pointers = _pointers(addresses[0], _dtype(V.source), source[:, None], lane_strides[0], V)
    values = tl.load(pointers, inside[:, None], 0)
    if V.fills:
        fill = tl.load(addresses[2].to(tl.int64).to(tl.pointer_type(_dtype(V.source))))
        values = tl.where(inside[:, None], values, fill)
    pointers = _pointers(addresses[1], _dtype(V.target), target[:, None], lane_strides[1], V)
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
def _tap(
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
def _means(sums: tl.tensor, coordinates: tl.tuple, spans: tl.tuple, V: tl.constexpr) -> Any:
    counts = tl.full([V.block], 1, sums.dtype)
    for i in tl.static_range(len(spans)):
        begin = _read(coordinates[V.slides[i].dim], 0, spans[i], _slide(V, i))
        before = _taps_before(spans[i].counted_start - begin, _slide(V, i))
        until = _taps_before(spans[i].counted_stop - begin, _slide(V, i))
        counts *= tl.maximum(until - before, 1).to(sums.dtype)
    # In single precision, Triton's `/` is not correctly rounded.
    return sums / counts[:, None] if V.total == "fp64" else tl.div_rn(sums, counts[:, None])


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
        earlier = tl.load(_pointers(address, _dtype(V.earlier), offset, step, V), found, -1)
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

    The addresses are those of the source, the target, the source's indices and the target's.
    """
    exists, coordinates, source, target = _locate(count, dims, V)
    neutral: tl.constexpr = float("-inf") if V.selects else 0.0
    unrolled: tl.constexpr = V.unrolled
    total = tl.full([V.block, V.lanes], neutral, _dtype(V.total))
    winner = tl.full([V.block, V.lanes], -1, _dtype(V.offset))
    for turn in range(V.rounds):
        partial = tl.full([V.block, V.lanes], 0, _dtype(V.partial))
        for nth in tl.static_range(unrolled):
            number = tl.cast(turn, _dtype(V.offset)) * V.unrolled + nth
            offset, inside = _tap(number, coordinates, spans, source, exists, V)
            if V.rounds * V.unrolled > V.taps:
                inside &= number < V.taps
            pointers = _pointers(
                addresses[0], _dtype(V.source), offset[:, None], lane_strides[0], V
            )
            values = tl.load(pointers, inside[:, None], neutral).to(_dtype(V.partial))
            if V.indices != "":
                # Padding must lose even a tie at -inf.
                wins = (values > total) | (values != values) | ((winner < 0) & inside[:, None])
                total, winner = tl.where(wins, values, total), tl.where(wins, number, winner)
            elif V.selects:
                total = tl.maximum(total, values, tl.PropagateNan.ALL)
            else:
                partial += values
        if not V.selects:
            total += partial.to(_dtype(V.total))
    if V.divides:
        total = _means(total, coordinates, spans, V)
    pointers = _pointers(addresses[1], _dtype(V.target), target[:, None], lane_strides[1], V)
    tl.store(pointers, total.to(_dtype(V.partial)).to(_dtype(V.target)), exists[:, None])
    if V.indices != "":
        index = _indices(addresses[2], winner, coordinates, spans, source, lane_strides[0], V)
        pointers = _pointers(addresses[3], _dtype(V.indices), target[:, None], lane_strides[1], V)
        tl.store(pointers, index.to(_dtype(V.indices)), exists[:, None])
