"""The two examples train."""

import re
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def example(monkeypatch):
    """Import an example as running it would, with its folder on the path."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    for needed in ("torch", "opacus", "sklearn"):
        import_module(needed)  # An example would exit instead.
    return import_module


def test_kfac_beats_tuned_sgd_step_for_step(example):
    digits = example("kfac_digits")
    kfac, sgd = [digits.tune(name, digits.load()[0], 40, pooled=True) for name in ("K-FAC", "SGD")]
    assert (kfac.history[1:, 2] < sgd.history[1:, 2]).all()
    assert kfac.history[-1, 2] < 0.5


def test_all_optimizers_are_plotted(example, tmp_path):
    example("kfac_digits").main(["--steps", "1", "--no-pool", "--output", str(tmp_path / "a.svg")])
    plot = (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert all(text in plot for text in ("SGD, lr", "Adam, lr", "K-FAC, lr", "seconds of training"))


@pytest.mark.filterwarnings("ignore:Secure RNG")
def test_private_training_learns(example, capsys):
    example("private_gradients").main(["--steps", "25"])
    assert float(re.search(r"test accuracy (.*)%", capsys.readouterr().out)[1]) > 50
