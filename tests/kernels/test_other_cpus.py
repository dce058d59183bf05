"""The kernels against guard pages, as compiled for this CPU and for others."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from transom.kernels.cpu.target import target

ROOT = Path(__file__).parents[2]
needs_posix = pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")
#: Each costs a compilation of all kernels, and Haswell's vectors are this CPU's without AVX-512.
OTHERS = ["haswell", "generic"] if target().vector == 64 else ["generic"]


def python(*arguments, **variables):
    command, env = [sys.executable, *arguments], os.environ | variables
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@needs_posix
@pytest.mark.parametrize(
    ("options", "cpu"),
    [
        pytest.param([], {}, id="this CPU"),
        pytest.param(["--vector=64", "--seed=1"], {}, id="AVX-512 tiles"),
        *[
            pytest.param([f"--seed={seed}"], {"NUMBA_CPU_NAME": cpu}, id=cpu)
            for seed, cpu in enumerate(OTHERS, 2)
        ],
    ],
)
def test_kernels_match_the_reference_and_stay_in_bounds(options, cpu):
    assert "200 calls agree" in python("-m", "tests.kernels.fuzz", "--count=200", *options, **cpu)


@pytest.mark.parametrize("cpu", OTHERS)
def test_vector_and_tile_boundaries(cpu):
    tests = "tests/kernels/test_boundaries.py"
    assert "passed" in python("-m", "pytest", "-qx", tests, "-k", "across", NUMBA_CPU_NAME=cpu)


@needs_posix
def test_a_read_past_an_array_would_be_caught():
    code = (
        "from tests.kernels.fuzz import *; x = guarded((5,), 'f4', True);"
        "print(np.lib.stride_tricks.as_strided(x, (6,))[5])"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True).returncode < 0
    )
