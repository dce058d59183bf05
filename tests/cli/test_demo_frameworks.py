"""The demo's column for each installed framework."""

import os
import sys

import numpy as np
import pytest
import torch  # noqa: F401  Without it, `make test-core` skips this file.
from PIL import Image

import transom as tr
from transom.cli import main
from transom.cli.demo import frameworks
from transom.cli.demo.stages import stages


@pytest.fixture
def demo(tmp_path, monkeypatch, capsys):
    """Run the demo on a tiny photo; return its exit code, its table and its errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("transom.cli.demo.SETTLING_SECONDS", 0)  # No test reads the times.
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12), "uint8")).save("photo.png")

    def run(*arguments):
        code = main(["demo", "photo.png", *arguments])
        out, err = capsys.readouterr()
        return code, [line for line in out.splitlines() if line.endswith(("  ok", "  check"))], err

    return run


def test_each_installed_framework_has_a_column(demo, monkeypatch):
    # Every framework compiles every stage, so two stand for all.
    monkeypatch.setattr("transom.cli.demo.stages", lambda image: stages(image)[1:3])
    code, (header, *rows), _ = demo()
    assert code == 0
    assert header.split()[5:-1] == ["PyTorch", "JAX", "TensorFlow", "Keras", "OpenVINO"]
    assert [row.count(" ms") for row in rows] == [7, 7]


def test_a_frameworks_wrong_result_is_named(demo, monkeypatch):
    right = tr.patches

    def wrong_on_tensors(x, *args, **kwargs):
        return right(x if isinstance(x, np.ndarray) else x + 1, *args, **kwargs)

    monkeypatch.setattr(tr, "patches", wrong_on_tensors)
    code, (header,), err = demo("--framework", "torch")
    assert (code, header.split()[5:-1]) == (1, ["PyTorch"])
    assert "on PyTorch differs" in err
    assert demo("--framework", "none")[0] == 0


def test_a_broken_framework_is_left_out_unless_asked_for(demo, monkeypatch):
    monkeypatch.setattr(frameworks, "installed", lambda: ["jax"])
    monkeypatch.setitem(sys.modules, "jax", None)
    code, table, err = demo()
    assert (code, len(table)) == (0, 11)
    assert "cannot import jax" in err
    code, table, err = demo("--framework", "jax")
    assert (code, table) == (1, [])
    assert '".[jax]"' in err


def test_the_frameworks_are_kept_off_accelerators(monkeypatch):
    # There a convolution would round to TF32, and fail the demo's check.
    wanted = {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu", "KERAS_TORCH_DEVICE": "cpu"}
    for name in wanted:
        monkeypatch.setenv(name, "cuda")
    frameworks.load("torch")
    assert {name: os.environ[name] for name in wanted} == wanted
