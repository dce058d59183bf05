"""PyTorch's primitives, eager or traced."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import _functorch
from torch.utils._python_dispatch import _disable_current_modes

from transom.backends.torch import jit, memory, transforms
from transom.backends.torch.context import (
    DTYPES,
    NAMES,
    Context,
    channels_first,
    channels_last,
    is_ordinary,
    without_autocast,
)
from transom.geometry.padding import Pair
from transom.geometry.sizes import Fixable, Shape, Size, known
from transom.spec.backend import Backend
from transom.spec.dtypes import HALF

Fixable.register(torch.SymInt)

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_MOST_PRODUCTS = 1 << 24


def _on_bits(x: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """Move elements about, as signed integers where PyTorch cannot gather their own type."""
    return move(x.view(_SIGNED[x.dtype])).view(x.dtype) if x.dtype in _SIGNED else move(x)


def _integer_matmul(a: Tensor, b: Tensor) -> Tensor:
    """Accelerators multiply no integer matrices, so this sums products, a few terms at a time."""
    a, b = a.unsqueeze(-1), b.unsqueeze(-3)
    if not known(*a.shape, *b.shape):
        return (a * b).sum(-2)
    terms = max(_MOST_PRODUCTS * a.shape[-2] // max(a.numel() * b.shape[-1], 1), 1)
    sums = ((p * q).sum(-2) for p, q in zip(a.split(terms, -2), b.split(terms, -2)))
    return sum(sums, next(sums))


def _is_stand_in(x: Any) -> bool:
    """Whether `x` has values only inside a `vmap` or a trace, and so cannot outlive it."""
    if type(x) in (Tensor, torch.nn.Parameter):
        return _functorch.is_functorch_wrapped_tensor(x)
    return isinstance(x, Tensor)


class TorchPrimitives(Backend):
    """PyTorch in the circumstances of one tensor."""

    name = "PyTorch"
    transforms = transforms
    memory = memory
    array_types = (Tensor, torch.nn.Parameter)
    context: Context

    def __init__(self, context: Context, engine: str) -> None:
        self.context, self.device, self.engine = context, context.device, engine
        self.eager, self.differentiable = not context.traced, context.tracked
        if context.platform == "mps":
            self.widest_float = "float32"

    def autocast(self, dtype: str) -> str:
        if self.context.autocast and (dtype == "float32" or dtype in HALF):
            return self.context.autocast
        return dtype

    def finish(self, x: Tensor) -> Tensor:
        # As in PyTorch's own operations, a channels-last input gives a channels-last result.
        if x.ndim == self.context.channels_last_ndim:
            return channels_first(channels_last(x).contiguous())
        return x.contiguous()

    def check_out(self, out: Any, inputs: Sequence[Tensor]) -> None:
        memory.check_out(self.context, out, inputs)

    def shape(self, x: Tensor) -> Shape:
        if self.context.exported and torch.jit.is_tracing():
            return jit.shape(x)
        return tuple(x.shape)

    def _sizes(self, shape: Sequence[Size]) -> Sequence[Size]:
        if self.context.exported and torch.jit.is_tracing():
            return jit.recorded(shape)
        return shape

    def dtype(self, x: Tensor) -> str:
        return NAMES[x.dtype]

    def from_numpy(self, x: np.ndarray) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return torch.as_tensor(x, device=self.device)
        if x.dtype.name == "bfloat16":
            return torch.tensor(x.astype(np.float32), dtype=torch.bfloat16, device=self.device)
        if x.dtype.name not in DTYPES:
            raise TypeError(f"PyTorch has no dtype {x.dtype}. Convert the array to a numeric one.")
        if x.dtype == np.float64:
            x = x.astype(self.widest_float, copy=False)
        # A copy, since PyTorch takes no read-only, reversed or byte-swapped array.
        return torch.as_tensor(np.array(x, x.dtype.name, order="C"), device=self.device)

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)

    def constant(self, x: Any) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return self._copy(x)
        # An inference tensor could not be saved for a later backward pass.
        with torch.inference_mode(False):
            while isinstance(x, Tensor) and _functorch.is_gradtrackingtensor(x):
                x = _functorch.get_unwrapped(x)
            if _is_stand_in(x):
                return self._copy(x)
            # Or else the copy would belong to whichever transform or tracer is active.
            with torch._C._DisableFuncTorch(), _disable_current_modes():
                return self._copy(x)

    def _copy(self, x: Any) -> Tensor:
        return (x.detach() if isinstance(x, Tensor) else self.from_numpy(x)).clone()

    def arange(self, count: Size) -> Tensor:
        return torch.arange(count, device=self.device)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == DTYPES[dtype] else x.to(DTYPES[dtype])

    def reshape(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        return x.reshape(self._sizes(shape))

    def permute(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x.permute(order)

    def broadcast(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        return x.expand(self._sizes(shape))

    def pad(self, x: Tensor, pads: Sequence[Pair], value: Any = 0) -> Tensor:
        # PyTorch lists the last axis first. `F.pad` would round a large integer value.
        return torch.constant_pad_nd(x, [width for pair in pads[::-1] for width in pair], value)

    def concat(self, arrays: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(arrays), axis)

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return _on_bits(x, lambda bits: bits.index_select(axis, indices))

    def take_along(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return _on_bits(x, lambda bits: bits.gather(axis, indices))

    def where(self, condition: Tensor, a: Tensor, b: Any) -> Tensor:
        return torch.where(condition, a, b)

    def sum(self, x: Tensor, axis: int) -> Tensor:
        return x.sum(axis, dtype=x.dtype)

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        return x.argmax(axis, keepdim=True)

    def sort(self, x: Tensor) -> Tensor:
        return x.sort(1).values

    def round(self, x: Tensor) -> Tensor:
        return x.round()

    def fft(self, x: Tensor, kind: str, axis: int) -> Tensor:
        return getattr(torch.fft, kind)(x, dim=axis, norm="ortho")

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if not (self.context.cpu or a.is_floating_point() or a.is_complex()):
            return _integer_matmul(a, b)
        return without_autocast(self.context, torch.matmul, a, b)

    def eigh(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # In single precision it can fail to converge where many channels are dead.
        on_host = self.context.cpu or self.context.platform == "mps"  # Which has no `eigh`.
        values, vectors = torch.linalg.eigh(x.cpu().double() if on_host else x)
        return values.to(x), vectors.to(x)

    def flip(self, x: Tensor, axis: int) -> Tensor:
        return x.flip(axis)

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        if self.differentiable and a.is_floating_point():
            return super().maximum(a, b)  # `torch.maximum` shares a tie's gradient.
        return torch.maximum(a, b)

    def index_add(self, x: Tensor, indices: Tensor, values: Tensor, axis: int) -> Tensor:
        if self.context.exported:  # The older ONNX exporter's `index_add` takes no repeated index.
            column = indices.reshape([-1 if dim == axis else 1 for dim in range(x.ndim)])
            return x.scatter_add(axis, column.expand_as(values), values)
        return x.index_add(axis, indices, values)

    def scatter(self, x: Tensor, indices: Tensor, size: Size) -> Tensor:
        # `Tensor.scatter` lets any of equal indices win, and gives each of them the gradient.
        rows, count = x.shape
        sources = (self.arange(count) + 1).expand(rows, count)
        winners = indices.new_zeros((rows, size)).scatter_reduce(1, indices, sources, "amax")
        return self.take_along(self.pad(x, [(0, 0), (1, 0)]), winners, 1)

    def bounds(self, x: Tensor) -> tuple[int, int] | None:
        # Under a dispatch mode, which may be recording a graph, nothing is ordinary.
        if not (self.context.plain and is_ordinary([])) or x.is_meta or x.numel() == 0:
            return None
        least, greatest = (x.long() if x.dtype in _SIGNED else x).aminmax()
        return int(least), int(greatest)
