"""PyTorch: eager, except that Keras infers shapes on tensors without data."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from keras import tree

from transom.legacy import scopes
from transom.legacy.native.base import (
    LONGEST_SHAPE,
    VJP_REMEDY,
    Native,
    Step,
    Tensor,
    unrolled_scan,
)


class ReversibleSizes(torch.Tensor):
    """A shape, or a vector computed from one. Unlike other tensors, it takes a negative step."""

    def __getitem__(self, key: Any) -> Tensor:
        only = key[0] if isinstance(key, tuple) and len(key) == 1 else key
        if isinstance(only, slice) and (only.step or 1) < 0:
            key = list(range(len(self)))[only]
        return super().__getitem__(key)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # By default, everything that a shape ever touched would be of this class.
        with torch._C.DisableTorchFunctionSubclass():
            return _reversible(func(*args, **(kwargs or {})))


def _reversible(x: Any) -> Any:
    if type(x) is torch.Tensor and x.ndim == 1 and len(x) <= LONGEST_SHAPE and not x.requires_grad:
        return x.as_subclass(ReversibleSizes)
    return x


class TorchNative(Native):
    def tracing(self) -> bool:
        return torch.compiler.is_compiling()

    def known(self, x: Tensor) -> np.ndarray | None:
        return None if self.tracing() or scopes.inferring_shapes() else super().known(x)

    def operand(self, x: np.ndarray) -> Any:
        return x[()]  # A tensor takes NumPy's scalars, but none of its arrays.

    def reversible(self, x: Tensor) -> Tensor:
        return _reversible(x)

    def print(self, x: Tensor, message: str, summarize: int) -> None:
        torch.compiler.disable(super().print)(x, message, summarize)

    def writes(self, x: Tensor) -> int:
        return 0 if self.tracing() or x.is_inference() else x._version

    def sizes_stay_on_host(self) -> bool:
        return scopes.inferring_shapes()

    def shape(self, x: Tensor) -> Tensor:
        if self.sizes_stay_on_host():
            return np.array(x.shape, "int32")
        return _reversible(torch.tensor(x.shape, dtype=torch.int32, device=x.device))

    def scan(self, step: Step, carry: Any, sequences: list[Tensor]) -> tuple[Any, Any]:
        if not scopes.inferring_shapes():
            return unrolled_scan(step, carry, sequences)
        carry, first = step(carry, [x[0] for x in sequences])  # One step shows every shape.
        return carry, tree.map_structure(lambda y: y.expand(len(sequences[0]), *y.shape), first)

    @contextmanager
    def pinned_draws(self, key: int) -> Iterator[None]:
        # Keras's unseeded dropout draws from PyTorch's own generators.
        device = torch.accelerator.current_accelerator(check_available=True)
        indices = [torch.accelerator.current_device_index()] if device else []
        forked = torch.random.fork_rng(indices, device_type=device.type if device else "cpu")
        with super().pinned_draws(key), forked:
            torch.default_generator.manual_seed(key)
            if device:
                torch.get_device_module(device).manual_seed(key)
            yield

    def fresh_seed(self, seed: int | None) -> Tensor:
        if seed is None:
            return torch.randint(2**30, (2,), device="cpu")
        return super().fresh_seed(seed)

    def beam_search(
        self, scores: Tensor, lengths: Tensor, width: int, paths: int
    ) -> tuple[Tensor, Tensor]:
        if scopes.inferring_shapes():
            batch, steps, _ = scores.shape
            return lengths.new_zeros(paths, batch, steps), scores.new_zeros(batch, paths)
        return torch.compiler.disable(super().beam_search)(scores, lengths, width, paths)

    def gradients(self, losses: list[Tensor], variables: list[Tensor]) -> list[Tensor | None]:
        if scopes.inferring_shapes():
            return [torch.zeros_like(x) for x in variables]
        for name, tensors in (("loss", losses), ("variables", variables)):
            if not all(x.requires_grad for x in tensors):
                raise NotImplementedError(
                    f"K.gradients needs PyTorch's autograd, which did not record `{name}`. Call "
                    "requires_grad_() on the inputs before computing the loss, outside "
                    f"torch.no_grad(). Or: {VJP_REMEDY}"
                )
        sums = [loss.sum() for loss in losses]
        return list(torch.autograd.grad(sums, variables, create_graph=True, allow_unused=True))

    def differentiate(
        self, function: Callable[[list[Tensor]], Tensor], points: list[Tensor]
    ) -> list[Tensor]:
        # Not torch.func, which refuses `keras.ops.custom_gradient` and the reading of values.
        nested = torch.is_grad_enabled()
        with torch.enable_grad():
            value = function([x.requires_grad_() for x in points])
        if not value.requires_grad:
            return [torch.zeros_like(x) for x in points]
        return list(torch.autograd.grad(value, points, create_graph=nested, materialize_grads=True))

    def inference(self) -> AbstractContextManager[Any]:
        return torch.no_grad()

    def is_sparse(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and x.layout != torch.strided

    def to_dense(self, x: Tensor) -> Tensor:
        return x.to_dense()
