"""Keras fixes its backend on import, so the checks run in a new process for each."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def exchange(tmp_path_factory):
    """A folder where each backend leaves a model for the later ones to load."""
    return tmp_path_factory.mktemp("exchange")


@pytest.mark.parametrize("backend", ["torch", "tensorflow", "jax", "openvino"])
def test_layers_on(backend, exchange):
    names = ["keras_checks.py"] + ["tensorflow_checks.py"] * (backend == "tensorflow")
    files = [Path(__file__).with_name(name) for name in names]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *files],
        env=os.environ | {"KERAS_BACKEND": backend, "SAVED_MODELS": str(exchange)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
