"""The circumstances of a PyTorch call, and the step between canonical and PyTorch's axes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad

from transom.spec.dtypes import HALF

FLOATS = ("float32", "float64", *HALF)
DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
_PLAIN, _NO_DISPATCH = (Tensor, torch.nn.Parameter), Tensor.__torch_dispatch__


class Context(NamedTuple):
    """What decides, besides the call itself, how a tensor is best computed with."""

    device: torch.device
    #: The kind of device, such as "cuda" or "mps".
    platform: str
    cpu: bool
    #: Whether a graph is being recorded, so that sizes may be symbolic.
    traced: bool
    #: Whether the graph may be for another runtime, which lacks PyTorch's rarer operations.
    exported: bool
    #: Whether the tensor is ordinary memory: not traced, and under no `torch.func` transform.
    plain: bool
    #: Whether a derivative with respect to the tensor may be taken.
    tracked: bool
    #: The dtype of the autocast that holds for the device, or "".
    autocast: str
    #: The tensor's number of axes if it is in a channels-last memory format, else -1.
    channels_last_ndim: int
    #: Whether it is traced in a way that can follow an operator of Transom's.
    opaque: bool = False


def context_of(x: Tensor) -> Context:
    jit = torch.jit.is_tracing()
    traced = torch.compiler.is_compiling() or jit or type(x) not in _PLAIN
    exported = traced and (jit or torch.compiler.is_exporting())
    plain = not traced and not torch._C._are_functorch_transforms_active()
    tracked = (
        not plain
        or (x.requires_grad and torch.is_grad_enabled())
        or forward_ad.unpack_dual(x).tangent is not None
    )
    device, platform = x.device, platform_of(x)
    cpu = platform == "cpu"
    if x.is_cpu:
        casts = torch.is_autocast_enabled("cpu")
    else:
        casts = not x.is_meta and _autocasts(device.type)
    autocast = NAMES[torch.get_autocast_dtype(device.type)] if casts else ""
    channels_last_ndim = x.ndim if _is_channels_last(x) else -1
    opaque = traced and not exported and can_take_operator([x])
    facts = traced, exported, plain, tracked, autocast, channels_last_ndim, opaque
    return Context(device, platform, cpu, *facts)


def platform_of(x: Tensor) -> str:
    return "cpu" if x.is_cpu else x.device.type


def is_ordinary(tensors: Sequence[Tensor | None], cpu: bool = True) -> bool:
    """Whether the tensors' values are just what lies in their memory, and no mode is watching.

    With `cpu`, that must be the memory of the host.
    """
    for x in tensors:
        if x is not None and not (type(x) in _PLAIN and torch._C._has_storage(x)):
            return False
        if x is not None and cpu and not x.is_cpu:
            return False
        if x is not None and (x.is_neg() or x.is_conj() or x._is_zerotensor()):
            return False
    return not _has_dispatch_mode()


def _has_dispatch_mode() -> bool:
    early = torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
    return early or torch._C._len_torch_dispatch_stack() > 0


def can_launch(tensors: Sequence[Tensor | None], cpu: bool = True) -> bool:
    """Whether the tensors are ordinary, once `torch.func` has unwrapped them."""
    if not torch._C._are_functorch_transforms_active():
        return is_ordinary(tensors, cpu)
    # `functionalize` has no rule for an `autograd.Function`, and inside that function's `jvp`
    # the tangents of an outer `jvp` are dropped.
    kinds = [each.key() for each in _functorch.get_interpreter_stack()]
    kind = _functorch.TransformType
    if kind.Functionalize in kinds or kinds.count(kind.Jvp) > 1:
        return False
    return is_ordinary([x if x is None else torch.func.debug_unwrap(x) for x in tensors], cpu)


def can_take_operator(tensors: Sequence[Tensor | None]) -> bool:
    """Whether `torch.compile` or a tensor's subclass can be given an operator of Transom's.

    An operator has no rule for forward mode or for `torch.func`, and would give zero tangents.
    """
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return False
    given = [x for x in tensors if x is not None]
    if torch.compiler.is_dynamo_compiling():
        return all(type(x) in _PLAIN and x.is_cpu for x in given)
    plain = all(x.is_cpu and type(x).__torch_dispatch__ is _NO_DISPATCH for x in given)
    return plain and not torch.compiler.is_compiling() and not _has_dispatch_mode()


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


# An older torch.compile cannot trace it, and any has a guard on the state of autocast.
_autocasts._dynamo_marked_constant = True  # type: ignore[attr-defined]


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
