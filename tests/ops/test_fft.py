"""`algorithm="fft"`: its values, its error, and when "auto" takes it."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases
from tests.cases import Case
from tests.libraries import NUMPY, each_library
from transom.backends.numpy import overlap_save

PAGE = (Path(__file__).parents[2] / "docs" / "guarantees.md").read_text("utf-8")
BOUNDS = {"float32": "2e-6", "complex64": "2e-6", "float64": "4e-15", "complex128": "4e-15"}


def chosen(shape, window, layout="*", **settings):
    return tr.explain("conv", shape, window, layout=layout, padding="same", **settings).algorithm


@each_library
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_generated_calls(lib, dtype):
    for case in cases.sample("conv", 25, dtype=dtype):
        lib.check(case.using(algorithm="fft"), atol=1e-12 if dtype == "float64" else 2e-4)


@pytest.mark.parametrize("elements", [16, 200])
def test_generated_calls_in_small_blocks_and_with_gaps(elements, monkeypatch):
    monkeypatch.setattr(overlap_save, "_TASK", elements)
    for seed, case in enumerate(cases.sample("conv", 40, ranks=(1, 2, 3))):
        x = case.args[0]
        x.flat[seed * 7 % x.size] = [0, np.nan, np.inf][seed % 3]
        NUMPY.check(case.using(algorithm="fft"), atol=2e-4)


@each_library
@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize(("shape", "window"), [((70_000,), (1001,)), ((600, 530), (15, 22))])
def test_the_error_is_within_its_bound(lib, dtype, shape, window):
    assert BOUNDS[dtype] in PAGE
    rng, settings = np.random.default_rng(0), {"layout": "*", "padding": "same"}
    signs = rng.choice([-1, 1], shape)
    spike, smooth = np.zeros(window), rng.integers(1, 9, window)
    spike.flat[5] = 1
    # Small integers, whose direct sums are exact.
    for x, kernel in [(signs * 0 + 7, smooth), (signs * 7, spike), (signs + 6, smooth - 4)]:
        x, kernel = (x * (1j if "complex" in dtype else 1)).astype(dtype), kernel.astype("float32")
        exact = tr.conv(x, kernel, algorithm="direct", **settings)
        y = lib.to_numpy(tr.conv(lib.asarray(x), kernel, algorithm="fft", **settings))
        assert abs(y - exact).max() <= float(BOUNDS[dtype]) * abs(kernel).sum() * abs(x).max()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_against_scipy(dtype):
    from scipy import signal

    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(300, 1100)).astype(dtype), rng.normal(size=(45, 63))
    assert "FFT" in chosen(x.shape, kernel.shape, dtype=dtype)
    y = tr.conv(x, kernel, layout="HW", padding="same")
    assert_allclose(y, signal.fftconvolve(x, kernel[::-1, ::-1], "same"), atol=2e-4)


def test_narrow_images_against_opencv():
    import cv2

    rng = np.random.default_rng(0)
    x, kernel = rng.integers(0, 256, (400, 700, 3), "uint8"), rng.random((51, 51), "float32") / 1300
    y = tr.conv(x, kernel, layout="HWN", padding="same", pad_mode="reflect", dtype="uint8")
    errors = abs(y.astype(int) - cv2.filter2D(x, -1, kernel))
    assert y.dtype == "uint8" and errors.max() <= 1 and errors.mean() < 1e-3


@each_library
def test_non_finite_data_reaches_only_the_outputs_that_read_it(lib):
    x, kernel = np.ones(200, "float32"), np.array([1, -2, 0, 3, 1], "float32")
    x[[0, 40, 80, 81, 120, 124, 199]] = np.inf, np.nan, np.inf, -np.inf, np.inf, -np.inf, -np.inf
    settings = {"layout": "W", "padding": "same", "pad_mode": "wrap", "algorithm": "fft"}
    with np.errstate(invalid="ignore"):
        lib.check(Case("conv", (x, kernel), settings), atol=1e-5)


def test_an_overflow_in_the_spectrum_is_not_one_in_the_result():
    x, kernel = np.full(5000, 3e38, "float32"), np.full(256, 2**-9, "float32")
    assert_allclose(tr.conv(x, kernel, layout="W", algorithm="fft"), 1.5e38, rtol=1e-5)


@each_library
@pytest.mark.parametrize("value", [1e30, np.nan])
@pytest.mark.parametrize(
    "settings",
    [{"stride": 7}, {"stride": 2, "dilation": 2}, {"padding": [(-3, -9)], "pad_mode": "edge"}],
)
def test_elements_that_no_window_reads_have_no_influence(lib, settings, value):
    x, kernel = np.random.default_rng(0).normal(size=(2, 100)), np.arange(5.0)
    read = np.unique(tr.patches(np.arange(100), 5, layout="W", **settings))
    changed = np.full_like(x, value)
    changed[:, read] = x[:, read]
    first, second = [
        lib.to_numpy(tr.conv(lib.asarray(each), kernel, layout="NW", algorithm="fft", **settings))
        for each in (x, changed)
    ]
    assert len(read) < 100
    assert_array_equal(first, second)


def test_auto_takes_it_for_large_filters_alone():
    assert "FFT" in chosen((2048, 2048), 63) and "FFT" in chosen((2**22,), 4097)
    assert "FFT" not in chosen((2048, 2048), 7) and "FFT" not in chosen((2**22,), 33)
    assert "FFT" not in chosen((8, 56, 56, 64), 11, "NHWC")
    assert "FFT" not in chosen((2048, 2048), 63, stride=16)
    for engine in ("kernels", "native"):
        with tr.engine(engine):
            assert "FFT" not in chosen((2048, 2048), 63)


def test_a_graph_has_as_many_transforms_for_many_channels_as_for_one():
    import jax

    def transforms(channels):
        x, kernel = np.ones((1, 20, channels), "float32"), np.ones((5, channels, 2), "float32")
        traced = jax.make_jaxpr(lambda x, k: tr.conv(x, k, layout="NWC", algorithm="fft"))
        return str(traced(x, kernel).pretty_print(name_stack=False)).count("name=fft")

    assert transforms(8) == transforms(1) > 0


def test_integers_and_direct_sums_stay_exact():
    rng = np.random.default_rng(0)
    x, kernel = rng.integers(0, 256, 100_000).astype("uint8"), rng.integers(-9, 10, 4097)
    expected, floats = np.correlate(x.astype(float), kernel), kernel.astype("float32")
    assert_array_equal(tr.conv(x, kernel, layout="W"), expected)
    assert_array_equal(tr.conv(x, kernel, layout="W", dtype="float32"), expected)
    assert_array_equal(tr.conv(x, floats, layout="W", algorithm="direct"), expected)
    assert not np.array_equal(tr.conv(x, floats, layout="W"), expected)
    with pytest.raises(ValueError, match="integers are summed exactly"):
        tr.conv(x, kernel, layout="W", algorithm="fft", dtype="float32")


def test_the_result_does_not_depend_on_the_threads(monkeypatch):
    rng, results = np.random.default_rng(0), []
    x, kernel = rng.normal(size=700_000), rng.normal(size=500)
    for count in (1, 3):
        monkeypatch.setattr(overlap_save.threads, "_chosen", count)
        results.append(tr.conv(x, kernel, layout="W", algorithm="fft"))
    assert_array_equal(*results)
