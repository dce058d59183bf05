"""Keras fixes its backend on import, so every `check_*.py` runs in one new process for each.

Here each function of those files is a test that reports how it fared there. To run one file alone:

    KERAS_BACKEND=jax python -m pytest -p tests.keras.alone tests/keras/check_operations.py
"""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import pytest

TESTS = Path(__file__).parents[1]
TRAINING = ("torch", "tensorflow", "jax")
BACKENDS = (*TRAINING, "openvino", "numpy")
#: The backends that each file runs on.
CHECKS = {
    "keras/check_operations.py": BACKENDS,
    "keras/check_training.py": TRAINING,
    "layers/check_keras.py": (*TRAINING, "openvino"),
    "layers/check_keras_training.py": TRAINING,
    "layers/check_keras_settings.py": ("torch",),
    "layers/check_keras_exports.py": ("tensorflow",),
    "models/check_keras_on_jax.py": ("jax",),
    "compat/check_compat.py": BACKENDS,
    "legacy/check_against_keras2.py": TRAINING,
    "legacy/check_behaviour.py": TRAINING,
    "legacy/check_graphs.py": TRAINING,
    "legacy/check_programs.py": TRAINING,
    "legacy/check_training.py": TRAINING,
}


def files_for(backend):
    return [file for file, backends in CHECKS.items() if backend in backends]


def functions_in(file):
    return re.findall(r"^def (test_\w+)", (TESTS / file).read_text(encoding="utf-8"), re.MULTILINE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the results of Keras 2, and a model that each backend leaves for the next to load."""
    from tests.legacy import keras2

    folder = tmp_path_factory.mktemp("backends")
    keras2.record(folder / "keras2.pickle")
    return folder


@cache
def run(backend, folder):
    """The process that ran the checks on a backend, and its report of each case."""
    report = folder / f"{backend}.xml"
    options = ["-q", "-p", "no:cacheprovider", "-p", "tests.keras.alone", "--tb=short"]
    settings = {
        "KERAS_BACKEND": backend,
        "KERAS2_RESULTS": str(folder / "keras2.pickle"),
        "SAVED_MODELS": str(folder),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    files = [TESTS / file for file in files_for(backend)]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, f"--junitxml={report}", *files],
        cwd=TESTS.parent,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    return done, list(ElementTree.parse(report).iter("testcase")) if report.exists() else []


@pytest.mark.parametrize(
    ("backend", "file", "function"),
    [
        (backend, file, function)
        for backend in BACKENDS
        for file in files_for(backend)
        for function in functions_in(file)
    ],
)
def test_on(backend, file, function, folder):
    done, report = run(backend, folder)
    # 1 means that some checks failed, which their own tests report.
    assert done.returncode in (0, 1), done.stdout + done.stderr
    module = f"tests.{file.removesuffix('.py').replace('/', '.')}"
    cases = [
        case
        for case in report
        if (case.get("classname"), case.get("name").partition("[")[0]) == (module, function)
    ]
    assert cases, done.stdout + done.stderr
    # A case that passed has no elements inside it.
    faults = [f"{case.get('name')}: {fault.text}" for case in cases for fault in case]
    if faults:
        pytest.fail("\n\n".join(faults), pytrace=False)


def test_every_file_of_checks_is_listed():
    assert {path.relative_to(TESTS).as_posix() for path in TESTS.rglob("check_*.py")} == {*CHECKS}
