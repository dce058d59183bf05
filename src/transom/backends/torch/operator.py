"""The kernels as an operator of PyTorch's, which `torch.compile` and tensor subclasses can follow.

A call travels as its operation's name and a list of integers, so that its sizes may be symbolic and
a cached graph holds nothing of this process.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from transom import kernels
from transom.backends.torch import autograd
from transom.backends.torch.bridge import launch, on_canonical, result_layout
from transom.backends.torch.context import NAMES, context_of
from transom.backends.torch.primitives import TorchPrimitives
from transom.geometry.axis import Axis, Bins
from transom.geometry.padding import IGNORE, PAD_MODES
from transom.spec.cache import recall
from transom.spec.call import Call
from transom.spec.engines import KERNELS

_KERNELS = {each.op.name: each for each in kernels.IMPLEMENTATIONS}
_MODES = (*PAD_MODES, IGNORE)


def apply(call: Call, *tensors: Tensor | None) -> Any:
    """Compute a call on tensors in PyTorch's order of axes."""
    x, other, bias = [*tensors, None, None][:3]
    tracked = torch.is_grad_enabled() and x is not None and x.requires_grad
    whole = autograd.with_indices(call) if tracked else call
    y, indices = torch.ops.transom.kernel(
        x, other, bias, call.op.name, call.algorithm, _encode(whole)
    )
    return (y, indices) if call.return_indices else y


def _encode(call: Call) -> list[Any]:
    fields = [call.batch, call.channels, call.filters, call.groups]
    flags = call.per_example, call.count_padding, call.return_indices, call.fast_algorithms
    fields += [*[int(flag) for flag in flags], len(call.axes), len(call.bins)]
    for axis in call.axes:
        fields += [axis.size, axis.window, axis.stride, axis.dilation, *axis.pad, int(axis.ceil)]
        fields += [_MODES.index(axis.pad_mode), int(axis.shifted)]
    for bins in call.bins:
        fields += [bins.size, bins.output_size]
    return [*fields, *call.memory_order]


def _axis(size: int, window: int, stride: int, dilation: int, *rest: int) -> Axis:
    before, after, ceil, mode, shifted = rest
    ends = (before, after), bool(ceil), _MODES[mode], bool(shifted)
    return Axis("", size, window, stride, dilation, *ends)


def _decode(op: str, algorithm: str, fields: Sequence[Any]) -> Call:
    rest = iter(fields)

    def take(count: int) -> list[Any]:
        return [next(rest) for _ in range(count)]

    (batch, channels, filters, groups), flags, (windowed, binned) = take(4), take(4), take(2)
    axes = tuple([_axis(*take(9)) for _ in range(windowed)])
    bins = tuple([Bins("", *take(2)) for _ in range(binned)])
    per_example, count_padding, return_indices, fast = map(bool, flags)
    return Call(
        _KERNELS[op].op, batch, channels, filters, axes, bins, groups, per_example,
        count_padding, return_indices, algorithm, fast, memory_order=tuple(rest),
    )  # fmt: skip


@torch.library.custom_op(
    "transom::kernel",
    mutates_args=(),
    device_types="cpu",
    schema="(Tensor x, Tensor? other, Tensor? bias, str op, str algorithm, SymInt[] fields) "
    "-> (Tensor, Tensor)",
)
def _kernel(x: Tensor, other: Any, bias: Any, op: str, algorithm: str, fields: Any) -> Any:
    call = recall(_decode, op, algorithm, tuple(fields))
    y = launch(call, _given(x, other, bias))
    return y if call.return_indices else (y, x.new_empty((0,), dtype=torch.int64))


@_kernel.register_fake
def _shapes(x: Tensor, other: Any, bias: Any, op: str, algorithm: str, fields: Any) -> Any:
    call = _decode(op, algorithm, fields)
    layout = result_layout(call)
    indices = layout if call.return_indices else ([0], [1])
    return x.new_empty_strided(*layout), x.new_empty_strided(*indices, dtype=torch.int64)


def _given(*tensors: Tensor | None) -> Sequence[Any]:
    return tensors[: max([i for i, x in enumerate(tensors) if x is not None]) + 1]


def _set_up(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.call = _decode(*inputs[3:])
    autograd.remember(ctx, ctx.call, _given(*inputs[:3]), output)


def _backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    b = TorchPrimitives(context_of(grad)._replace(traced=True), KERNELS)
    found = autograd.gradients(run, b, ctx.call, ctx, grad, ctx.needs_input_grad[:3])
    return (*found, *[None] * (6 - len(found)))


def run(b: Any, call: Call, *operands: Any) -> Any:
    """Compute a call on canonical tensors."""
    if _KERNELS[call.op.name].unsupported(b.context, call, NAMES[operands[0].dtype]):
        call = replace(call, memory_order=())  # A gradient's own order is only a wish.
    return on_canonical(apply, call, operands)


_kernel.register_autograd(_backward, setup_context=_set_up)
