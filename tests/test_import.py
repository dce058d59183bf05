"""Importing Transom is cheap."""

import subprocess
import sys

HEAVY = {"numba", "llvmlite", "torch", "tensorflow", "jax", "keras", "openvino", "dask", "scipy"}


def test_import_loads_no_framework_and_no_compiler():
    code = "import sys, transom; print(*sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    loaded = {name.partition(".")[0] for name in output.stdout.split()}
    assert "transom" in loaded
    assert not loaded & HEAVY
