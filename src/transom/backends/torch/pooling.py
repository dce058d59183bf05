"""PyTorch's pooling, on canonical arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from transom.backends.torch.context import FLOATS, Context, channels_first, channels_last
from transom.geometry.arrangement import inverse_order
from transom.geometry.axis import Axis
from transom.geometry.sizes import is_zero, known, product
from transom.lowering.pooling import drifts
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
VECTOR = 8
#: Below this many elements, the calls cost more than the work that they could save.
_SMALL = 2**14
#: What a further pass over an array costs, in taps.
_PASS = 4
_NOT_EXPORTED = "other runtimes lack this pooling of PyTorch's"


class _Slide(NamedTuple):
    """PyTorch's settings for one axis. The wanted windows are those from `skip` on."""

    window: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    ceil: bool = False
    skip: int = 0


def _unfit_arrays(call: Call, dtype: str) -> str | None:
    if call.rank > 3 or dtype not in FLOATS:
        return "PyTorch pools floats, over at most 3 spatial axes"
    if any(is_zero(size) for size in (call.batch, call.channels, *call.sizes)):
        return "PyTorch's pooling takes no empty axis"
    return None


def unsupported_adaptive(context: Context, call: Call, dtype: str) -> str | None:
    if context.exported:
        return _NOT_EXPORTED
    if not known(*call.sizes, *call.positions):
        return "PyTorch's adaptive pooling fixes the sizes that it traces"
    uneven = any(bins.size % bins.output_size for bins in call.bins)
    if context.platform == "mps" and (uneven or call.rank == 3):
        return "on Apple's GPUs, PyTorch has only even bins, on at most 2 spatial axes"
    if reason := _unfit_arrays(call, dtype):
        return reason
    if call.op.selects or prod(call.positions) == 1:  # One bin goes to `mean`, which sums pairwise.
        return None
    # Half precision would be rounded between one axis and the next.
    lengths = [bins.longest for bins in call.bins]
    return drifts(sum(lengths) if dtype == "float32" else prod(lengths), dtype)


def unsupported_sums(context: Context, call: Call, dtype: str) -> str | None:
    return _NOT_EXPORTED if context.exported else unsupported(context, call, dtype)


def unsupported(context: Context, call: Call, dtype: str) -> str | None:
    if reason := _unfit_arrays(call, dtype):
        return reason
    slides = [_slide(call, axis) for axis in call.axes]
    # `ceil_mode` holds for all axes, and surplus windows can be cut only from a known count.
    if any(slide is None or (slide.ceil and not known(*call.sizes)) for slide in slides):
        return "PyTorch's pooling cannot pad or dilate so"
    if context.exported and not _rounds_alike(call, [slide for slide in slides if slide]):
        return "other runtimes read this `ceil_mode` differently"
    terms = sum(call.window) if is_tuned(context, call) and separates(call) else prod(call.window)
    return None if call.op.selects else drifts(terms, dtype)


def _rounds_alike(call: Call, slides: list[_Slide]) -> bool:
    """OpenVINO counts the overhang as padding, and keeps a last window that PyTorch drops."""
    if not any(slide.ceil for slide in slides):
        return True
    for axis, slide in zip(call.axes, slides):
        room = axis.size + 2 * slide.padding - axis.extent
        if room + -room % axis.stride >= axis.size + slide.padding:
            return False
    return not call.count_padding


def max_pool(b: Any, call: Call, x: Tensor) -> Any:
    return _sweep(_maxima, b.context, call, x)


def avg_pool(b: Any, call: Call, x: Tensor) -> Tensor:
    return _sweep(_means, b.context, call, x)


def pool_in_own_order(context: Context, call: Call) -> Callable[[Tensor], Tensor]:
    """The maxima or the means, on a device other than the CPU."""
    operation, pooled = _maxima if call.op.selects else _means, range(call.rank)
    slides = [_slide(call, axis) or _Slide() for axis in call.axes]
    return lambda x: _pool(operation, call, _planar(x, context, call), slides, pooled)


def sum_pool(b: Any, call: Call, x: Tensor) -> Tensor:
    return _sweep(partial(_means, divisor=1), b.context, call, x)


def adaptive_avg_pool(b: Any, call: Call, x: Tensor) -> Tensor:
    if all(count == 1 for count in call.positions):
        return x.mean(tuple(range(1, call.rank + 1)), keepdim=True)
    pool, x = _ADAPTIVE_AVG[call.rank - 1], channels_first(x)
    if drifts(prod([bins.longest for bins in call.bins]), b.dtype(x)):
        for i in range(call.rank - 1, 0, -1):
            x = pool(x, (*call.sizes[:i], *call.positions[i:]))
    return channels_last(pool(x, call.positions))


def adaptive_max_pool(b: Any, call: Call, x: Tensor) -> Any:
    pool: Any = _ADAPTIVE_MAX[call.rank - 1]
    planes = _planar(channels_first(x), b.context, call)
    return _leave(call, pool(planes, call.positions, return_indices=call.return_indices))


