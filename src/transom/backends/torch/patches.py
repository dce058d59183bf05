"""Patches and fold in PyTorch: strided views on a CPU, `unfold` and `fold` elsewhere."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from transom.backends.torch.context import FLOATS, Context, channels_first, channels_last
from transom.geometry.arrangement import packed_strides
from transom.spec.call import Call
from transom.spec.operations import adjoint


def unsupported(context: Context, call: Call, dtype: str) -> str | None:
    if context.traced or (context.cpu and not context.plain):
        return "a traced graph is better built from slices"
    if call.repeats or any(min(axis.pad) < 0 for axis in call.axes):
        return "PyTorch pads patches with a constant, and cannot crop"
    if context.cpu:
        return None
    if call.rank != 2 or dtype not in FLOATS or 0 in (call.channels, *call.sizes):
        return "PyTorch unfolds images of floats alone"
    return None


def patches(b: Any, call: Call, x: Tensor, pad_value: Any = 0) -> Tensor:
    if b.context.cpu:
        return _apply(x, call, call.memory_order, pad_value)
    return _unfold(call, x, pad_value)


def fold(b: Any, call: Call, x: Tensor) -> Tensor:
    return _apply(x, call, _memory_order(x), 0) if b.context.cpu else _fold(call, x)


def _settings(call: Call) -> dict[str, Any]:
    symmetric = all(axis.pad[0] == axis.pad[1] for axis in call.axes)
    return {
        "kernel_size": call.window,
        "dilation": [axis.dilation for axis in call.axes],
        "stride": [axis.stride for axis in call.axes],
        "padding": [axis.pad[0] if symmetric else 0 for axis in call.axes],
    }


def _unfold(call: Call, x: Tensor, pad_value: Any) -> Tensor:
    x, settings = channels_first(x), _settings(call)
    pads = [*call.axes[1].pad, *call.axes[0].pad]
    # Only the default is an integer here: any other zero might be a negative one.
    if any(pads) and not (type(pad_value) is int and any(settings["padding"])):
        x, settings["padding"] = functional.pad(x, pads, value=pad_value), 0
    columns = functional.unfold(x, **settings)
    columns = columns.reshape(call.batch, call.channels, *call.window, *call.positions)
    return columns.permute(0, 4, 5, 2, 3, 1)


def _fold(call: Call, x: Tensor) -> Tensor:
    columns, settings = x.permute(0, 5, 3, 4, 1, 2).flatten(4).flatten(1, 3), _settings(call)
    if any(settings["padding"]):
        return channels_last(functional.fold(columns, call.sizes, **settings))
    padded = functional.fold(columns, call.prepadded().sizes, **settings)
    return _inside(channels_last(padded), call)


def _apply(x: Tensor, call: Call, order: Sequence[int], pad_value: Any) -> Tensor:
    """Patches, or their fold. `order` is that of the patches' axes in memory."""
    return (_Linear.apply if x.requires_grad else _move)(x, call, order, pad_value)


def _move(x: Tensor, call: Call, order: Sequence[int], pad_value: Any) -> Tensor:
    return _add_windows(x, call) if call.op.transposed else _copy_windows(x, call, order, pad_value)


class _Linear(torch.autograd.Function):
    """Patches or fold, each the other's gradient. Autograd's own would copy once for each tap."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, call: Call, order: Sequence[int], pad_value: Any) -> Tensor:
        ctx.call, ctx.order = call, order
        return _move(x, call, order, pad_value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (operand,) = ctx.call.op.operands
        return _apply(grad, adjoint(ctx.call, operand)[0], ctx.order, 0), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _apply(tangent, ctx.call, ctx.order, 0)


def _copy_windows(image: Tensor, call: Call, order: Sequence[int], pad_value: Any) -> Tensor:
    """One strided copy, from an image whose memory runs the same way as the patches'."""
    if any(axis.pad != (0, 0) for axis in call.axes):
        padded = _empty_image(image, call, order, image.dtype).fill_(pad_value)
        _inside(padded, call).copy_(image)
        image = padded
    windows = _windows(image, call)
    return _empty(image, windows.shape, order, image.dtype).copy_(windows)


def _add_windows(patches: Tensor, call: Call) -> Tensor:
    """One strided addition for each block of taps that neighbouring windows do not share."""
    half = patches.dtype in (torch.float16, torch.bfloat16)
    dtype = torch.float32 if half else patches.dtype
    padded = _empty_image(patches, call, _memory_order(patches), dtype).zero_()
    windows = _windows(padded, call)
    blocks = []
    for dim, axis in enumerate(call.axes, call.rank + 1):
        count = axis.window if axis.output_size == 1 else (axis.stride - 1) // axis.dilation + 1
        starts = range(0, axis.window, count)
        blocks.append([(dim, first, min(count, axis.window - first)) for first in starts])
    for block in itertools.product(*blocks):
        target, source = windows, patches
        for taps in block:
            target, source = target.narrow(*taps), source.narrow(*taps)
        target.add_(source)
    # Autograd lets nobody write to a view that was made inside a `Function`.
    return _inside(padded, call).to(patches.dtype, copy=True)


def _windows(padded: Tensor, call: Call) -> Tensor:
    """Canonical patches as a view of a padded image."""
    for dim, axis in enumerate(call.axes, 1):
        padded = padded.unfold(dim, axis.extent, axis.stride)
        if axis.dilation > 1:
            padded = padded[..., :: axis.dilation]
    rank = call.rank
    return padded.permute(*range(rank + 1), *range(rank + 2, 2 * rank + 2), rank + 1)


def _inside(padded: Tensor, call: Call) -> Tensor:
    for dim, axis in enumerate(call.axes, 1):
        padded = padded.narrow(dim, axis.pad[0], axis.size)
    return padded


def _memory_order(x: Tensor) -> list[int]:
    strides = x.stride()
    return sorted(range(x.ndim), key=lambda dim: -strides[dim])


def _empty_image(like: Tensor, call: Call, order: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A padded image whose axes lie in memory as they do in patches of `order`."""
    rank = call.rank
    shape = (call.batch, *[axis.padded_size for axis in call.axes], call.channels)
    kept = [min(dim, rank + 1) for dim in order if not rank < dim <= 2 * rank]
    return _empty(like, shape, kept, dtype)


def _empty(like: Tensor, shape: Sequence[int], order: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A new tensor whose axes lie in memory in `order`, the outermost first."""
    strides = packed_strides([max(size, 1) for size in shape], order, 1)
    return like.new_empty_strided(shape, strides, dtype=dtype)
