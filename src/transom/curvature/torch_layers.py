"""PyTorch's dense and convolutional modules, in the terms of the curvature functions."""

from collections import Counter
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from transom.conventions.torch import PAD_MODES
from transom.curvature.factors import input_factor, output_factor
from transom.geometry.layout import expand_layout

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def conv_settings(module: nn.Module) -> dict[str, Any]:
    """The arguments of `conv_kernel_grad` for one of `CONVOLUTIONS`."""
    return {
        "window": module.kernel_size,
        "layout": "NC*",
        "kernel_layout": "OI*",
        "stride": module.stride,
        "dilation": module.dilation,
        "padding": module.padding,
        "pad_mode": PAD_MODES[module.padding_mode],
        "groups": module.groups,
    }


@dataclass(frozen=True, eq=False)
class Layer:
    """A module whose curvature has Kronecker factors."""

    name: str
    module: nn.Module
    weight: nn.Parameter
    bias: nn.Parameter | None
    #: The arguments of `input_factor`.
    settings: dict[str, Any]

    @property
    def dtype(self) -> torch.dtype:
        """That of its factors."""
        return torch.promote_types(self.weight.dtype, torch.float32)

    @property
    def factor_shapes(self) -> list[tuple[int, int, int]]:
        dense, groups = isinstance(self.module, nn.Linear), self.settings["groups"]
        filters = self.module.out_features if dense else self.module.out_channels
        sizes = self.weight.numel() // filters + (self.bias is not None), filters // groups
        return [(groups, size, size) for size in sizes]

    def count(self, y: Tensor) -> tuple[int, int]:
        """The examples in a result, and their positions in all."""
        y = self._batched(y)
        batch, positions, _ = expand_layout(self.settings["layout"], y.ndim, "y").split(y.shape)
        return prod(batch), prod(batch) * prod(positions)

    def input_factor(self, x: Tensor) -> Tensor:
        """The mean of `a aᵀ` over examples and positions. It has a row for any bias."""
        return input_factor(self._batched(x), bias=self.bias is not None, **self.settings)

    def output_factor(self, grad: Tensor) -> Tensor:
        """The mean over examples of `Σₜ g gᵀ`."""
        layout, groups = self.settings["layout"], self.settings["groups"]
        return output_factor(self._batched(grad), layout=layout, groups=groups)

    def _batched(self, x: Tensor) -> Tensor:
        """PyTorch's own modules also take one example without its batch axis."""
        single = isinstance(self.module, (nn.Linear, *CONVOLUTIONS)) and x.ndim < self.weight.ndim
        return x[None] if single else x


def find_layers(model: nn.Module) -> list[Layer]:
    """The layers whose parameters are real, and belong to no other module."""
    owners = Counter([p for module in model.modules() for p in module.parameters(recurse=False)])
    # Attention uses the parameters of this layer, but never calls it.
    uncalled = {m.out_proj for m in model.modules() if isinstance(m, nn.MultiheadAttention)}
    layers = []
    for name, module in model.named_modules():
        settings = _settings(module)
        # A parametrized weight is not among these, since it is computed from other parameters.
        own = dict(module.named_parameters(recurse=False))
        if settings is None or "weight" not in own or module in uncalled:
            continue
        if all(owners[p] == 1 and p.is_floating_point() and p.numel() for p in own.values()):
            layers.append(Layer(name, module, own["weight"], own.get("bias"), settings))
    return layers


def _settings(module: nn.Module) -> dict[str, Any] | None:
    """`None` for any other module. A subclass with a `forward` of its own may compute anything."""
    owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
    if owner is nn.Linear:
        return {"window": 1, "layout": "N*C", "kernel_layout": "OI*", "groups": 1}
    if owner in CONVOLUTIONS:
        return conv_settings(module)
    if vars(owner).get("op") == "conv":  # Transom's own `Conv`, whose package imports this one.
        settings = {"window": module.window, **module._arguments()}
        del settings["algorithm"]
        return settings
    return None
