"""Every algorithm gives the definition's values on NumPy arrays, whole or in pieces."""

import importlib
import json
import tracemalloc
from pathlib import Path

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests.cases import PAD_MODES, Case
from tests.curvature import definitions
from tests.curvature.definitions import OPS, check, generate
from tests.ops.test_known_values import decode
from transom import curvature

RECORDS = json.loads((Path(__file__).parent / "data" / "factors.json").read_text(encoding="utf-8"))
NHWC = {"layout": "NHWC", "padding": "same"}


def integers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["name"])
@pytest.mark.parametrize("module", [curvature, definitions])
def test_known_value(record, module):
    result = Case(record["call"], tuple(map(decode, record["args"])), record["kwargs"]).run(module)
    assert_allclose(result, decode(record["expect"]), rtol=1e-6, err_msg=record["why"])


@pytest.mark.parametrize("op", OPS)
def test_generated_calls(op):
    for seed in range(40):
        case = generate(op, seed)
        check(case, case.run(curvature))


@pytest.mark.parametrize("op", ["input_factor", "per_example_norms"])
def test_lag_sums_and_the_gram_form(op, force):
    force(True)
    for seed in range(100, 170):
        case = generate(op, seed, ranks=(1, 2, 2, 3))
        check(case, case.run(curvature))


@pytest.mark.parametrize(
    ("op", "lags"), [("input_factor", True), *[(op, False) for op in OPS]], ids=str
)
def test_small_pieces(op, lags, force):
    for seed in range(300, 318):
        force(lags, elements=[12, 40, 150][seed % 3], positions=7, overhead=0)
        case = generate(op, seed, ranks=(1, 2))
        check(case, case.run(curvature))


@pytest.mark.parametrize("pad_mode", [*PAD_MODES, ("wrap", "constant"), ("constant", "edge")])
@pytest.mark.parametrize(("window", "stride", "dilation"), [(5, 1, 1), (5, 2, 1), (4, 2, 3)])
def test_wide_windows_by_lags(pad_mode, window, stride, dilation, force):
    force(True, overhead=0)
    settings = {"stride": stride, "dilation": dilation, "pad_mode": pad_mode, "bias": True}
    settings |= {"layout": "NCHW", "padding": [(3, -1), (1, 6)]}
    case = Case("input_factor", (integers(2, 2, 15, 11), window), settings)
    check(case, case.run(curvature))


@pytest.mark.parametrize(
    ("shape", "window", "settings"),
    [
        ((8, 24, 24, 32), 3, {"bias": True}),
        ((4, 16, 16, 24), 7, {"kernel_layout": "OIWH"}),
        ((3, 4, 4, 150), 3, {"bias": True}),
    ],
)
def test_sizes_that_choose_for_themselves(shape, window, settings):
    x, grad = integers(*shape), integers(*shape[:-1], 70)
    for op, args in (("input_factor", (x,)), ("per_example_norms", (x, grad))):
        case = Case(op, (*args, window), NHWC | settings)
        check(case, case.run(curvature))


@pytest.mark.parametrize("op", OPS)
def test_the_array_api(op, force):
    for seed in range(8):
        force(seed % 2 == 0)
        case = generate(op, seed, ranks=(1, 2))
        check(case, np.from_dlpack(case.run(curvature, array_api_strict.asarray)))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("dtype", "result"),
    [("uint8", "float32"), ("bool", "float32"), ("int32", "float64"), ("float64", "float64")],
)
def test_dtypes(op, dtype, result):
    case = generate(op, 5, dtype=dtype, ranks=(2,))
    check(case, case.run(curvature), result)


@pytest.mark.parametrize("value", [300, 2.0**-14])
@pytest.mark.parametrize("library", ["numpy", "dask.array", "torch", "jax.numpy", "tensorflow"])
def test_half_precision_gives_single(library, value):
    """In float16 these squares are infinite or zero."""
    module = importlib.import_module(library)
    x = (getattr(module, "constant", None) or module.asarray)(np.full((2, 9, 1), value, "float16"))
    results = {
        value**2: curvature.input_factor(x, 2, layout="NWC"),
        9 * value**2: curvature.output_factor(x, layout="NWC"),
        81 * value**4: curvature.diagonal_factor(x, x, 1, layout="NWC"),
    }
    norms = curvature.per_example_norms(x, x, 1, layout="NWC")
    for expected, result in [*results.items(), (9 * value**2, norms)]:
        assert np.asarray(result).dtype == "float32"
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-6)


def test_half_precision_accumulates_in_single():
    factor = curvature.input_factor(np.full((4, 9000, 2), 3, "float16"), 2, layout="NWC")
    assert_array_equal(factor, np.full((1, 4, 4), 9, "float32"), strict=True)


def test_an_integer_input_takes_the_gradients_dtype():
    x, grad = np.array([[200, 100]], "uint8"), np.array([[0.5]])
    assert_array_equal(
        curvature.diagonal_factor(x, grad, 2, layout="NW"), [[[1e4], [2500.0]]], strict=True
    )


@pytest.mark.parametrize("lags", [False, True])
@pytest.mark.parametrize("approximation", ["expand", "reduce"])
def test_millions_of_positions_keep_their_accuracy(lags, approximation, force):
    force(lags)
    x = np.full((1, 3_000_000, 2), 1.1, "float32")
    factor = curvature.input_factor(x, 2, layout="NWC", bias=True, approximation=approximation)
    patch = np.array([1.1, 1.1, 1.1, 1.1, 1])
    assert_allclose(factor[0], np.outer(patch, patch), rtol=1e-5)


