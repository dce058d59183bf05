"""The hook for foreign arrays is invisible to every other call, and submodules load on use."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest

import transom as tr
from tests import cases, reference


@pytest.mark.parametrize("name", cases.OPS)
def test_operations_keep_their_signature_docstring_and_identity(name):
    op = getattr(tr, name)
    assert (
        list(inspect.signature(op).parameters)[:2]
        == list(inspect.signature(getattr(reference, name)).parameters)[:2]
    )
    assert op.__name__ == name
    assert "Examples:" in op.__doc__
    assert pickle.loads(pickle.dumps(op)) is op


def test_a_namesake_of_a_foreign_class_is_an_ordinary_array():
    class Variable(np.ndarray):
        pass

    assert tr.max_pool(np.arange(4).view(Variable), 2, layout="W").tolist() == [1, 3]


def test_submodules_are_imported_on_first_use():
    code = (
        "import sys, transom as tr\n"
        "assert not {'transom.random', 'transom.transforms', 'transom.keras'} & set(sys.modules)\n"
        "tr.transforms.vectorize(abs)(tr.random.uniform(2, seed=0))\n"
        "assert not {'torch', 'jax', 'tensorflow', 'keras'} & set(sys.modules)\n"
        "assert 'transforms' in dir(tr) and not hasattr(tr, 'absent')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
