"""ResNet-18 in `torch.nn.functional`: the example's peer, and its oracle in the tests."""

from collections.abc import Callable
from functools import cache, partial
from itertools import product

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..rows import Runner
from .pytorch import FORMATS, tensor

Weights = dict[str, np.ndarray]
#: Applies the convolution and the batch norm of these names: (x, conv, norm, stride).
Layer = Callable[[torch.Tensor, str, str, int], torch.Tensor]


def _norm(weights: Weights, name: str) -> list[torch.Tensor]:
    parts = ("running_mean", "running_var", "weight", "bias")
    return [torch.tensor(weights[f"{name}.{part}"]) for part in parts]


def plain_layers(weights: Weights) -> Layer:
    """Convolve, then normalise, as the network was trained."""

    def layer(x, conv, norm, stride):
        kernel = torch.tensor(weights[f"{conv}.weight"])
        y = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(y, *_norm(weights, norm))

    return layer


def fused_layers(weights: Weights, memory_format: str) -> Layer:
    """Fold each batch norm into its kernel on first use, as Transom's example does."""

    @cache
    def fuse(conv, norm):
        mean, variance, scale, shift = _norm(weights, norm)
        kernel = torch.tensor(weights[f"{conv}.weight"])
        kernel, bias = fuse_conv_bn_weights(kernel, None, mean, variance, 1e-5, scale, shift)
        if memory_format == "channels-last":
            kernel = kernel.contiguous(memory_format=torch.channels_last)
        return kernel.detach(), bias.detach()

    def layer(x, conv, norm, stride):
        kernel, bias = fuse(conv, norm)
        return functional.conv2d(x, kernel, bias, stride, padding=kernel.shape[-1] // 2)

    return layer


@torch.inference_mode()
def logits(weights: Weights, layer: Layer, x: torch.Tensor) -> torch.Tensor:
    """Classify NCHW images."""
    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu_(), 3, stride=2, padding=1)
    for stage, block in product((1, 2, 3, 4), (0, 1)):
        at = f"layer{stage}.{block}."
        stride = 2 if stage > 1 and block == 0 else 1
        y = layer(x, at + "conv1", at + "bn1", stride).relu_()
        y = layer(y, at + "conv2", at + "bn2", 1)
        if stride == 2:
            x = layer(x, at + "downsample.0", at + "downsample.1", 2)
        x = y.add_(x).relu_()
    head = (torch.from_numpy(weights[name]) for name in ("fc.weight", "fc.bias"))
    return functional.linear(x.mean((2, 3)), *head)


def runners(weights: Weights, images: np.ndarray) -> dict[str, Runner]:
    return {
        f"PyTorch ({memory_format})": Runner(
            partial(
                logits, weights, fused_layers(weights, memory_format), tensor(images, memory_format)
            )
        )
        for memory_format in FORMATS
    }
