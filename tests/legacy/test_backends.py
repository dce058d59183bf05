"""Keras fixes its backend on import, so the `check_*.py` files run in a new process for each."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=HERE.parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def keras2_results(tmp_path_factory):
    path = tmp_path_factory.mktemp("legacy") / "keras2.pickle"
    done = python("-m", "tests.legacy.keras2", path)
    assert done.returncode == 0, done.stderr
    return str(path)


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_legacy_backend_on(backend, keras2_results):
    done = python(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"),
        *("-p", "tests.legacy.alone"),
        *sorted(HERE.glob("check_*.py")),
        KERAS_BACKEND=backend,
        KERAS2_RESULTS=keras2_results,
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_missing_keras_names_the_extra():
    done = python(
        "-c", "import sys; sys.modules['keras'] = None; from transom.legacy import backend"
    )
    assert 'pip install ".[keras]"' in done.stderr
