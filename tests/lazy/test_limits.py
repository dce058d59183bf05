"""Thin chunks, masked chunks, mistyped settings, and Dask's query planner."""

import os
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from dask.core import get_deps
from numpy.testing import assert_allclose

import transom as tr
from tests.lazy.chunking import computed
from transom import curvature

TIME = {"layout": "TN", "padding": "causal"}
LONG_WINDOWS = {
    "avg_pool": lambda x, k: tr.avg_pool(x, k, stride=1, **TIME),
    "max_pool": lambda x, k: tr.max_pool(x, k, stride=2, return_indices=True, **TIME)[1],
    "conv": lambda x, k: tr.conv(x, np.arange(k) % 3.0, pad_mode="wrap", **TIME),
    "dilated": lambda x, k: tr.conv(x, [1.0, -1], dilation=k, **TIME),
    "conv_transpose": lambda x, k: tr.conv_transpose(x, np.arange(k) % 3.0, layout="TN", stride=2),
    "conv_kernel_grad": lambda x, k: tr.conv_kernel_grad(x, x, k, **TIME),
    "patches": lambda x, k: tr.patches(x, k, **TIME),
    "fold": lambda x, k: tr.fold(
        tr.patches(x, k, **TIME), k, output_size=len(x), pad_mode="reflect", reduce="mean", **TIME
    ),
    "input_factor": lambda x, k: curvature.input_factor(x, k, **TIME),
}


@pytest.mark.parametrize("op", LONG_WINDOWS)
def test_a_long_window_over_thin_chunks_adds_no_edges(op):
    call, days = LONG_WINDOWS[op], 400
    lazy = call(da.zeros((days, 2), chunks=(1, 2)), 100)
    assert sum(map(len, get_deps(dict(lazy.dask))[0].values())) < 12 * days
    x = np.random.default_rng(0).integers(-9, 10, (40, 2)).astype("float64")
    assert_allclose(computed(call(da.from_array(x, (1, 2)), 9)), call(x, 9), atol=1e-9)


def test_thin_chunks_stay_thin():
    x = da.zeros((50, 4), chunks=(1, 2))
    assert tr.avg_pool(x, 20, stride=1, **TIME).chunks == x.chunks


def undeclared(values):
    """An array whose `meta` says nothing of its chunk's mask."""
    chunk = np.ma.masked_equal(values, -9999)
    return da.from_delayed(dask.delayed(lambda: chunk)(), chunk.shape, chunk.dtype)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tr.avg_pool(x, 2, layout="T"),
        lambda x: tr.adaptive_avg_pool(x.rechunk(1), 1, layout="T"),
        lambda x: tr.patches(x.rechunk(1), 4, layout="T"),
        lambda x: tr.conv(da.ones(9), x.rechunk(2), layout="T"),
        lambda x: tr.prepare(tr.conv, [1.0], layout="T", activation="relu")(da.ones(4), residual=x),
        lambda x: curvature.output_factor(x, layout="T"),
    ],
)
def test_masks_in_chunks_are_refused_when_they_appear(call):
    with pytest.raises(TypeError, match="has masked elements"):
        call(undeclared([1.0, -9999, 3, 4])).compute()
    plain = np.array([1.0, 2, 3, 4])
    assert_allclose(call(undeclared(plain)).compute(), call(da.from_array(plain)).compute())


def python(code, **variables):
    options = {"capture_output": True, "text": True, "timeout": 600}
    root, env = Path(__file__).parents[2], os.environ | variables
    done = subprocess.run([sys.executable, "-c", code], cwd=root, env=env, **options)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.skipif(sys.platform != "linux", reason="It limits memory and CPU time as Linux does.")
def test_mistyped_settings_are_refused_at_once():
    python("from tests.lazy.mistyped import main; main()", OPENBLAS_NUM_THREADS="1")


def test_the_query_planner_gives_the_reference():
    python("from tests.lazy.planned import main; main()", DASK_ARRAY__QUERY_PLANNING="True")
