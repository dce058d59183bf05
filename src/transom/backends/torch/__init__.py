"""PyTorch, eager or traced: its primitives, its own operations, and its bridge to the kernels."""

from functools import lru_cache

import torch
from torch import Tensor

from transom.backends.torch.bridge import TorchBridge
from transom.backends.torch.context import Context, context_of, is_dense
from transom.backends.torch.gpu import GpuBridge
from transom.backends.torch.primitives import TorchPrimitives
from transom.backends.torch.shortcuts import shortcut
from transom.backends.torch.tuning import TUNING


class TorchBackend(TorchPrimitives):
    tuning = TUNING

    def __init__(self, context: Context, engine: str) -> None:
        super().__init__(context, engine)
        self.spreads_by_fold = not context.cpu
        if context.plain and not context.cpu:
            self.shortcut = shortcut
        if context.plain and not (context.tracked or context.autocast):
            if context.cpu:
                self.bridge = TorchBridge(context.channels_last_ndim)
            elif context.platform == "cuda":
                self.bridge = GpuBridge(context.channels_last_ndim, context.device)


_eager_backend = lru_cache(maxsize=256)(TorchBackend)


def adopt(name: str, x: Tensor, engine: str) -> tuple[TorchBackend, Tensor]:
    """The backend of the argument `name`, and the argument."""
    if torch.compiler.is_dynamo_compiling():
        import transom.backends.torch.dynamo  # noqa: F401
    if not is_dense(x):
        raise TypeError(
            f"{name} is a sparse, nested or quantized tensor, which has no windows to slide over. "
            "Convert it first, with to_dense, to_padded_tensor or dequantize."
        )
    context = context_of(x)
    return (TorchBackend if context.traced else _eager_backend)(context, engine), x
