"""The circumstances of a PyTorch call, and the step between canonical and PyTorch's axes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

HALF = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALF)


class Context(NamedTuple):
    """What decides, besides the call itself, how a tensor is best computed with."""

    device: torch.device
    cpu: bool
    #: Whether a graph is being recorded, so that sizes may be symbolic.
    traced: bool
    #: Whether the graph may be for another runtime, which lacks PyTorch's rarer operations.
    exported: bool
    #: Whether the tensor is ordinary memory: not traced, and under no `torch.func` transform.
    plain: bool
    #: Whether a derivative with respect to the tensor may be taken.
    tracked: bool
    autocast: bool
    #: The tensor's number of axes if it is in a channels-last memory format, else -1.
    channels_last_ndim: int


def context_of(x: Tensor) -> Context:
    jit = torch.jit.is_tracing()
    traced = torch.compiler.is_compiling() or jit or type(x) not in (Tensor, torch.nn.Parameter)
    exported = traced and (jit or torch.compiler.is_exporting())
    plain = not traced and not torch._C._are_functorch_transforms_active()
    tracked = (
        not plain
        or (x.requires_grad and torch.is_grad_enabled())
        or unpack_dual(x).tangent is not None
    )
    device, cpu = x.device, x.is_cpu
    if cpu:
        autocast = torch.is_autocast_enabled("cpu")
    else:
        autocast = not x.is_meta and _autocasts(device.type)
    channels_last_ndim = x.ndim if _is_channels_last(x) else -1
    return Context(device, cpu, traced, exported, plain, tracked, autocast, channels_last_ndim)


def is_dense(x: Tensor) -> bool:
    return x.layout == torch.strided and not x.is_nested and not x.is_quantized


def without_autocast(context: Context, function: Callable[..., Any], *arguments: Any) -> Any:
    """The working dtype is settled already, and autocast would round partial sums."""
    if not context.autocast:
        return function(*arguments)
    with torch.autocast(context.device.type, enabled=False):
        return function(*arguments)


def _autocasts(device: str) -> bool:
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def _is_channels_last(x: Tensor) -> bool:
    # `vmap` refuses `is_contiguous(memory_format=...)`.
    return (
        x.ndim in (4, 5)
        and not x.is_contiguous()
        and x.stride(1) == 1
        and channels_last(x).is_contiguous()
    )


def channels_first(x: Tensor) -> Tensor:
    return x.movedim(x.ndim - 1, 1)  # The older ONNX exporter mistranslates a negative source.


def channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1)
