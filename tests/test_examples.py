"""The ResNet-18 example, with its real weights, against the same network in PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from benchmarks.peers import pytorch, pytorch_resnet
from examples import resnet18


def test_resnet_logits_match_pytorch():
    weights = resnet18.download_weights()
    cat = resnet18.prepare(resnet18.read_photo(None))
    images = np.concatenate([cat, cat[:, ::-1]])
    layers = pytorch_resnet.plain_layers(weights)
    expected = pytorch_resnet.logits(weights, layers, pytorch.tensor(images, "channels-first"))
    assert_allclose(resnet18.ResNet18(weights)(images), expected.numpy(), rtol=0, atol=1e-3)


def test_resnet_names_the_cat(capsys):
    resnet18.main([])
    assert " cat" in capsys.readouterr().out.splitlines()[0]


def test_resnet_reads_16_bit_grey_as_its_8_bit_twin(tmp_path):
    grey = resnet18.read_photo(None).convert("L")
    Image.fromarray(np.asarray(grey).astype("uint16") * 257).save(tmp_path / "deep.png")
    assert resnet18.read_photo(tmp_path / "deep.png").tobytes() == grey.convert("RGB").tobytes()


def test_resnet_refuses_a_missing_photo(tmp_path):
    with pytest.raises(SystemExit, match=r"Cannot read .*absent\.jpg"):
        resnet18.main([str(tmp_path / "absent.jpg")])
