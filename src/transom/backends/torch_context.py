"""The circumstances of a PyTorch call, and the step between canonical and PyTorch's axes."""

import torch
from torch import Tensor

FLOATS = ("float32", "float64", "float16", "bfloat16")


class Context:
    """What decides, besides the call itself, how a tensor is best computed with."""

    def __init__(self, x: Tensor) -> None:
        device = x.device.type
        self.cpu = device == "cpu"
        #: Whether a graph is being recorded, so that sizes may be symbolic.
        self.traced = (
            torch.compiler.is_compiling()
            or type(x) not in (Tensor, torch.nn.Parameter)
            or torch.jit.is_tracing()
        )
        #: Whether the graph is for another runtime, which may lack PyTorch's rarer operations.
        self.exported = self.traced and (torch.compiler.is_exporting() or torch.jit.is_tracing())
        #: Whether `x` is ordinary memory: not traced, and under no `torch.func` transform.
        self.plain = not self.traced and not torch._C._are_functorch_transforms_active()
        self.autocast = (
            self.cpu or torch.amp.is_autocast_available(device)
        ) and torch.is_autocast_enabled(device)
        #: The number of axes of `x` if it is in a channels-last memory format, else -1.
        self.channels_last_ndim = x.ndim if _is_channels_last(x) else -1


def _is_channels_last(x: Tensor) -> bool:
    return (
        x.ndim in (4, 5)
        and not x.is_contiguous()
        and x.stride(1) == 1
        and x.movedim(1, -1).is_contiguous()
    )


def channels_first(x: Tensor) -> Tensor:
    return x.movedim(-1, 1)


def channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1)
