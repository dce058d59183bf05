"""Calls that convert no array whole, beside plain loops, with pieces small enough for those."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import transom as tr
from tests import cases, reference
from tests.cases import OPS, Case
from transom.backends.numpy import tuning
from transom.kernels.cpu import support
from transom.lowering import integers, separable
from transom.spec.cache import recall

MODES = ["constant", "reflect", "symmetric", "edge", "wrap"]
GEOMETRY = {"layout": "NHWC", "stride": (2, 1), "dilation": (2, 1), "padding": [(9, -1), (1, 2)]}


@pytest.fixture(autouse=True)
def small_calls_count_as_large(monkeypatch):
    monkeypatch.setattr(tuning, "_LARGE", 0)
    recall.cache_clear()
    yield
    recall.cache_clear()


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def draw(shape, dtype, most=None):
    least, most = (-most, most) if most else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.random.default_rng(shape).integers(least, most, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["int16", "uint16", "float16"])
@pytest.mark.parametrize("op", [op for op in OPS if op != "patches"])
def test_16_bits_may_be_in_swapped_byte_order(op, dtype):
    for case in cases.sample(op, 5, ranks=(1, 2), dtype=dtype):
        case.check(case.run(tr, swapped))


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
@pytest.mark.parametrize("reduction", ["min", "max", "median"])
def test_swapped_integers_are_ordered_by_their_values(reduction, dtype):
    x = draw((7, 70), dtype)
    for pad_mode in ("constant", "wrap"):
        settings = {"layout": "HW", "padding": 1, "pad_mode": pad_mode, "pad_value": 258}
        case = Case("reduce", (x, 3, reduction), settings | {"dtype": dtype})
        case.check(case.run(tr, swapped))


def test_wide_windows_find_the_indices_of_swapped_half_floats():
    x = draw((14, 15), "float16", 999)
    case = Case("max_pool", (x, 9), {"layout": "HW", "stride": 1, "return_indices": True})
    case.check(case.run(tr, swapped))


@pytest.mark.parametrize("pad_mode", MODES)
@pytest.mark.parametrize(
    ("taps", "most", "dtype"),
    [("float32", 3, "uint8"), ("int8", 3, "int16"), ("int64", 2**20, None), ("complex64", 3, None)],
)
def test_a_separable_filter_in_slabs(taps, most, dtype, pad_mode, monkeypatch):
    monkeypatch.setattr(support, "_LARGEST_HALO", 1)
    monkeypatch.setattr(separable, "_ELEMENTS", 20)
    arrays = draw((2, 13, 5, 2), "int16"), [draw(4, taps, most), draw(3, taps, most)]
    case = Case("conv_separable", arrays, GEOMETRY | {"pad_mode": pad_mode, "dtype": dtype})
    case.check(case.run(tr))


@pytest.mark.parametrize("pad_mode", MODES)
def test_an_integer_kernel_gradient_by_halves(pad_mode, monkeypatch):
    monkeypatch.setattr(integers, "WHOLE_64", 2**33)
    arrays = draw((2, 13, 5, 2), "uint16"), draw((2, 9, 6, 4), "uint16"), 3
    case = Case("conv_kernel_grad", arrays, GEOMETRY | {"pad_mode": pad_mode, "groups": 2})
    case.check(case.run(tr))


@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize(("bits", "residual_bits"), [(3, 3), (3, 30), (30, 3), (3, 60), (45, 3)])
@pytest.mark.parametrize("op", ["conv", "conv_transpose"])
def test_an_integer_epilogue_is_exact(op, bits, residual_bits, activation):
    x, kernel = draw((6, 7), "uint8"), draw((3, 2), "int64", 2**bits)
    settings = {"layout": "HW", "padding": "same", "pad_mode": "reflect"}
    residual = draw((6, 7), "int64", 2**residual_bits)
    y = tr.prepare(getattr(tr, op), kernel, activation=activation, **settings)(x, residual=residual)
    sums = getattr(reference, op)(x, kernel, **settings) + residual
    assert_array_equal(y, np.maximum(sums, 0) if activation else sums, strict=True)


@pytest.mark.parametrize("algorithm", ["fft", "im2row"])
def test_a_result_saturates_after_its_epilogue(algorithm):
    x, residual = draw((2, 9, 8, 4), "int8") // 16, draw((2, 7, 7, 2), "int16") // 100
    kernel, settings = draw((3, 2, 2, 2), "float32", 4), {"layout": "NHWC", "groups": 2}
    step = tr.prepare(
        tr.conv, kernel, activation="relu", dtype="int8", algorithm=algorithm, **settings
    )
    sums = reference.conv(x, kernel, **settings) + residual
    assert_array_equal(step(x, residual=residual), sums.clip(0, 127).astype("int8"), strict=True)
