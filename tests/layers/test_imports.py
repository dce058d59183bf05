"""Each module of layers needs its own framework alone."""

import subprocess
import sys

import transom as tr


def test_the_pytorch_layers_do_not_import_keras():
    code = (
        "import sys, transom as tr; tr.layers; assert 'torch' not in sys.modules;"
        "tr.layers.torch.Conv(1, 1, 1, layout='NCW'); assert 'keras' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_there_are_no_other_frameworks():
    assert not hasattr(tr.layers, "jax")
