"""Convolutions for Opacus, without the patch matrix. Opacus keeps the noise and the accounting."""

from collections.abc import Sequence

from transom.extras import needs

with needs("opacus", __name__):
    from opacus.grad_sample import register_grad_sampler, register_norm_sampler
    from torch import Tensor, linalg, nn

from transom.curvature.gradients import per_example_norms
from transom.curvature.torch_layers import CONVOLUTIONS, conv_settings
from transom.ops.convolution import conv_kernel_grad

__all__ = ["register"]


def register() -> None:
    """Have Opacus take the per-example gradients of `Conv1d` to `Conv3d` from Transom.

    With `grad_sample_mode="ghost"` it takes just their norms, and stores no such gradient. This
    holds for all models in the process, and a second call changes nothing.
    """
    register_grad_sampler(CONVOLUTIONS)(_gradients)
    register_norm_sampler(CONVOLUTIONS)(_norms)


def _gradients(layer: nn.Module, inputs: Sequence[Tensor], grad: Tensor) -> dict[Tensor, Tensor]:
    found = _bias_gradients(layer, grad)
    if layer.weight.requires_grad:
        x = inputs[0].to(grad.dtype)  # Under autocast, that is what the layer computed with.
        found[layer.weight] = conv_kernel_grad(x, grad, per_example=True, **conv_settings(layer))
    return found


def _norms(layer: nn.Module, inputs: Sequence[Tensor], grad: Tensor) -> dict[Tensor, Tensor]:
    found = {p: linalg.vector_norm(each, dim=1) for p, each in _bias_gradients(layer, grad).items()}
    if layer.weight.requires_grad:
        x = inputs[0].to(grad.dtype)
        found[layer.weight] = per_example_norms(x, grad, **conv_settings(layer))
    return found


def _bias_gradients(layer: nn.Module, grad: Tensor) -> dict[Tensor, Tensor]:
    if layer.bias is None or not layer.bias.requires_grad:
        return {}
    return {layer.bias: grad.sum(tuple(range(2, grad.ndim)))}
