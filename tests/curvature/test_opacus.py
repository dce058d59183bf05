"""Transom's convolutions in Opacus, against Opacus by itself."""

import copy
import subprocess
import sys

import pytest
import torch
from opacus import GradSampleModule, PrivacyEngine
from opacus.grad_sample import GradSampleHooks, GradSampleHooksFastGradientClipping
from opacus.grad_sample.conv import compute_conv_grad_sample
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

from tests.curvature.training import normal, seeded
from transom import curvature

pytestmark = pytest.mark.filterwarnings("ignore:Secure RNG", "ignore:Full backward hook")

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
LAYERS = [
    nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2),
    nn.Conv1d(4, 2, 4, padding="same", padding_mode="circular"),
    nn.Conv2d(4, 4, (3, 2), padding="same", groups=4, bias=False),
    nn.Conv2d(4, 3, 3, stride=(2, 1), padding=(1, 2), padding_mode="reflect"),
    nn.Conv3d(4, 2, 2, padding="valid", groups=2),
    nn.Conv3d(4, 2, 3, stride=2, padding=1, padding_mode="replicate"),
]


@pytest.fixture(autouse=True)
def _own_samplers(monkeypatch):
    """Start from Opacus's own, even if an example or a page of the manual has called `register`."""
    hooks = GradSampleHooksFastGradientClipping
    own = dict.fromkeys(CONVOLUTIONS, compute_conv_grad_sample)
    monkeypatch.setattr(GradSampleHooks, "GRAD_SAMPLERS", hooks.GRAD_SAMPLERS | own)
    monkeypatch.setattr(hooks, "NORM_SAMPLERS", {nn.Linear: hooks.NORM_SAMPLERS[nn.Linear]})


def inputs(layer, size):
    return normal(size, 4, *[6, 5, 4][: len(layer.kernel_size)])


def gradients(layer, x, **settings):
    model = GradSampleModule(copy.deepcopy(layer), **settings)
    with torch.autocast("cpu", enabled=x.dtype == torch.float32):
        model(x).tanh().mean().backward()
    return [p.grad_sample for p in model.parameters()]


def private_steps(layer, mode):
    model = seeded(nn.Sequential(copy.deepcopy(layer), nn.Tanh(), nn.Flatten()))
    sgd, criterion = torch.optim.SGD(model.parameters(), 0.5), nn.CrossEntropyLoss()
    model, optimizer, *rest = PrivacyEngine().make_private(
        module=model, optimizer=sgd, criterion=criterion, data_loader=DataLoader([(0,)] * 4),
        noise_multiplier=0.1, max_grad_norm=0.5, grad_sample_mode=mode,
        noise_generator=torch.Generator().manual_seed(0),
    )  # fmt: skip
    criterion = rest[0] if mode == "ghost" else criterion
    for size in (5, 0, 3):  # Poisson sampling makes empty batches too.
        optimizer.zero_grad()
        criterion(model(inputs(layer, size)), torch.arange(size)).backward()
        optimizer.step()
    return list(model.parameters())


@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_per_example_gradients(layer):
    layer, x = seeded(layer), inputs(layer, 3)
    # The usual sampler of Opacus pads with zeros whatever the mode. Its functorch one is right.
    expected = gradients(layer, x, force_functorch=layer.padding_mode != "zeros")
    curvature.opacus.register()
    assert_close(gradients(layer, x), expected)


def prepadded(layer):
    """The same function, from a layer that does not pad."""
    if layer.padding_mode == "zeros":
        return layer
    plain, widths = copy.deepcopy(layer), layer._reversed_padding_repeated_twice
    plain.padding, plain.padding_mode = (0,) * len(layer.stride), "zeros"
    plain.register_forward_pre_hook(lambda _, x: nn.functional.pad(*x, widths, layer.padding_mode))
    return plain


@pytest.mark.parametrize("mode", ["hooks", "ghost"])
@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_private_steps(layer, mode):
    expected = private_steps(prepadded(layer), mode)
    curvature.opacus.register()
    assert_close(private_steps(layer, mode), expected)


@pytest.mark.parametrize("mode", ["hooks", "ghost"])
@pytest.mark.parametrize("frozen", ["weight", "bias"])
def test_a_frozen_parameter(frozen, mode):
    layer = copy.deepcopy(LAYERS[0])
    layer.get_parameter(frozen).requires_grad_(False)
    expected = private_steps(layer, mode)
    curvature.opacus.register()
    assert_close(private_steps(layer, mode), expected)


def test_autocast():
    layer = copy.deepcopy(LAYERS[0]).float()
    expected = gradients(layer, inputs(layer, 3).float())
    curvature.opacus.register()
    assert_close(gradients(layer, inputs(layer, 3).float()), expected)


def test_both_tables_get_transom_s_samplers():
    curvature.opacus.register()
    hooks = GradSampleHooksFastGradientClipping
    for table in (hooks.GRAD_SAMPLERS, hooks.NORM_SAMPLERS):
        found = {table[kind].__module__ for kind in CONVOLUTIONS}
        assert found == {"transom.curvature.opacus"}


def test_pytorch_is_imported_only_on_first_use():
    code = "import sys, transom.curvature; assert not {'torch', 'opacus'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
