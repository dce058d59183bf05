"""Where the taps of windows lie, and the kernel that copies them.

Values are blocks of (places, lanes). What depends on the place alone is worked out once for all
lanes. `V` is the `Variant`, and loops over its slides are unrolled.
"""

from typing import Any

import triton
import triton.language as tl

from transom.kernels.triton.grid_code import dtype_of, lanes_at, locate


@triton.constexpr_function
def slide_at(variant: Any, axis: int) -> Any:
    """`variant.slides[axis]`, in the form that a Triton function takes as an argument."""
    return variant.slides[axis]


@triton.jit
def element_of(window: tl.tensor, tap: tl.tensor, span: tl.tuple, SLIDE: tl.constexpr) -> Any:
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
        element = element_of(window, tap, spans[i], slide_at(V, i))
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
    element = element_of(window, nth, span, SLIDE)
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
                own, within = _tap_on_element(coordinate, nth, spans[i], slide_at(V, i))
            else:
                own, within = _tap_of_window(coordinate, nth, spans[i], slide_at(V, i))
            offset += own
            if V.slides[i].masked:
                inside &= within
    return offset, inside
