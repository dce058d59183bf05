"""The built package, apart from the checkout and without any extra."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
#: Runs a statement as if only the package's own requirements were installed.
BARE = """
import sys
EXTRAS = "torch jax tensorflow keras openvino onnx onnxruntime dask xarray PIL scipy ml_dtypes"
sys.modules.update(dict.fromkeys(EXTRAS.split()))
import transom
assert transom.__file__.startswith(sys.argv[1])
exec(sys.argv[2])
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def bare(installed, statement):
    command, env = [sys.executable, "-c", BARE, installed, statement], {"PYTHONPATH": installed}
    options = {
        "cwd": installed.parent,
        "env": os.environ | env,
        "capture_output": True,
        "text": True,
    }
    return subprocess.run(command, **options)


def test_the_wheel_is_typed_and_runs_on_the_kernels(installed):
    assert (installed / "transom" / "py.typed").exists()
    statement = (
        "print(transom.max_pool([1.0, 3, 2], 2, layout='W', stride=1), 'llvmlite' in sys.modules)"
    )
    assert bare(installed, statement).stdout == "[3. 3.] True\n"


@pytest.mark.parametrize(
    ("statement", "extra"),
    [
        ("import transom.layers.torch", "torch"),
        ("transom.curvature.torch", "torch"),
        ("transom.curvature.opacus", "opacus"),
        ("import transom.layers.keras", "keras"),
        ("import transom.keras", "keras"),
        ("import transom.xarray", "xarray"),
        ("import transom.legacy.backend", "keras"),
        ("transom.compat.onnx.OPERATORS", "onnx"),
    ],
)
def test_a_missing_extra_is_named(installed, statement, extra):
    last_line = bare(installed, statement).stderr.splitlines()[-1]
    assert "extra" in last_line and extra in last_line
