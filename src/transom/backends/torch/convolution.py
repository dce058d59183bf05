"""PyTorch's convolutions, on canonical arrays."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from transom.backends import onednn
from transom.backends.torch.context import FLOATS, Context, channels_first, channels_last
from transom.geometry.axis import Axis
from transom.geometry.sizes import is_zero, known
from transom.lowering.spare_channel import with_spare_channel
from transom.spec.backend import Runner
from transom.spec.call import Call

_FORWARD = (torch.conv1d, torch.conv2d, torch.conv3d)
_TRANSPOSED = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)
_KERNEL_GRAD = (
    torch.nn.grad.conv1d_weight,
    torch.nn.grad.conv2d_weight,
    torch.nn.grad.conv3d_weight,
)
_LONGEST_STRIDE = 2**15


def unsupported_conv(context: Context, call: Call, dtype: str) -> str | None:
    if reason := _unfit_arrays(call, dtype):
        return reason
    if call.repeats or not all(_is_symmetric(axis) for axis in call.axes):
        return "PyTorch's convolution pads both ends alike, with zeros"
    return onednn.unsupported(call) if _on_onednn(context) else None


def unsupported_transpose(context: Context, call: Call, dtype: str) -> str | None:
    if reason := _unfit_arrays(call, dtype):
        return reason
    if call.repeats:
        return "PyTorch's transposed convolution only crops its padding"
    if not all(known(axis.pad[0], _tail(axis)) and _crop(axis) >= 0 for axis in call.axes):
        return "PyTorch's transposed convolution cannot add these zeros"
    if any(axis.stride > _LONGEST_STRIDE for axis in call.axes):
        return "PyTorch's transposed convolution may end the process at so long a stride"
    return onednn.unsupported(call) if _on_onednn(context) else None


def unsupported_kernel_grad(context: Context, call: Call, dtype: str) -> str | None:
    if context.exported:
        return "other runtimes lack PyTorch's kernel gradient"
    return unsupported_conv(context, call, dtype)


def _unfit_arrays(call: Call, dtype: str) -> str | None:
    if call.rank > 3:
        return "PyTorch convolves at most 3 spatial axes"
    if dtype not in FLOATS:
        return f"PyTorch's convolution is for real floating types, not {dtype}"
    if any(is_zero(size) for size in (call.channels, call.filters, *call.sizes)):
        return "PyTorch's convolution takes no empty axis"
    if call.per_example and not (known(call.batch) and call.batch > 0):
        return "PyTorch needs a known, non-empty batch for a kernel per example"
    return None


def _on_onednn(context: Context) -> bool:
    return context.cpu and not context.exported


def _sparing(run: Runner) -> Runner:
    """Adds a channel where oneDNN needs one. Each of the three has `conv` among its derivatives."""

    def guarded(b: Any, call: Call, *operands: Tensor | None) -> Tensor:
        if b.context.cpu and onednn.needs_spare_channel(call):
            return with_spare_channel(run, b, call, *operands)
        return run(b, call, *operands)

    return guarded


@_sparing
def conv(b: Any, call: Call, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    learns = x.dtype == torch.bfloat16 and _on_onednn(b.context) and _may_learn(kernel)
    if learns and onednn.kernel_grad_fails_in_bfloat16(call):
        bias = None if bias is None else bias.float()
        return conv(b, call, x.float(), kernel.float(), bias).to(x.dtype)
    arrays = _enter(call, x), *_weights(call, kernel, bias)
    return _leave(call, _FORWARD[call.rank - 1](*arrays, *_settings(call)))


def conv_in_own_order(call: Call) -> Callable[..., Tensor]:
    forward, settings = _FORWARD[call.rank - 1], _settings(call)
    return lambda x, kernel, bias=None: forward(x, _plain_strides(call, kernel), bias, *settings)


@_sparing
def transpose(b: Any, call: Call, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    stride, _, dilation, groups = _settings(call)
    crops = [_crop(axis) for axis in call.axes]
    extra = [max(crop - _tail(axis), 0) for crop, axis in zip(crops, call.axes)]
    arrays = _enter(call, x), *_weights(call, kernel, bias)
    y = _TRANSPOSED[call.rank - 1](*arrays, stride, crops, extra, groups, dilation)
    for dim, (crop, axis) in enumerate(zip(crops, call.axes), 2):
        if crop != axis.pad[0] or crop < _tail(axis):
            y = y.narrow(dim, axis.pad[0] - crop, axis.size)
    return _leave(call, y)


@_sparing
def kernel_grad(b: Any, call: Call, x: Tensor, grad: Tensor) -> Tensor:
    x, grad = [_enter(call, each) for each in (x, grad)]
    spatial = range(2, call.rank + 2)
    shape = (grad.shape[1], call.channels // call.groups, *call.window)
    kernel = _plain_strides(call, _KERNEL_GRAD[call.rank - 1](x, shape, grad, *_settings(call)))
    if not call.per_example:
        return kernel.permute(*spatial, 1, 0)
    kernel = kernel.unflatten(0, (call.batch, call.filters))
    return kernel.permute(0, *[dim + 1 for dim in spatial], 2, 1)


def _settings(call: Call) -> tuple[list[int], list[int], list[int], int]:
    """The stride, padding, dilation and groups."""
    stride, dilation = [axis.stride for axis in call.axes], [axis.dilation for axis in call.axes]
    return stride, [axis.pad[0] for axis in call.axes], dilation, _groups(call)


def _groups(call: Call) -> int:
    return call.groups * call.batch if call.per_example else call.groups


def _weights(call: Call, kernel: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if call.per_example:
        kernel = kernel.movedim((call.rank + 2, call.rank + 1), (1, 2)).flatten(0, 1)
        bias = None if bias is None else bias.repeat(call.batch)
    else:
        kernel = kernel.permute(call.rank + 1, call.rank, *range(call.rank))
    return _plain_strides(call, kernel), bias


def _may_learn(kernel: Tensor) -> bool:
    """Whether the kernel's gradient may be taken. Under `vmap`, a tensor does not show that."""
    wanted = kernel.requires_grad or torch._C._are_functorch_transforms_active()
    return wanted and torch.is_grad_enabled()


def _enter(call: Call, x: Tensor) -> Tensor:
    """Channels first; and with a kernel for each example, one example with a group for each."""
    x = channels_first(x)
    return x.flatten(0, 1).unsqueeze(0) if call.per_example else x


def _leave(call: Call, y: Tensor) -> Tensor:
    return channels_last(y[0].unflatten(0, (call.batch, -1)) if call.per_example else y)


def _plain_strides(call: Call, kernel: Tensor) -> Tensor:
    """With an axis of size 1, PyTorch can misread a kernel's memory format in the backward pass."""
    if kernel.shape[0] == _groups(call) or 1 in kernel.shape[1:]:
        return kernel.flatten().view(kernel.shape)  # `contiguous` leaves such an axis's stride.
    return kernel


def _is_symmetric(axis: Axis) -> bool:
    return known(*axis.pad) and axis.pad[0] == axis.pad[1] and axis.pad[0] >= 0


def _tail(axis: Axis) -> int:
    """How much of a transposed convolution's full result is cut from its high end."""
    return axis.reach - axis.pad[0] - axis.size


def _crop(axis: Axis) -> int:
    """The most that PyTorch may cut from both ends; `output_padding` gives back under a stride."""
    return min(axis.pad[0], _tail(axis) + axis.stride - 1)
