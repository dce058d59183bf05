"""PyTorch's pooling, on canonical arrays."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from transom.backends.torch.context import FLOATS, Context, channels_first, channels_last
from transom.geometry.arguments import known
from transom.geometry.axis import Axis
from transom.spec.call import Call

_ADAPTIVE_MAX = (
    functional.adaptive_max_pool1d,
    functional.adaptive_max_pool2d,
    functional.adaptive_max_pool3d,
)
_ADAPTIVE_AVG = (
    functional.adaptive_avg_pool1d,
    functional.adaptive_avg_pool2d,
    functional.adaptive_avg_pool3d,
)
#: On a CPU, PyTorch's pooling is vectorised across channels alone, from this many on.
_VECTOR = 8
#: Below this many elements, the calls cost more than the work that they could save.
_SMALL = 2**14
#: What a further pass over an array costs, in taps.
_PASS = 4
#: Past this many strides in a window, doubling beats visiting each tap.
_WIDE_MAXIMA, _WIDE_SUMS = 6, 24


class _Slide(NamedTuple):
    """PyTorch's settings for one axis. The wanted windows are those from `skip` on."""

    window: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    ceil: bool = False
    skip: int = 0


def unsupported(context: Context, call: Call, dtype: str) -> str | None:
    if call.op == "max_unpool":
        return "PyTorch's unpooling lets any of equal indices win"
    if call.rank > 3 or dtype not in FLOATS:
        return "PyTorch pools floats, over at most 3 spatial axes"
    if any(known(size) and size == 0 for size in (call.batch, call.channels, *call.sizes)):
        return "PyTorch's pooling takes no empty axis"
    if context.exported and (call.bins or call.op == "sum_pool"):
        return "other runtimes lack this pooling of PyTorch's"
    if call.bins and not known(*call.sizes, *call.positions):
        return "PyTorch's adaptive pooling fixes the sizes that it traces"
    slides = [_slide(call, axis) for axis in call.axes]
    # `ceil_mode` holds for all axes, and surplus windows can be cut only from a known count.
    if any(slide is None or (slide.ceil and not known(*call.sizes)) for slide in slides):
        return "PyTorch's pooling cannot pad or dilate so"
    if context.exported and not _rounds_alike(call, [slide for slide in slides if slide]):
        return "other runtimes read this `ceil_mode` differently"
    return None


def _rounds_alike(call: Call, slides: list[_Slide]) -> bool:
    """OpenVINO counts the overhang as padding, and keeps a last window that PyTorch drops."""
    if not any(slide.ceil for slide in slides):
        return True
    for axis, slide in zip(call.axes, slides):
        room = axis.size + 2 * slide.padding - axis.extent
        if room + -room % axis.stride >= axis.size + slide.padding:
            return False
    return not call.count_padding


def prefers(context: Context, call: Call, dtype: str) -> str | None:
    if not _is_tuned(context, call) or call.bins or call.return_indices:
        return None
    native = unsupported(context, call, dtype) is None
    # With no gradient to record, elementwise steps beat a pooling that is not vectorised, and
    # doubling beats any that visits each tap of a wide window.
    limit = _WIDE_MAXIMA if call.op == "max_pool" else _WIDE_SUMS
    wide = any(axis.window > limit * axis.stride for axis in call.axes)
    if not context.tracked and (wide or call.channels < _VECTOR or not native):
        return "separable in blocks"
    # A mean of means would round once for each axis.
    return "from sums" if native and call.op == "avg_pool" and _separates(call) else None


def keeps_half(context: Context, call: Call, dtype: str) -> bool:
    if call.op in ("max_pool", "adaptive_max_pool"):
        return not context.cpu or not context.tracked
    # Sums go on to be rooted or quantized, and a half might not even hold them.
    return not context.cpu and call.op != "sum_pool" and unsupported(context, call, dtype) is None


def run(context: Context, call: Call, x: Tensor) -> Any:
    if call.op == "adaptive_avg_pool":
        if all(count == 1 for count in call.positions):
            return x.mean(tuple(range(1, call.rank + 1)), keepdim=True)
        return channels_last(_ADAPTIVE_AVG[call.rank - 1](channels_first(x), call.positions))
    if call.op == "adaptive_max_pool":
        pool: Any = _ADAPTIVE_MAX[call.rank - 1]
        planes = _planar(channels_first(x), context, call)
        y = pool(planes, call.positions, return_indices=call.return_indices)
    else:
        y = _sweep(context, call, x)
    return (channels_last(y[0]), channels_last(y[1])) if call.return_indices else channels_last(y)


