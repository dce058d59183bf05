"""`conv_separable` beside `conv`, SciPy and OpenCV."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests.cases import Case
from tests.libraries import NUMPY, each_library

RNG = np.random.default_rng(0)
BLUR = np.array([1, 4, 6, 4, 1])


def noise(*shape, dtype="float32"):
    return RNG.integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "layout", "window", "settings"),
    [
        ((300, 700), "HW", (17, 17), {}),
        ((150, 333, 3), "HWC", (9, 6), {"stride": (1, 2)}),
        ((2, 3, 90, 130), "NCHW", (5, 20), {"dilation": (3, 2)}),
        ((2, 40, 50, 32), "NHWC", (7, 7), {"stride": 3}),
        ((30, 40, 70), "DHW", (5, 1, 4), {}),
        ((100_000,), "W", (70,), {}),
        ((400, 420), "HW", (380, 390), {"padding": "valid"}),
    ],
)
def test_it_is_conv_with_the_outer_product(shape, layout, window, settings):
    x, taps = noise(*shape) % 5, [RNG.integers(-2, 3, size).astype("float32") for size in window]
    settings = {"padding": "same", "pad_mode": "reflect"} | settings
    kernel = np.prod(np.meshgrid(*taps, indexing="ij"), 0)
    batched = layout.replace("C", "...")
    expected = tr.conv(x, kernel, layout=batched, algorithm="direct", **settings)
    assert_array_equal(tr.conv_separable(x, taps, layout=layout, **settings), expected)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("symmetric", "reflect"), ("reflect", "mirror"), ("edge", "nearest"), ("wrap", "wrap")],
)
def test_against_scipy(ours, theirs):
    from scipy import ndimage

    x, taps = noise(20, 31, 45, dtype="float64"), [RNG.normal(size=7), None, RNG.normal(size=51)]
    expected = ndimage.correlate1d(x, taps[0], 0, mode=theirs)
    expected = ndimage.correlate1d(expected, taps[2], 2, mode=theirs)
    y = tr.conv_separable(x, taps, layout="DHW", padding="same", pad_mode=ours)
    assert_allclose(y, expected, atol=1e-9)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16"])
def test_against_opencv(dtype):
    import cv2

    x, settings = noise(120, 170, 3, dtype=dtype), {"padding": "same", "pad_mode": "reflect"}
    sharpen, edges = np.array([-0.75, 2.5, -0.75], "float32"), np.array([-1, 0, 1])
    y = tr.conv_separable(x, [sharpen, sharpen], layout="HWC", dtype=dtype, **settings)
    assert_array_equal(y, cv2.sepFilter2D(x.astype("f4"), -1, sharpen, sharpen).round().clip(
        np.iinfo(dtype).min, np.iinfo(dtype).max
    ))  # fmt: skip
    y = tr.conv_separable(x, [[1, 2, 1], edges], layout="HWC", dtype="float32", **settings)
    assert_array_equal(y, cv2.Sobel(x, cv2.CV_32F, 1, 0))


@each_library
@pytest.mark.parametrize(
    ("x", "taps", "result"),
    [
        ("uint8", ["int8", "uint8"], "int64"),
        ("uint8", ["int64", "float32"], "float32"),
        ("uint8", ["float32", "float64"], "float64"),
        ("float32", ["float64", "float64"], "float32"),
        ("float32", ["float32", "complex64"], "complex64"),
        ("complex128", ["float32", "int8"], "complex128"),
    ],
)
def test_the_result_has_the_dtype_of_conv(lib, x, taps, result):
    x, vectors = noise(9, 8, dtype=x), [BLUR.astype(dtype) for dtype in taps]
    y = lib.to_numpy(tr.conv_separable(lib.asarray(x), vectors, layout="HW"))
    assert y.dtype == result
    assert_array_equal(y, tr.conv(x, np.outer(BLUR, BLUR), layout="HW"))


@pytest.mark.parametrize("bits", [1, 8, 16, 21])
def test_integers_are_exact_beyond_what_floats_hold(bits):
    x, taps = noise(70, 90, dtype="uint16") * 257, [2**bits - BLUR, 2**bits + BLUR]
    expected = np.lib.stride_tricks.sliding_window_view(x.astype("int64"), (5, 5)) * np.outer(*taps)
    assert_array_equal(tr.conv_separable(x, taps, layout="HW"), expected.sum((2, 3)))


def test_a_nan_reaches_only_the_windows_that_read_it():
    x = noise(40, 100)
    x[[0, 17, 39], [50, 16, 99]] = np.nan, np.inf, -np.inf
    NUMPY.check(Case("conv_separable", (x, [BLUR, BLUR]), {"layout": "HW", "dilation": (1, 3)}))


def test_a_prepared_filter_keeps_its_taps_and_can_be_pickled():
    x, taps = noise(9, 8, dtype="uint8"), [BLUR / 16, None]
    expected = tr.conv_separable(x, taps, layout="HW", dtype=np.uint8)
    step = tr.prepare(tr.conv_separable, taps, layout="HW", dtype=np.uint8)
    taps[0][:] = 0
    assert "taps of [(5,), None]" in repr(step)
    assert_array_equal(pickle.loads(pickle.dumps(step))(x), expected, strict=True)


def test_shapes_and_explanations():
    shape = tr.geometry.output_shape("conv_separable", (None, 9, 8), [(3,), None], layout="NHW")
    assert shape == (None, 7, 8)
    found = tr.explain("conv_separable", (20, 30, 3), (5, 3), layout="HWC", padding="same")
    assert found.output_shape == (20, 30, 3) and found.operations == 20 * 30 * 3 * (5 + 3)
    assert found.algorithm == "Transom's kernel: separable" and "conv_separable" in repr(found)


@pytest.mark.parametrize(
    ("taps", "error", "words"),
    [
        (BLUR, TypeError, "taps is a ndarray, not a list"),
        ([], ValueError, "taps is empty"),
        ([BLUR], ValueError, "taps has length 1, but layout='HW' has 2"),
        ([1, 2], ValueError, r"taps\[0\] has shape \(\)"),
        ([BLUR, np.ones((2, 2))], ValueError, r"taps\[1\] has shape \(2, 2\)"),
        ([None, []], ValueError, r"taps\[1\] has shape \(0,\)"),
        ([None, ["a"]], TypeError, "taps has dtype"),
        ([None, np.ones(9)], ValueError, "spans 9"),
    ],
)
def test_bad_taps(taps, error, words):
    with pytest.raises(error, match=words):
        tr.conv_separable(noise(8, 8), taps, layout="HW")
