"""The backend of `torch.compile` on random and on real models, against eager PyTorch."""

import os

import pytest
import torch
from torch.testing import assert_close

from benchmarks.networks import NETWORKS, logits, settled
from tests.backends.test_torch_kernels import launches
from tests.models.graphs import RandomModel

SEEDS = range(int(os.environ.get("GRAPH_SAMPLES", "30")))


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def sharing(tensors):
    """Which of the tensors are one object, and which lie in the same memory."""
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    return [
        [(x is y, a == b) for y, b in zip(tensors, storages)] for x, a in zip(tensors, storages)
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_gives_the_same_values_strides_and_aliases(seed):
    model = RandomModel(seed, breaks=seed % 5 == 1).double()
    options, dynamic = {"freeze": seed % 4 != 3}, seed % 10 == 2 or None
    compiled = torch.compile(model, backend="transom", options=options, dynamic=dynamic)
    results = []
    for _ in range(2):
        x = torch.randn(model.shape, dtype=torch.float64)
        x = x.movedim(1, -1).contiguous().movedim(-1, 1) if seed % 3 == 0 else x
        with torch.no_grad():
            results.append([[*each(y), y] for each, y in ((compiled, x.clone()), (model, x))])
            for weight in model.parameters():
                weight.mul_(0.9)
    for found, expected in results:
        assert_close(found, expected, check_stride=True, rtol=1e-9, atol=1e-9)
        assert sharing(found) == sharing(expected)


@pytest.mark.parametrize(
    ("name", "side", "most_launches"),
    [
        ("ResNet-18", 64, 2),
        ("ResNet-50", 64, 2),
        ("MobileNetV2", 65, 2),
        ("BasicUNet", 40, 13),
        ("SegResNet", 16, 4),
    ],
)
def test_a_real_model_runs_in_few_launches(name, side, most_launches):
    torch.manual_seed(0)
    build, shape, _ = NETWORKS[name]
    x = torch.randn(2, shape[1], *[side] * len(shape[2:]))
    model = build()
    # Without biases, a deep untrained network is so chaotic that eager float32 is no oracle.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.bias, 0, 1)
    model = settled(model, x)
    compiled = torch.compile(model, backend="transom")
    with torch.inference_mode():
        compiled(x)
        with launches("auto") as seen:
            found = logits(compiled(x))
        assert_close(found, logits(model(x)), rtol=1e-3, atol=1e-4, check_stride=True)
    assert 0 < len(seen) <= most_launches
