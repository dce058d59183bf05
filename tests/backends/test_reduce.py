"""Each kind of `reduce` on each library, with gaps and conversions, which few drawn calls have."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import reference
from tests.ops.test_reduce import CROSS, with_gaps

GAPS = {"layout": "HW", "padding": "same", "pad_mode": ("ignore", "wrap"), "skip_nan": True}
KINDS = [(CROSS, "mean"), ((2, 3), "sum"), (CROSS, "min"), ((3, 2), "std"), (CROSS, "median")]


def first_less_last(windows, axis):
    return windows[:, 0] - windows[:, windows.shape[axis] - 1]


def test_gaps_take_no_part(lib):
    x = with_gaps(5, 6, dtype="float32")
    found = lib.run(lambda x: tuple(tr.reduce(x, *kind, min_count=3, **GAPS) for kind in KINDS), x)
    for y, kind in zip(found, KINDS, strict=True):
        expected = reference.reduce(x, *kind, min_count=3, **GAPS)
        assert_allclose(y, expected, atol=1e-5, err_msg=kind[1], strict=True)


def test_a_gap_gets_no_gradient_and_spoils_no_other(autodiff):
    x, rng = with_gaps(5, 6, dtype="float32"), np.random.default_rng(0)
    cotangent, direction = rng.normal(size=(2, 5, 6))

    def total(module, x):
        return sum(module.reduce(x, *kind, **GAPS) for kind in KINDS)

    (gradient,) = autodiff.gradients(lambda x: total(tr, x), [x], cotangent.astype("float32"))
    above, below = [total(reference, x + h * direction) for h in (1e-6, -1e-6)]
    assert_array_equal(gradient[np.isnan(x)], 0)
    assert_allclose(np.vdot(gradient, direction), np.vdot(above - below, cotangent) / 2e-6, 1e-4)


def test_results_are_rounded_and_saturated(lib):
    x = np.array([0.5, 1.5, 2.5, -3e10, 3e10, np.nan], "float32")
    dtypes = "uint8", "int32"
    found = lib.run(lambda x: tuple(tr.reduce(x, 1, "max", layout="T", dtype=d) for d in dtypes), x)
    for y, dtype in zip(found, dtypes, strict=True):
        assert_array_equal(y, reference.reduce(x, 1, "max", layout="T", dtype=dtype), strict=True)


def test_a_function_gets_the_librarys_arrays(lib, request):
    if "openvino" in request.node.name:
        pytest.skip("a node of OpenVINO cannot be indexed")
    x = with_gaps(5, 6, dtype="float32")
    (y,) = lib.run(lambda x: tr.reduce(x, CROSS, first_less_last, **GAPS), x)
    expected = reference.reduce(x, CROSS, lambda values, axis: values[0] - values[-1], **GAPS)
    assert_allclose(y, expected, atol=1e-6)
