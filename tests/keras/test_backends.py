"""Keras fixes its backend on import, so `checks.py` runs in a new process for each."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("backend", ["numpy", "jax", "torch", "tensorflow", "openvino"])
def test_keras_on(backend):
    checks = Path(__file__).with_name("checks.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", checks],
        env=os.environ | {"KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
