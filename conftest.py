"""Set-up that the tests, the processes that they start and the docstring examples share."""

import gc
import os

import pytest

os.environ["CI"] = "true"  # Turns OpenVINO's telemetry off.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"  # For the tests of sharding.
os.environ["KERAS_TORCH_DEVICE"] = "cpu"  # Keras would take a Mac's GPU, which lacks float64.
os.environ["SYMPY_CACHE_SIZE"] = "None"  # PyTorch's symbolic sizes outgrow the default.

# The arrays are tiny and each core has a worker, so a library's threads would only spin and
# XLA's optimiser would cost more than it saves. Transom's own threads are under test.
os.environ.update(
    OMP_NUM_THREADS="1",
    TF_NUM_INTRAOP_THREADS="1",
    TRANSOM_NUM_THREADS="2",
    JAX_DISABLE_MOST_OPTIMIZATIONS="1",
)

# Importing the frameworks makes millions of objects, which every full collection would visit.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    # pytest and the interpreter collect several times more on their way out.
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace):
    # Not at the top, because NumPy's BLAS counts its threads on import.
    import numpy as np

    import transom as tr

    doctest_namespace.update(np=np, tr=tr)
