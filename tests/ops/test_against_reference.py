"""Every operation and algorithm gives the reference's values, over ranks, layouts and settings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import transom as tr
from tests import cases
from tests.cases import OPS, Case
from tests.libraries import NUMPY, STRICT, each_library

each_op = pytest.mark.parametrize("op", OPS)


@each_op
@settings(max_examples=30)
@given(data=st.data())
def test_any_call_matches_on_both_libraries(op, data):
    dtype = data.draw(st.sampled_from(["float32", "float64"]))
    case = data.draw(cases.strategy(op, dtype=dtype))
    NUMPY.check(case)
    STRICT.check(case)


# Hypothesis favours plain choices; uniform draws combine more settings in one call.
@each_op
@pytest.mark.parametrize(("lib", "count"), [(NUMPY, 200), (STRICT, 40)], ids=["numpy", "strict"])
def test_seeded_calls_match(op, lib, count):
    for case in cases.sample(op, count):
        lib.check(case)


@each_op
@each_library
def test_an_empty_batch_is_fine(op, lib):
    for case in cases.sample(op, 12, empty=True):
        lib.check(case)


@each_library
@pytest.mark.parametrize(
    ("op", "algorithm"),
    [
        ("conv", "direct"),
        ("conv", "im2row"),
        ("conv_transpose", "dilation"),
        ("conv_transpose", "subkernels"),
        ("conv_transpose", "subkernel_matrix"),
    ],
)
def test_general_algorithms_serve_every_call(op, algorithm, lib):
    for case in cases.sample(op, 80 if lib is NUMPY else 20) + cases.sample(op, 4, empty=True):
        lib.check(case.using(algorithm=algorithm))


@pytest.mark.parametrize("op", ["conv", "conv_transpose"])
def test_native_serves_every_floating_numpy_call(op):
    for case in cases.sample(op, 40):
        NUMPY.check(case.using(algorithm="native"))


@pytest.mark.parametrize("pad_mode", cases.PAD_MODES)
@pytest.mark.parametrize("padding", ["valid", "same", "full", [(3, -1), (-2, 5)]], ids=str)
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_winograd_serves_3x3_windows(layout, padding, pad_mode):
    rng = np.random.default_rng(0)
    x, kernel, bias = (rng.standard_normal(s, "float32") for s in [(2, 6, 7, 5), (3, 3, 5, 4), 4])
    x = x if layout == "NHWC" else np.moveaxis(x, -1, 1)
    kwargs = {"layout": layout, "kernel_layout": "HWIO", "bias": bias, "algorithm": "winograd"}
    case = Case("conv", (x, kernel), kwargs).using(padding=padding, pad_mode=pad_mode)
    NUMPY.check(case, atol=1e-5 * np.abs(case.expected[0]).max())


@each_library
def test_winograd_is_right_or_refuses(lib):
    for case in cases.sample("conv", 200):
        case = case.using(algorithm="winograd")
        try:
            result = case.run(tr, lib.asarray)
        except ValueError as error:
            assert "winograd" in str(error).lower(), case
        else:
            case.check(result, lib.to_numpy, atol=1e-5 * np.abs(case.expected[0]).max())


@each_library
def test_quantize_rounds_the_sum_and_then_the_quotient(lib):
    x = lib.asarray(np.array([0.75, 2.75, 1.5, 0.25, -1.0, -0.25]))
    y = tr.avg_pool(x, 2, layout="W", quantize=lambda value: value // 0.5 * 0.5)
    # Sums 3.5, 1.75, -1.25 become 3.5, 1.5, -1.5; their halves 1.75, 0.75, -0.75 round down again.
    np.testing.assert_array_equal(lib.to_numpy(y), [1.5, 0.5, -1.0])
