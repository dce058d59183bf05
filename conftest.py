"""Set-up that the tests and the docstring examples share."""

import os

import numpy as np
import pytest

import transom as tr

os.environ["CI"] = "true"  # Turns OpenVINO's telemetry off.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"  # For the tests of sharding.


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace):
    doctest_namespace.update(np=np, tr=tr)
