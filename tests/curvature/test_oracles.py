"""Against autograd's per-example gradients, `einconv`, and the exact Fisher matrix."""

import numpy as np
import pytest
import torch
from einconv.expressions import convNd_kfac_reduce, convNd_kfc
from torch.testing import assert_close

import transom as tr
from transom import curvature

FIRST = "channels_first"
MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def normal(*shape):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape))


def autograd(layer, x, grad):
    """Return each example's gradients of the layer's weight and bias."""
    pairs = [
        torch.autograd.grad(layer(one[None]), [layer.weight, layer.bias], own[None])
        for one, own in zip(x, grad)
    ]
    return map(torch.stack, zip(*pairs))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("gram", [False, True])
def test_against_autograd(mode, rank, gram, force):
    force(gram)
    settings = {"stride": 2, "dilation": 2, "padding": 1, "groups": 2}
    layer = getattr(torch.nn, f"Conv{rank}d")(4, 6, 3, padding_mode=mode, **settings).double()
    x = normal(3, 4, *[8, 7, 6][:rank])
    grad = normal(*layer(x).shape)
    weights, biases = autograd(layer, x, grad)
    settings |= {"layout": FIRST, "pad_mode": MODES[mode]}
    assert_close(tr.conv_kernel_grad(x, grad, 3, per_example=True, **settings), weights)
    both = torch.cat([weights.flatten(2), biases[..., None]], 2)
    norms = curvature.per_example_norms(x, grad, 3, bias=True, **settings)
    assert_close(norms, both.flatten(1).norm(dim=1))
    diagonal = curvature.diagonal_factor(x, grad, 3, bias=True, **settings)
    assert_close(diagonal, both.square().mean(0).unflatten(0, (2, 3)).mT)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("settings", [{"padding": 1}, {"stride": 2, "groups": 2}, {"dilation": 2}])
@pytest.mark.parametrize(
    ("expression", "scaling"),
    [(convNd_kfc, {"positions": "sum"}), (convNd_kfac_reduce, {"approximation": "reduce"})],
)
def test_against_einconv(rank, settings, expression, scaling, force):
    force(True)
    x = normal(2, 4, *[8, 7, 6][:rank])
    equation, operands, shape = expression.einsum_expression(x, 3, **settings)
    factor = curvature.input_factor(x, 3, layout=FIRST, **settings, **scaling)
    # einconv rounds its scale to single precision.
    assert_close(factor, torch.einsum(equation, *operands).reshape(shape), rtol=1e-6, atol=1e-12)


def one_window():
    """The window covers the image, and all examples have one output gradient."""
    return normal(5, 2, 3, 3), normal(1, 4, 1, 1).expand(5, -1, -1, -1), "expand"


def independent_positions():
    """Each example has a gradient at one position, and every position gets its turn."""
    spots = torch.eye(9).reshape(9, 1, 3, 3) * normal(1, 4, 1, 1)
    return normal(3, 2, 5, 5).repeat_interleave(9, 0), spots.repeat(3, 1, 1, 1), "expand"


def pooled():
    """Global pooling follows, and every image meets every gradient."""
    grad = normal(3, 4, 1, 1).repeat(4, 1, 3, 3)
    return normal(4, 2, 5, 5).repeat_interleave(3, 0), grad, "reduce"


@pytest.mark.parametrize("setting", [one_window, independent_positions, pooled])
def test_the_kronecker_product_is_the_fisher_block_where_kfac_is_exact(setting):
    x, grad, approximation = setting()
    weights, biases = autograd(torch.nn.Conv2d(2, 4, 3).double(), x, grad)
    each = torch.cat([weights.flatten(2), biases[..., None]], 2).flatten(1)
    a = curvature.input_factor(x, 3, layout=FIRST, bias=True, approximation=approximation)
    g = curvature.output_factor(grad, layout=FIRST, approximation=approximation)
    assert_close(torch.kron(g[0], a[0]), each.T @ each / len(x))