@pytest.mark.parametrize("value", [1e18, np.nan])
@pytest.mark.parametrize("approximation", ["expand", "reduce"])
def test_a_wild_corner_reaches_only_the_tap_that_reads_it(value, approximation, force):
    force(True)
    x = integers(2, 9, 9, 1)
    expected = definitions.input_factor(x, 3, layout="NHWC", approximation=approximation)
    x[0, 0, 0] = value
    factor = curvature.input_factor(x, 3, layout="NHWC", approximation=approximation)
    assert_allclose(factor[:, 1:, 1:], expected[:, 1:, 1:], rtol=1e-6)
    assert not factor[0, 0, 0] < 1e30


@pytest.mark.parametrize("gram", [False, True])
def test_norms_of_zero_and_nan_gradients(gram, force):
    force(gram)
    grad = np.array([[0, 0], [np.nan, 1], [1, 0]])
    norms = curvature.per_example_norms(np.ones((3, 5)), grad, 4, layout="NW")
    assert_array_equal(norms, [0, np.nan, 2])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("gram", [False, True])
@pytest.mark.parametrize(("dtype", "huge"), [("float32", 2.0**100), ("float64", 2.0**900)])
def test_a_norm_that_fits_does_not_overflow(dtype, huge, gram, force):
    force(gram)
    x, grad = integers(4, 5, 3, dtype=dtype), integers(4, 4, 2, dtype=dtype)
    # Ordinary, a huge gradient, a huge input, and a huge input that meets a tiny gradient.
    by_x, by_grad = np.array([[1, 1, huge, huge], [1, huge, 1, 1 / huge]], dtype)[..., None, None]
    norms = curvature.per_example_norms(x * by_x, grad * by_grad, 2, layout="NWC")
    expected = definitions.per_example_norms(x, grad, 2, layout="NWC")
    assert_allclose(norms, expected * [1, huge, huge, 1], rtol=1e-6)
    norms = curvature.per_example_norms(x, grad * by_grad[1], 2, layout="NWC", bias=True)
    expected = definitions.per_example_norms(x, grad, 2, layout="NWC", bias=True)
    assert_allclose(norms, expected * huge, rtol=1e-6)


def test_a_norm_that_does_not_fit_is_infinite():
    x = np.array([[3e38, 3e38], [np.inf, 1], [3, 4]], "float32")
    norms = curvature.per_example_norms(x, np.ones((3, 1), "float32"), 2, layout="NW")
    assert_array_equal(norms, [np.inf, np.inf, 5])


def test_a_factor_larger_than_the_allowance_is_never_copied():
    x = integers(1, 8, 8, 88)
    tracemalloc.start()
    try:
        factor = curvature.input_factor(x, 7, bias=True, **NHWC)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert factor.nbytes > 64e6
    assert peak - factor.nbytes < 2 * x.nbytes + 64e6


def test_a_window_of_one_builds_no_patches():
    x = integers(8, 64, 64, 16)
    curvature.input_factor(x, 1, layout="NHWC")
    tracemalloc.start()
    try:
        curvature.input_factor(x, 1, layout="NHWC")
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4
    finally:
        tracemalloc.stop()


def test_no_channels_leave_the_bias_alone():
    x, grad = np.ones((2, 4, 0)), np.ones((2, 3, 2))
    settings = {"layout": "NWC", "bias": True}
    assert curvature.input_factor(x, 2, **settings).tolist() == [[[1]]]
    assert curvature.diagonal_factor(x, grad, 2, **settings).tolist() == [[[9, 9]]]
    assert_allclose(curvature.per_example_norms(x, grad, 2, **settings), [18**0.5] * 2)
    assert curvature.output_factor(x, layout="NWC").shape == (1, 0, 0)


def test_an_empty_batch_has_norms_but_no_factor():
    x, grad = np.ones((0, 4, 2)), np.ones((0, 3, 2))
    assert curvature.per_example_norms(x, grad, 2, layout="NWC", bias=True).shape == (0,)
    for op, args in zip(OPS, [(x, 2), (grad,), (x, grad, 2)]):
        with pytest.raises(ValueError, match=r"has shape \(0, ., 2\), an empty batch"):
            getattr(curvature, op)(*args, layout="NWC")


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"approximation": "exact"}, ValueError, "approximation='exact'.*'expand', 'reduce'"),
        ({"positions": None}, TypeError, "positions=None"),
        ({"bias": np.ones(3)}, TypeError, "bias=.*not a boolean"),
        ({"groups": 3}, ValueError, "groups=3 does not divide the 2 channels of x"),
        ({"window": 9}, ValueError, "window=9.*axis W has 4"),
        ({"x": np.ones((1, 4, 2), complex)}, TypeError, "x has dtype complex128"),
        ({"window": 10**7, "padding": "same"}, MemoryError, "The factor of shape"),
    ],
)
def test_refusals(settings, error, message):
    with pytest.raises(error, match=message):
        tr.curvature.input_factor(
            **{"x": np.ones((1, 4, 2)), "window": 2, "layout": "NWC"} | settings
        )


def test_refusals_name_grad():
    with pytest.raises(ValueError, match="but grad has 2"):
        curvature.output_factor(np.ones((2, 2)), layout="NWC")
    with pytest.raises(ValueError, match="2 channels of grad"):
        curvature.output_factor(np.ones((2, 2, 2)), layout="NWC", groups=3)
    with pytest.raises(ValueError, match=r"grad has shape \(1, 4, 2\).*gives \(1, 3, 2\)"):
        curvature.per_example_norms(np.ones((1, 4, 2)), np.ones((1, 4, 2)), 2, layout="NWC")