def _slide(call: Call, axis: Axis) -> _Slide | None:
    """PyTorch pads both ends alike, so other paddings come from surplus windows or `ceil_mode`."""
    (low, high), window, stride = axis.pad, axis.window, axis.stride
    if not known(low, high) or min(low, high) < 0 or (call.op != "max_pool" and axis.dilation > 1):
        return None
    if not known(axis.size):
        fussy = low and (axis.dilation > 1 or (call.op != "max_pool" and call.rank == 3))
        if axis.ceil or low != high or low > window // 2 or fussy:
            return None
        return _Slide(window, stride, low, axis.dilation)
    last_start = (axis.output_size - 1) * stride - low
    if axis.size < axis.extent or last_start >= axis.size or (call.count_padding and low != high):
        return None
    for skip in (0, 1):
        padding = low + skip * stride
        lacking = last_start + axis.extent - axis.size - padding
        if padding <= window // 2 and lacking < stride:
            return _Slide(window, stride, padding, axis.dilation, lacking > 0, skip)
    return None


def _is_tuned(context: Context, call: Call) -> bool:
    """Whether to do better than the plain native call."""
    sizes = (call.batch, call.channels, *call.sizes)
    return context.cpu and not context.exported and not (known(*sizes) and prod(sizes) < _SMALL)


def _separates(call: Call) -> bool:
    """Whether pooling one axis at a time visits fewer taps."""
    apart, results = 0, 1
    for axis in call.axes:
        apart += (axis.window + _PASS) * results
        results *= axis.stride
    return not call.return_indices and apart < prod(call.window)


def _planar(x: Tensor, context: Context, call: Call) -> Tensor:
    """`vmap` fails on the second derivative of channels-last maxima, so avoid those if cheap."""
    batchable = not context.plain or (context.cpu and not _is_tuned(context, call))
    if "max" in call.op and context.tracked and not context.traced and batchable:
        return x.clone(memory_format=torch.contiguous_format)
    return x


def _sweep(context: Context, call: Call, x: Tensor) -> Any:
    tuned = _is_tuned(context, call)
    separate = tuned and _separates(call)
    if tuned and context.plain and call.channels >= _VECTOR:
        # The gradient pays for the reordering again, which a light pooling does not earn back.
        light = not separate and (call.op != "max_pool" or prod(call.window) <= 4)
        if not (context.tracked and light):
            x = x.contiguous()
    x = _planar(channels_first(x), context, call)
    slides = [_slide(call, axis) or _Slide() for axis in call.axes]
    if not separate:
        return _pool(call, x, slides, range(call.rank))
    # Going from the last axis gives ties to the first element in row-major order.
    for i in reversed(range(call.rank)):
        x = _pool(call, x, [s if j == i else _Slide() for j, s in enumerate(slides)], [i])
    return x


def _pool(call: Call, x: Tensor, slides: list[_Slide], pooled: Sequence[int]) -> Any:
    """One native pooling, cut down to the wanted windows on the axes `pooled`."""
    if call.rank == 1:
        # The one-dimensional operations know neither channels-last memory nor a divisor.
        x, slides = x.unsqueeze(2), [_Slide(), *slides]
    window, stride, padding, dilation, ceils, skips = zip(*slides)
    ceil = any(ceils)
    if call.op == "max_pool":
        largest: Any = functional.max_pool3d if call.rank == 3 else functional.max_pool2d
        result = largest(x, window, stride, padding, dilation, ceil, call.return_indices)
    else:
        mean = functional.avg_pool3d if call.rank == 3 else functional.avg_pool2d
        divisor = 1 if call.op == "sum_pool" else None
        result = mean(x, window, stride, padding, ceil, call.count_padding, divisor)

    results = []
    for y in result if call.return_indices else [result]:
        y = y.squeeze(2) if call.rank == 1 else y
        for i in pooled:
            count = call.axes[i].output_size
            if known(count) and y.shape[i + 2] != count:
                y = y.narrow(i + 2, skips[i - call.rank], count)
        results.append(y)
    return results if call.return_indices else results[0]
