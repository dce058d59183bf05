"""The two examples train, and their gradients are right."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.fixture
def example(monkeypatch):
    """Import an example as running it would, with its folder on the path."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return import_module


def test_both_optimizers_learn_and_are_plotted(example, monkeypatch, tmp_path, capsys):
    kfac = example("kfac_digits")
    monkeypatch.setattr(kfac.Sgd, "grid", {"rate": (0.1, 1e9), "momentum": (0.8,)})
    monkeypatch.setattr(kfac.Kfac, "grid", {"rate": (0.005,), "damping": (1e-3,)})
    kfac.main(["--steps", "20", "--output", str(tmp_path / "plot.svg")])
    for line in capsys.readouterr().out.splitlines()[:2]:
        assert float(line.split("test accuracy ")[1].rstrip("%")) > 70
    assert "seconds of training" in (tmp_path / "plot.svg").read_text(encoding="utf-8")


def test_clipping_by_norms_is_clipping_each_gradient(example):
    digits, private = example("digits_network"), example("private_gradients")
    network, (images, labels) = digits.Network(np.random.default_rng(0)), digits.load()[0]

    def flat(rows, clip):
        pairs, _ = private.clipped_gradients(network, digits.Data(images[rows], labels[rows]), clip)
        return np.concatenate([array.ravel() for pair in pairs for array in pair])

    each = np.stack([flat([i], 1e9) for i in range(6)])
    norms = np.linalg.norm(each, axis=1, keepdims=True)
    clip = float(np.median(norms))
    assert_allclose(flat(range(6), clip), (each * np.minimum(1, clip / norms)).sum(0), atol=1e-4)


def test_private_training_learns(example, capsys):
    example("private_gradients").main(["--steps", "25"])
    assert float(capsys.readouterr().out.split("test accuracy ")[1].strip("%\n")) > 50
