"""PyTorch: eager, except that Keras infers shapes on tensors without data."""

from typing import Any

import numpy as np
import torch
from keras import tree

from transom.legacy import scopes
from transom.legacy.native.base import VJP_REMEDY, Native, Step, Tensor, unrolled_scan


class Torch(Native):
    def tracing(self) -> bool:
        return torch.compiler.is_compiling()

    def known(self, x: Tensor) -> np.ndarray | None:
        return None if self.tracing() or scopes.inferring_shapes() else super().known(x)

    def writes(self, x: Tensor) -> int:
        return 0 if self.tracing() or x.is_inference() else x._version

    def sizes_stay_on_host(self) -> bool:
        return scopes.inferring_shapes()

    def shape(self, x: Tensor) -> Tensor:
        if self.sizes_stay_on_host():
            return np.array(x.shape, "int32")
        return torch.tensor(x.shape, dtype=torch.int32, device=x.device)

    def scan(self, step: Step, carry: Any, sequences: list[Tensor]) -> tuple[Any, Any]:
        if not scopes.inferring_shapes():
            return unrolled_scan(step, carry, sequences)
        carry, first = step(carry, [x[0] for x in sequences])  # One step shows every shape.
        return carry, tree.map_structure(lambda y: y.expand(len(sequences[0]), *y.shape), first)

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

    def is_sparse(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and x.layout != torch.strided

    def to_dense(self, x: Tensor) -> Tensor:
        return x.to_dense()