def scatter_add(b: Any, call: Call, x: Tensor, indices: Tensor) -> Tensor:
    if x.itemsize == 2:  # Each addition would round.
        return scatter_add(b, call, x.float(), indices).to(x.dtype)
    # Not by `flatten`, for which the `vmap` behind `is_grads_batched` has no rule.
    rows = call.batch, product(call.positions), call.channels
    x, indices = x.reshape(rows), indices.reshape(rows)
    if not call.axes or not all(map(_fills_every_window, call.axes)):
        x, indices = x.where(indices >= 0, 0), indices.clamp(min=0)
    zeros = x.new_zeros([call.result_shape[i] for i in call.result_order])
    zeros = zeros.permute(inverse_order(call.result_order))
    zeros = zeros.reshape(call.batch, product(call.sizes), call.channels)
    return zeros.scatter_add(1, indices, x).reshape(call.result_shape)


def _fills_every_window(axis: Axis) -> bool:
    ends = axis.taps_inside(0), axis.taps_inside(axis.output_size - 1)
    return axis.dilation <= axis.size + min(axis.pad[0], 0) + min(axis.pad[1], 0) and all(ends)


def _maxima(call: Call, x: Tensor, settings: tuple, dilation: Sequence[int], ceil: bool) -> Any:
    pool: Any = functional.max_pool3d if call.rank == 3 else functional.max_pool2d
    return pool(x, *settings, dilation, ceil, call.return_indices)


def _means(
    call: Call, x: Tensor, settings: tuple, _: Sequence[int], ceil: bool, divisor: int | None = None
) -> Tensor:
    pool: Any = functional.avg_pool3d if call.rank == 3 else functional.avg_pool2d
    return pool(x, *settings, ceil, call.count_padding, divisor)


def _leave(call: Call, y: Any) -> Any:
    return (channels_last(y[0]), channels_last(y[1])) if call.return_indices else channels_last(y)


def _slide(call: Call, axis: Axis) -> _Slide | None:
    """PyTorch pads both ends alike, so other paddings come from surplus windows or `ceil_mode`."""
    (low, high), window, stride = axis.pad, axis.window, axis.stride
    if not known(low, high) or min(low, high) < 0 or (not call.op.selects and axis.dilation > 1):
        return None
    if max(stride, axis.dilation, axis.extent) >= 2**31:
        return None
    if not known(axis.size):
        fussy = low and (axis.dilation > 1 or (not call.op.selects and call.rank == 3))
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


def is_tuned(context: Context, call: Call) -> bool:
    """Whether to do better than the plain native call."""
    sizes = (call.batch, call.channels, *call.sizes)
    return context.cpu and not context.exported and not (known(*sizes) and prod(sizes) < _SMALL)


def separates(call: Call) -> bool:
    """Whether pooling one axis at a time visits fewer taps."""
    apart, results = 0, 1
    for axis in call.axes:
        apart += (axis.window + _PASS) * results
        results *= axis.stride
    return not call.return_indices and apart < prod(call.window)


def _is_wrong_on_cuda(context: Context, call: Call) -> bool:
    """With channels last, a window of -inf gets index 0, and a mean's gradient ignores padding."""
    if call.bins or call.rank == 3:
        return False
    if call.op.selects:
        return context.tracked or call.return_indices
    return context.tracked and any(axis.pad != (0, 0) for axis in call.axes)


def _planar(x: Tensor, context: Context, call: Call) -> Tensor:
    """`x` in channels-first memory, wherever PyTorch mishandles the other format."""
    if context.platform == "cuda" and not context.exported and _is_wrong_on_cuda(context, call):
        # Not `contiguous`, after which an axis of size 1 can still pass for channels-last.
        return x.flatten().view(x.shape)
    # `vmap` fails on the second derivative of channels-last maxima, so avoid those if cheap.
    batchable = not context.plain or (context.cpu and not is_tuned(context, call))
    if call.op.selects and context.tracked and not context.traced and batchable:
        return x.clone(memory_format=torch.contiguous_format)
    return x


def _sweep(operation: Callable[..., Any], context: Context, call: Call, x: Tensor) -> Any:
    tuned = is_tuned(context, call)
    separate = tuned and separates(call)
    if tuned and context.plain and call.channels >= VECTOR:
        # The gradient pays for the reordering again, which a light pooling does not earn back.
        light = not separate and (not call.op.selects or prod(call.window) <= 4)
        if not (context.tracked and light):
            x = x.contiguous()
    x = _planar(channels_first(x), context, call)
    slides = [_slide(call, axis) or _Slide() for axis in call.axes]
    if not separate:
        return _leave(call, _pool(operation, call, x, slides, range(call.rank)))
    # Going from the last axis gives ties to the first element in row-major order.
    for i in reversed(range(call.rank)):
        alone = [slide if j == i else _Slide() for j, slide in enumerate(slides)]
        x = _pool(operation, call, x, alone, [i])
    return channels_last(x)


def _pool(
    operation: Callable[..., Any],
    call: Call,
    x: Tensor,
    slides: list[_Slide],
    pooled: Sequence[int],
) -> Any:
    """One native pooling, cut down to the wanted windows on the axes `pooled`."""
    if call.rank == 1:
        # The one-dimensional operations know neither channels-last memory nor a divisor.
        x, slides = x.unsqueeze(2), [_Slide(), *slides]
    window, stride, padding, dilation, ceils, skips = zip(*slides)
    result = operation(call, x, (window, stride, padding), dilation, any(ceils))
    results = []
    for y in result if call.return_indices else [result]:
        y = y.squeeze(2) if call.rank == 1 else y
        for i in pooled:
            count = call.axes[i].output_size
            if known(count) and y.shape[i + 2] != count:
                y = y.narrow(i + 2, skips[i - call.rank], count)
        results.append(y)
    return results if call.return_indices else results[0]
