"""Calls that once ran on without end. They get a process of their own, with little memory."""

import resource
import signal

import dask.array as da
import numpy as np
import pytest

import transom as tr

X, KERNEL, HW = da.ones((8, 8), chunks=4), np.ones((3, 3)), {"layout": "HW"}


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


def calls(n):
    yield lambda: tr.conv(X, KERNEL, padding=n, **HW)
    yield lambda: tr.conv(X, KERNEL, dilation=n, padding="same", pad_mode="wrap", **HW)
    yield lambda: tr.conv(X, KERNEL, dilation=n, padding="same", pad_mode="edge", **HW)
    yield lambda: tr.conv_transpose(X, KERNEL, stride=n, **HW)
    yield lambda: tr.conv_transpose(X, KERNEL, padding=-n, **HW)
    yield lambda: tr.patches(X, n, padding="same", **HW)
    yield lambda: tr.patches(X[0], 3, layout="W", dilation=n, padding="full", pad_mode="reflect")
    yield lambda: tr.avg_pool(X, n, stride=1, padding="full", **HW)
    yield lambda: tr.adaptive_max_pool(X, n, **HW)
    yield lambda: tr.max_unpool(X, X.astype(int), output_size=n, **HW)
    yield lambda: tr.curvature.input_factor(X, n, padding="same", **HW)
    yield lambda: tr.patches(da.ones((1,) * 16), 2**40, layout="*", padding="full", stride=2**40)
    yield lambda: tr.tiled(abs, ones(n * 10**4), 2, layout="W")
    yield lambda: tr.tiled(abs, ones(n * 10**4, 4), 2, layout="NW")
    yield lambda: tr.tiled(abs, ones(4096, 4096), 512, overlap=511, **HW)
    yield lambda: tr.tiled(abs, ones(n, 10**5), n, **HW)
    yield lambda: tr.tiled(abs, ones(10**5, 10**5), 64, batch_size=n, **HW)
    yield lambda: tr.tiled(abs, da.ones((2**24,) * 2, chunks=2**20), 1024, **HW)
    yield lambda: tr.tiled(lambda tiles: ones(1, 2**23, 2**23), ones(64, 64), 8, **HW)
    yield lambda: tr.explain("patches", (2**48,) * 18, 2**20, layout="N*C")
    yield lambda: tr.explain("conv", (2**48,) * 18, 2**20, layout="N*C")


def main():
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    tr.conv(X, KERNEL, **HW)  # For the imports.
    for call in [*calls(10**6), *calls(2**40)]:
        signal.setitimer(signal.ITIMER_VIRTUAL, 5)  # CPU time, whose end kills the process.
        with pytest.raises(ValueError, match=r"\. Check "):
            call()
    for empty in ones(0, 2**40), ones(2**40, 0, 4):
        assert tr.tiled(abs, empty, 2, layout="...W").shape == empty.shape
    assert "phases" in tr.explain("conv_transpose", (8,) * 18, 3, layout="N*C", stride=3).algorithm
