"""The setting `dtype` of convolutions, and their narrow and complex inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases
from tests.libraries import NUMPY, each_library

each_op = pytest.mark.parametrize("op", ["conv", "conv_separable"])


def scaled(op, x, factor, **settings):
    return getattr(tr, op)(x, factor if op == "conv" else [factor], layout="W", **settings)


@each_library
@each_op
@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("uint8", [0, 2, 2, 0, 255, 0, 255, 0, 0]),
        (np.int8, [0, 2, 2, -2, 127, -128, 127, -128, 0]),
        (np.dtype("int32"), [0, 2, 2, -2, 300, -300, 2**31 - 1, -(2**31), 0]),
        (bool, [0, 1, 1, 0, 1, 0, 1, 0, 0]),
    ],
)
def test_integers_are_rounded_half_to_even_and_saturate(lib, op, dtype, expected):
    x = np.tile(np.array([1, 3, 5, -3, 600, -600, np.inf, -np.inf, np.nan], "float32"), 5)
    y = lib.to_numpy(scaled(op, lib.asarray(x), np.array([0.5]), dtype=dtype))
    assert_array_equal(y, np.array(expected * 5, dtype), strict=True)


@each_library
@each_op
@pytest.mark.parametrize("given", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float64", "complex64"])
def test_generated_calls(lib, op, given, dtype):
    for case in cases.sample(op, 4, dtype=given, ranks=(1, 2)):
        lib.check(case.using(dtype=dtype))


@each_op
def test_half_precision_is_rounded_once(op):
    x, ones = np.array([2048, 1], "float16"), np.ones(2, "float16")
    assert scaled(op, x, ones) == 2048
    assert scaled(op, x, ones, dtype="float32") == scaled(op, x, ones, dtype="int16") == 2049


@each_op
def test_large_integer_sums_saturate_exactly(op):
    x = np.random.default_rng(0).integers(0, 256, 30_000).astype("uint8")
    kernel = np.array([200, -1, -170])
    expected = np.correlate(x, kernel).clip(-(2**15), 2**15 - 1).astype("int16")
    assert_array_equal(scaled(op, x, kernel, dtype="int16"), expected, strict=True)


@each_op
@pytest.mark.parametrize(("x", "factor"), [(1j, 1.0), (1.0, 1j)])
def test_a_real_dtype_for_a_complex_result_is_refused(op, x, factor):
    with pytest.raises(TypeError, match="dtype='float32' is real, but the result is complex128"):
        scaled(op, np.array([x]), np.array([factor]), dtype="float32")


@each_op
def test_an_unknown_dtype_is_refused(op):
    with pytest.raises(TypeError, match="dtype='uint7' is not known"):
        scaled(op, np.ones(2), np.ones(1), dtype="uint7")


@pytest.mark.parametrize("op", ["conv", "conv_transpose", "conv_kernel_grad", "conv_separable"])
@pytest.mark.parametrize("real", [0, 1])
def test_real_and_complex_operands_mix(op, real):
    for case in cases.sample(op, 12, dtype="complex64", ranks=(1, 2)):
        x = case.args[0]
        NUMPY.check(case.map(lambda a, x=x: a.real if (a is x) != real else a))


def test_long_real_taps_on_complex_samples():
    from scipy import signal

    rng = np.random.default_rng(0)
    x, taps = rng.normal(size=(20_000, 2)).view(complex)[:, 0], rng.normal(size=255)
    y = tr.conv(x, taps, layout="W", padding="same", algorithm="direct", dtype="complex64")
    assert y.dtype == "complex64"
    assert_allclose(y, signal.oaconvolve(x, taps[::-1], "same"), rtol=1e-6)


@pytest.mark.parametrize("library", ["numpy", "strict", "dask"])
def test_a_step_converts_after_its_epilogue(library):
    import array_api_strict
    import dask.array

    convert = {"numpy": np, "strict": array_api_strict, "dask": dask.array}[library].asarray
    step = tr.prepare(
        tr.conv,
        np.array([0.5], "float32"),
        layout="W",
        dtype="uint8",
        activation=("leaky_relu", -1),
    )
    x, residual = np.array([1, 9, 255], "uint8"), np.array([1, -9, 200], "float32")
    y = np.asarray(step(convert(x), residual=convert(residual)))
    assert_array_equal(y, np.array([2, 4, 255], "uint8"), strict=True)
