"""Patches and fold in PyTorch: strided views on a CPU, `unfold` and `fold` elsewhere."""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from transom.backends.torch_context import FLOATS, Context, channels_first, channels_last
from transom.geometry.arguments import known
from transom.geometry.call import Call


def unsupported(context: Context, call: Call, dtype: str) -> str | None:
    if any(not known(*axis.pad) or axis.pad != (0, 0) for axis in call.axes):
        return "PyTorch takes patches of an image that has its padding already"
    if context.plain or _unfolds(context, call, dtype):
        return None
    return "a traced graph is better built from slices"


def keeps_half(context: Context, call: Call, dtype: str) -> bool:
    # With padding, a mode other than "constant" would go on to add up the edges in half precision.
    return call.pad_mode == "constant" and _unfolds(context, call, dtype)


def _unfolds(context: Context, call: Call, dtype: str) -> bool:
    """Whether to use `unfold` and `fold`, which know images of floats alone."""
    if context.cpu or context.traced:
        return False
    return call.rank == 2 and dtype in FLOATS and 0 not in (call.channels, *call.sizes)


def run(context: Context, call: Call, x: Tensor, pad_value: object = 0) -> Tensor:
    if not _unfolds(context, call, str(x.dtype).removeprefix("torch.")):
        return _apply(x, call, call.op)
    settings = {
        "kernel_size": call.window,
        "dilation": tuple([axis.dilation for axis in call.axes]),
        "stride": tuple([axis.stride for axis in call.axes]),
    }
    if call.op == "patches":
        columns = functional.unfold(channels_first(x), **settings)
        columns = columns.reshape(call.batch, call.channels, *call.window, *call.positions)
        return columns.permute(0, 4, 5, 2, 3, 1)
    columns = x.permute(0, 5, 3, 4, 1, 2).flatten(4).flatten(1, 3)
    return channels_last(functional.fold(columns, call.sizes, **settings))


def _apply(x: Tensor, call: Call, op: str) -> Tensor:
    if x.requires_grad:
        return _Linear.apply(x, call, op)
    return _copy_windows(x, call) if op == "patches" else _add_windows(x, call)


class _Linear(torch.autograd.Function):
    """Patches or fold, each the other's gradient. Autograd's own would copy once for each tap."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, call: Call, op: str) -> Tensor:
        ctx.call, ctx.op = call, op
        return _apply(x.detach(), call, op)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _apply(grad, ctx.call, "fold" if ctx.op == "patches" else "patches"), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _apply(tangent, ctx.call, ctx.op)


def _windows(image: Tensor, call: Call) -> Tensor:
    """Canonical patches as a view of the image."""
    for dim, axis in enumerate(call.axes, 1):
        image = image.unfold(dim, axis.extent, axis.stride)
        if axis.dilation > 1:
            image = image[..., :: axis.dilation]
    rank = call.rank
    return image.permute(*range(rank + 1), *range(rank + 2, 2 * rank + 2), rank + 1)


def _copy_windows(image: Tensor, call: Call) -> Tensor:
    windows = _windows(image, call)
    order = call.memory_order if call.op == "patches" else ()
    return _empty(image, windows.shape, order or range(windows.ndim)).copy_(windows)


def _add_windows(patches: Tensor, call: Call) -> Tensor:
    """One strided addition for each block of taps that neighbouring windows do not share."""
    shape, rank = (call.batch, *call.sizes, call.channels), call.rank
    planar = patches.stride(-1) > patches.stride(rank)
    order = (0, rank + 1, *range(1, rank + 1)) if planar else range(rank + 2)
    half = patches.dtype in (torch.float16, torch.bfloat16)
    image = _empty(patches, shape, order, torch.float32 if half else None).zero_()
    windows = _windows(image, call)
    blocks = []
    for axis in call.axes:
        count = axis.window if axis.output_size == 1 else (axis.stride - 1) // axis.dilation + 1
        blocks.append([slice(first, first + count) for first in range(0, axis.window, count)])
    for block in itertools.product(*blocks):
        index = (slice(None),) * (rank + 1) + block
        windows[index].add_(patches[index])
    return image.to(patches.dtype)


def _empty(like: Tensor, shape: Any, order: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A new tensor whose axes lie in memory in `order`, the outermost first."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], step = step, step * max(shape[dim], 1)
    return like.new_empty_strided(shape, strides, dtype=dtype)
