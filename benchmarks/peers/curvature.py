"""K-FAC's input factor and per-example gradients on PyTorch tensors, by the usual means."""

from functools import partial

import numpy as np
import torch
from einconv.expressions import convNd_kfc
from opacus.grad_sample.conv import compute_conv_grad_sample
from torch.nn import functional

from ..rows import Runner
from .pytorch import in_both_formats, tensor


def input_factor(x: np.ndarray, window: int) -> dict[str, Runner]:
    """Each gives (1, D, D), a mean over examples and positions, in the order of OIHW."""
    batch, height, width, _ = x.shape

    def unfolded(x: torch.Tensor) -> torch.Tensor:
        return functional.unfold(x, window, padding=window // 2)

    def one_product(x: torch.Tensor) -> torch.Tensor:
        columns = unfolded(x).transpose(0, 1).flatten(1)
        return (columns @ columns.T)[None] / (batch * height * width)

    def batched_product(x: torch.Tensor) -> torch.Tensor:
        columns = unfolded(x)
        return (columns @ columns.mT).sum(0, keepdim=True) / (batch * height * width)

    def contraction(x: torch.Tensor) -> torch.Tensor:
        equation, operands, shape = convNd_kfc.einsum_expression(x, window, padding=window // 2)
        return torch.einsum(equation, *operands).reshape(shape) / (height * width)

    einconv = in_both_formats(contraction, x, to_numpy=np.asarray)
    return (
        in_both_formats(one_product, x, to_numpy=np.asarray, form="unfold and mm, ")
        | in_both_formats(batched_product, x, to_numpy=np.asarray, form="unfold and bmm, ")
        | {name.replace("PyTorch", "einconv"): runner for name, runner in einconv.items()}
    )


def _gradients(x: torch.Tensor, grad: torch.Tensor, window: int) -> torch.Tensor:
    columns = functional.unfold(x, window, padding=window // 2)
    return torch.einsum("not,ndt->nod", grad.flatten(2), columns).unflatten(2, (-1, window, window))


def per_example_gradients(x: np.ndarray, grad: np.ndarray, window: int) -> dict[str, Runner]:
    def gradients(x: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
        return _gradients(x, grad, window)

    layer = torch.nn.Conv2d(x.shape[-1], grad.shape[-1], window, padding=window // 2, bias=False)

    def sampler(x: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
        return compute_conv_grad_sample(layer, [x], grad)[layer.weight]

    opacus = Runner(partial(sampler, *[tensor(array, "channels-first") for array in (x, grad)]))
    plain = in_both_formats(gradients, x, grad, to_numpy=np.asarray, form="unfold and einsum, ")
    return plain | {"Opacus": opacus}


def per_example_norms(x: np.ndarray, grad: np.ndarray, window: int) -> dict[str, Runner]:
    def by_gradients(x: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
        return _gradients(x, grad, window).square().sum((1, 2, 3, 4)).sqrt()

    def by_gram(x: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
        columns, grad = functional.unfold(x, window, padding=window // 2), grad.flatten(2)
        return ((columns.mT @ columns) * (grad.mT @ grad)).sum((1, 2)).sqrt()

    return in_both_formats(
        by_gradients, x, grad, to_numpy=np.asarray, form="unfold and einsum, "
    ) | in_both_formats(by_gram, x, grad, to_numpy=np.asarray, form="unfold and Gram, ")
