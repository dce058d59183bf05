"""Settings and positions beyond what a library can count give the right result or a refusal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests.backends import libraries

X = np.arange(144, dtype="float32").reshape(2, 6, 6, 2)
KERNEL = np.ones((3, 3, 2, 2), "float32")
LAST = {"layout": "NHWC"}

NEVER_TAKEN = {
    "conv": lambda x, n: tr.conv(x, KERNEL, stride=n, **LAST),
    "one window": lambda x, n: tr.conv_transpose(
        tr.max_pool(x, 6, **LAST), KERNEL, stride=n, **LAST
    ),
    "dilation": lambda x, n: tr.conv(x, KERNEL[:1, :1], dilation=n, **LAST),
    "conv_transpose": lambda x, n: tr.conv_transpose(x, KERNEL[:1, :1], dilation=n, **LAST),
    "patches": lambda x, n: tr.patches(x, 3, stride=n, padding="same", **LAST),
    "fold": lambda x, n: tr.fold(tr.patches(x, 6, **LAST), 6, stride=n, output_size=6, **LAST),
    "max_pool": lambda x, n: tr.max_pool(x, 3, stride=n, ceil=True, **LAST),
    "avg_pool": lambda x, n: tr.avg_pool(x, 3, stride=(n, 1), **LAST),
}
TOO_FAR = {
    "padding": lambda x: tr.conv(x, KERNEL, stride=2**30, padding=2**30, **LAST),
    "dilation": lambda x: tr.max_pool(x, 3, dilation=2**40, padding=2**40, **LAST),
    "window": lambda x: tr.avg_pool(x, 2**32, padding="same", **LAST),
    "stride": lambda x: tr.conv_transpose(x, KERNEL, stride=2**31, **LAST),
    "bins": lambda x: tr.adaptive_max_pool(x, (2**31, 1), **LAST),
    "zeros": lambda x: tr.patches(x, 3, stride=2**29, padding=2**29, **LAST),
    "copies": lambda x: tr.conv(x, KERNEL, stride=2**29, padding=2**29, pad_mode="wrap", **LAST),
}


@pytest.fixture(params=["jax", "tensorflow", "openvino"])
def narrow(request):
    return libraries.load(request.param)


@pytest.mark.parametrize("name", NEVER_TAKEN)
def test_a_huge_step_that_is_never_taken_changes_nothing(lib, name):
    call = NEVER_TAKEN[name]
    assert_allclose(lib.run(lambda x: call(x, 2**32 + 1), X)[0], call(X, 9), rtol=1e-6)


@pytest.mark.parametrize("name", TOO_FAR)
def test_what_a_library_cannot_count_is_refused(narrow, name):
    with pytest.raises(ValueError, match=r"counts in 32 bits|can hold"):
        narrow.run(TOO_FAR[name], X)


@pytest.mark.parametrize("library", ["jax", "tensorflow"])
def test_an_eager_result_that_the_host_cannot_hold_is_refused(library):
    with pytest.raises(MemoryError, match="would take"):
        tr.conv_transpose(libraries.load(library).asarray(X), KERNEL, stride=2**17, **LAST)


@pytest.mark.parametrize("pool", [tr.adaptive_avg_pool, tr.adaptive_max_pool])
def test_bins_whose_bounds_need_64_bits(narrow, pool):
    x = np.arange(100_003, dtype="float32")
    with tr.engine("native"):
        (y,) = narrow.run(lambda x: pool(x, 30_011, layout="W"), x)
    assert_allclose(y, pool(x, 30_011, layout="W"), rtol=1e-6)


def test_the_gradient_of_bins_whose_bounds_need_64_bits():
    def pool(x):
        return tr.adaptive_avg_pool(x, 30_011, layout="W")

    arrays = [np.ones(100_003, "float32")], np.arange(30_011, dtype="float32")
    expected = libraries.load("torch").gradients(pool, *arrays)
    assert_allclose(libraries.load("jax_kernels").gradients(pool, *arrays), expected, rtol=1e-5)


@pytest.mark.parametrize("library", ["jax", "tensorflow"])
def test_an_axis_that_float32_cannot_count(library):
    x = np.resize(np.arange(7, dtype="float32"), (1, 2**24 + 7, 2))
    kernel = np.arange(6, dtype="float32").reshape(3, 2, 1)

    def conv(x):
        return tr.conv(x, kernel, layout="NWC", stride=2)

    with tr.engine("native"):
        (y,) = libraries.load(library).run(conv, x)
    assert_array_equal(y, conv(x))
