"""How the elements of a result are dealt out to a GPU's threads."""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd, prod
from typing import Any, NamedTuple

from transom.kernels.triton.arguments import Dim, Launch, Slide, Span, Variant

#: The widest access, in bytes.
VECTOR = 16
#: Lanes that lie apart need this many elements between them, for a warp's stores to be adjacent.
_LEAST_ROW = 32
_STRIDES = "stride", "tap_stride", "target_stride"


class Share(NamedTuple):
    """How much of a result one program takes."""

    warps: int
    #: The most lanes that lie apart.
    lanes: int
    #: The places of a thread whose lanes lie apart, and of one with a single lane.
    places_apart: int
    places_alone: int


#: The best that were measured on an H100. A fold's lanes would each read other cache lines.
COPYING, FOLDING, POOLING = Share(8, 8, 2, 4), Share(8, 2, 1, 1), Share(4, 4, 1, 4)
#: Fewer lanes than for pooling, since each holds a run of windows. This one is not measured.
RUNNING = Share(4, 2, 1, 2)
#: A window fills a thread's registers.
SORTING = Share(4, 1, 1, 1)


class ResultAxis(NamedTuple):
    """An axis of the result, with strides in elements. Along a plain one no window moves."""

    size: int
    source_stride: int
    target_stride: int
    plain: bool = True


def launch(
    kernel: str, share: Share, axes: Sequence[ResultAxis], slides: Sequence[Slide],
    spans: Sequence[Span], itemsize: int, aligned: bool, **constants: Any,
) -> Launch:  # fmt: skip
    """Cover a result with programs.

    Args:
        slides: Their dims are places in `axes`.
        itemsize: That of the wider of the source and the target.
        aligned: Whether every address is a multiple of `VECTOR`.
    """
    wide = _reach(axes, slides, spans) >= 2**31
    order = _merged(axes)
    axes = list(order.values())
    widest = _vector(axes, spans, VECTOR // itemsize) if aligned else 1
    at, lanes = (0, widest) if widest > 1 else _lanes_apart(axes, share.lanes)
    size, *lane_strides, _ = axes[at]
    axes[at] = ResultAxis(size // lanes, lanes * lane_strides[0], lanes * lane_strides[1])
    places = {old: new for new, old in enumerate(order)}
    slides = [
        replace(s, dim=places.get(s.dim, -1), tap_dim=places.get(s.tap_dim, -1)) for s in slides
    ]
    dims = [dim_of(n, a // widest, b // widest) for n, a, b, _ in axes]
    spans = [s._replace(**{name: getattr(s, name) // widest for name in _STRIDES}) for s in spans]
    per_thread = 1 if widest > 1 else share.places_apart if lanes > 1 else share.places_alone
    variant = Variant(
        offset="int64" if wide else "int32", slides=tuple(slides), lanes=lanes, vector=widest > 1,
        block=32 * share.warps * per_thread, warps=share.warps, **constants,
    )  # fmt: skip
    count = prod([dim.size for dim in dims])
    numbers = count, tuple(dims), tuple(spans), tuple(lane_strides)
    return Launch(kernel, variant, -(-count // variant.block), numbers)


def _reach(axes: Sequence[ResultAxis], slides: Sequence[Slide], spans: Sequence[Span]) -> int:
    """A bound on every offset, coordinate and index that a kernel works out."""
    source = sum([axis.size * axis.source_stride for axis in axes])
    source += sum([n.stop * n.stride + s.window * n.tap_stride for s, n in zip(slides, spans)])
    # The last program runs past the end.
    target = max([axis.size * axis.target_stride for axis in axes]) + 2**16
    numbers = [source, target, prod([max(s.window, s.taps) for s in slides])]
    for slide, span in zip(slides, spans):
        padded = axes[slide.dim].size * slide.stride + slide.window * slide.dilation
        numbers += [padded + 2 * abs(span.low) + span.counted_stop, slide.tap_step * slide.inverse]
        numbers.append(max(span.stop, axes[slide.dim].size) * span.index_stride)
    return max(numbers)


def _merged(axes: Sequence[ResultAxis]) -> dict[int, ResultAxis]:
    """The axes by their places, innermost first, with as few plain ones as the strides allow."""
    merged: dict[int, ResultAxis] = {}
    for i, axis in sorted(enumerate(axes), key=lambda pair: pair[1].target_stride):
        if axis.plain and axis.size == 1:
            continue
        last, inner = next(reversed(merged.items()), (0, None))
        if inner and inner.plain and axis[1:] == (*[inner.size * n for n in inner[1:3]], True):
            merged[last] = inner._replace(size=inner.size * axis.size)
        else:
            merged[i] = axis
    return merged


def _vector(axes: Sequence[ResultAxis], spans: Sequence[Span], most: int) -> int:
    """How many elements can be read and written as one, wherever they lie."""
    if axes[0][1:] != (1, 1, True):
        return 1
    strides = [n for axis in axes[1:] for n in axis[1:3]]
    return gcd(most, axes[0].size, *strides, *[getattr(s, n) for s in spans for n in _STRIDES])


def _lanes_apart(axes: Sequence[ResultAxis], most: int) -> tuple[int, int]:
    """The axis, such as the channels of planes, whose elements can best share their arithmetic."""
    outer = [i for i, axis in enumerate(axes) if axis.plain and axis.target_stride >= _LEAST_ROW]
    options = [(i, gcd(axes[i].size, most)) for i in outer]
    return max(options, key=lambda option: option[1], default=(0, 1))


def dim_of(size: int, source_stride: int, target_stride: int = 0) -> Dim:
    """With Granlund and Montgomery's multiplier, less its leading bit, and shift, for 31 bits."""
    shift = (size - 1).bit_length()
    return Dim(size, -(-(1 << (31 + shift)) // size) - 2**31, shift, source_stride, target_stride)
