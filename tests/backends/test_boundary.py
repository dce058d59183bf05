"""Only `backends/` may tell one library from another."""

import ast
from pathlib import Path

import pytest

import transom

SOURCE = Path(transom.__file__).parent
LIBRARIES = {"NumPy", "PyTorch", "JAX", "TensorFlow", "OpenVINO"}
#: How the source spells a backend.
BACKENDS = {"b", "own", "backend", "source"}


def last_name(node):
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "name", "")


def is_backend(node):
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Call):
        return last_name(node.func) in ("backend_of", "numpy_backend")
    return last_name(node) in BACKENDS


def names_a_library(node):
    if isinstance(node, ast.Attribute):
        return node.attr == "name" and is_backend(node.value)
    if isinstance(node, ast.Call):
        return last_name(node.func) == "numpy_backend"
    return last_name(node) == "np" or getattr(node, "value", None) in LIBRARIES


def questions(source):
    """The lines that compare a backend's name or namespace, or that use NumPy's backend class."""
    for node in ast.walk(ast.parse(source)):
        sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        if any(map(names_a_library, sides)) or last_name(node) in ("NumpyBackend", "_NUMPY"):
            yield node.lineno


def test_nothing_outside_asks_which_library_a_backend_is():
    paths = [path for path in SOURCE.rglob("*.py") if SOURCE / "backends" not in path.parents]
    assert len(paths) > 100
    assert [
        f"{path}:{line}" for path in paths for line in questions(path.read_text(encoding="utf-8"))
    ] == []


@pytest.mark.parametrize(
    "line",
    [
        "b.name == other",
        "self.common.backend.name in names",
        "backend_of('x', x)[0].name != other",
        "library == 'JAX'",
        "b is numpy_backend()",
        "xp is np",
        "from transom.backends.numpy import NumpyBackend",
    ],
)
def test_such_a_question_is_noticed(line):
    assert list(questions(line)) == [1]
