"""PyTorch's transforms, on flat tuples of tensors."""

from collections.abc import Callable
from typing import Any

import torch

Tensors = tuple[torch.Tensor, ...]

zeros_like = torch.zeros_like


def holds_arrays(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def jvp(fun: Callable[..., Any], primals: Tensors, tangents: Tensors) -> Any:
    # A tangent is copied into its primal's strides, which fails where those overlap (`expand`).
    primals = tuple([x.contiguous() if 0 in x.stride() else x for x in primals])
    return torch.func.jvp(fun, primals, tangents, has_aux=True)


def vjp(fun: Callable[..., Any], primals: Tensors) -> Any:
    return torch.func.vjp(fun, *primals, has_aux=True)


def vmap(fun: Callable[..., Tensors], arrays: Tensors) -> Tensors:
    return torch.func.vmap(fun, randomness="different")(*arrays)
