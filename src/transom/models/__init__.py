"""Whole models on the kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

from transom.backends.foreign import is_jax_function, is_torch_module
from transom.geometry.arguments import show
from transom.models.options import allows_winograd

__all__: list[str] = []

ModelT = TypeVar("ModelT", bound=Callable[..., Any])


def accelerate(model: ModelT, *, algorithm: str = "auto") -> ModelT:
    """Run a model's convolutions and pools on Transom's kernels, wherever those are faster.

    Values and gradients stay the same within rounding. Tensors on other devices, and whatever is
    exported, keep to the framework's own operations.

    Args:
        model: A `torch.nn.Module`, which is changed in place and returned. Its classes, parameters
            and `state_dict` stay as they are. Or a JAX function, for which another is returned.
        algorithm: "auto", or "direct" to keep out Winograd's algorithm, which rounds differently.

    Examples:
        >>> import torch
        >>> model = tr.accelerate(torch.nn.Conv2d(3, 8, 3))
        >>> model(torch.ones(1, 3, 32, 32)).shape
        torch.Size([1, 8, 30, 30])
    """
    winograd = allows_winograd(algorithm)
    if is_torch_module(model):
        from transom.models import torch

        return torch.accelerate(model, winograd)
    if is_jax_function(model):
        from transom.models import jax

        return jax.accelerate(model, winograd)
    raise TypeError(
        f"model={show(model)} is a {type(model).__name__}, but accelerate takes a torch.nn.Module, "
        "or a function of JAX arrays once jax has been imported. Pass one of those."
    )
