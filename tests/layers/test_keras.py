"""Keras fixes its backend on import, so the checks run in a new process for each."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

#: What each backend runs beside the checks that all do.
MORE = {
    "torch": ["keras_settings_checks.py"],
    "tensorflow": ["tensorflow_checks.py"],
    "jax": [],
    "openvino": [],
}


@pytest.fixture(scope="module")
def exchange(tmp_path_factory):
    """A folder where each backend leaves a model for the later ones to load."""
    return tmp_path_factory.mktemp("exchange")


@pytest.mark.parametrize("backend", MORE)
def test_layers_on(backend, exchange):
    files = [Path(__file__).with_name(name) for name in ["keras_checks.py", *MORE[backend]]]
    settings = {"KERAS_BACKEND": backend, "SAVED_MODELS": str(exchange)}
    settings["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Compiling takes longer than running here.
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *files],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
