"""`accelerate` on other people's PyTorch models."""

import copy

import pytest
import torch
from monai.data import MetaTensor
from torch.testing import assert_close
from transformers import AutoModelForImageClassification

import transom as tr
from benchmarks.networks import NETWORKS, logits
from examples import accelerate_model, resnet18
from tests.backends.test_torch_kernels import launches


@pytest.fixture(scope="module")
def resnet50():
    return AutoModelForImageClassification.from_pretrained(accelerate_model.MODEL).eval()


def test_a_pretrained_resnet_50_still_names_the_cat(resnet50):
    photo = torch.tensor(resnet18.prepare(resnet18.read_photo(None))).movedim(-1, 1).contiguous()
    with torch.no_grad(), launches("auto") as seen:
        found = tr.accelerate(copy.deepcopy(resnet50))(photo).logits
        assert_close(found, resnet50(photo).logits, rtol=0, atol=1e-3)
    assert len(seen) > 25
    assert " cat" in resnet50.config.id2label[int(found.argmax())]


def test_the_example_says_what_runs_in_each_layer(resnet50, capsys):
    accelerate_model.compare(copy.deepcopy(resnet50), torch.randn(1, 3, 128, 128), rounds=1)
    _, *layers, whole, difference = capsys.readouterr().out.splitlines()
    assert len(layers) == 54 and any("Transom's kernel" in line for line in layers)
    assert whole.startswith("the whole model") and float(difference.split()[-1][:-1]) < 1e-3


@pytest.mark.parametrize(
    ("name", "side"), [("ResNet-18", 64), ("MobileNetV2", 65), ("BasicUNet", 40), ("SegResNet", 16)]
)
def test_a_training_step_has_the_same_gradients(name, side):
    torch.manual_seed(0)
    build, shape, _ = NETWORKS[name]
    model, results = build().double(), []
    x = torch.randn(2, shape[1], *[side] * len(shape[2:]), dtype=torch.float64)
    for each in (model, tr.accelerate(copy.deepcopy(model))):
        with launches() as seen:
            y = logits(each(x))
            y.square().mean().backward()
        results.append((y, [p.grad for p in each.parameters()], [*each.buffers()]))
    assert len(seen) > 50
    assert_close(*results)


def test_monai_s_tensors_keep_their_metadata():
    model = NETWORKS["BasicUNet"].build().eval()
    x = MetaTensor(torch.randn(1, 1, 32, 32), meta={"patient": 7})
    with launches() as seen:
        y = tr.accelerate(copy.deepcopy(model))(x)
    assert len(seen) > 20 and y.meta["patient"] == 7
    assert_close(y.as_tensor(), model(x).as_tensor(), rtol=1e-4, atol=1e-5)
