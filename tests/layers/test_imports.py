"""Each module of layers needs its own framework alone, and says so when that is missing."""

import importlib
import subprocess
import sys

import pytest

import transom as tr


def test_the_pytorch_layers_do_not_import_keras():
    code = (
        "import sys, transom as tr; tr.layers; assert 'torch' not in sys.modules;"
        "tr.layers.torch.Conv(1, 1, 1, layout='NCW'); assert 'keras' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("framework", ["keras", "torch"])
def test_a_missing_framework_names_its_extra(framework, monkeypatch):
    monkeypatch.setitem(sys.modules, framework, None)
    monkeypatch.delitem(sys.modules, f"transom.layers.{framework}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install \"\.\[{framework}"):
        importlib.import_module(f"transom.layers.{framework}")


def test_there_are_no_other_frameworks():
    assert not hasattr(tr.layers, "jax")
