"""Runs a test's code in a process of its own, after a prelude that defines two calls."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import numpy as np, transom as tr
import logging, os, sys, threading
logging.basicConfig(level=logging.WARNING, stream=sys.stdout, format="%(message)s")
logging.getLogger("transom.kernels").setLevel(logging.INFO)
rng = np.random.default_rng(0)
x, w = rng.standard_normal((4, 40, 40, 32), "f"), rng.standard_normal((3, 3, 32, 32), "f")
def conv(): return tr.conv(x, w, layout="NHWC")
def patches(): assert tr.patches(np.arange(4), 3, layout="W").tolist() == [[0, 1, 2], [1, 2, 3]]
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def start(code, **variables):
    env = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")} | variables
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    env = {name: str(value) for name, value in env.items()}
    return subprocess.Popen(command, env=env, text=True, stdout=-1, stderr=subprocess.STDOUT)


def finish(process):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def run(code, **variables):
    return finish(start(code, **variables))
