"""The kernels of `reduce` and the pools on inputs of many tiles, against other libraries."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests.cases import results
from tests.kernels.filters import values

DISK = np.hypot(*np.ogrid[-4:5, -4:5]) <= 4
SAME = {"layout": "*", "padding": "same"}


def noise(shape, dtype, gaps=0):
    return values(np.random.default_rng(shape), shape, dtype, [gaps])


def peak_bytes(call):
    """The most that a warm call allocates beyond its result."""
    call()
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - sum([y.nbytes for y in results(result)])


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("window", [(15, 15), (2, 41), DISK], ids=["box", "row", "disk"])
def test_extrema_match_scipy(dtype, window):
    ndimage, x = pytest.importorskip("scipy.ndimage"), noise((301, 703), dtype)
    footprint = window if window is DISK else np.ones(window, bool)
    settings = {"layout": "*", "padding": "same_lower", "pad_mode": "symmetric"}
    for name, theirs in {"min": ndimage.minimum_filter, "max": ndimage.maximum_filter}.items():
        found = tr.reduce(x, window, name, **settings)
        assert_array_equal(found, theirs(x, footprint=footprint), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("window", [(3, 3), (5, 5), (3, 3, 3), (1, 7), (13, 13)], ids=str)
def test_medians_match_scipy(dtype, window):
    ndimage = pytest.importorskip("scipy.ndimage")
    x = noise((101, 263) if len(window) == 2 else (9, 31, 133), dtype)
    found = tr.reduce(x, window, "median", pad_mode="edge", dtype=dtype, **SAME)
    assert_array_equal(found, ndimage.median_filter(x, window, mode="nearest"), strict=True)


def test_bytes_match_opencv():
    cv2, x = pytest.importorskip("cv2"), noise((400, 517, 3), "uint8")
    settings = {"layout": "HWC", "padding": "same", "dtype": "uint8"}
    assert_array_equal(tr.reduce(x, DISK, "max", **settings), cv2.dilate(x, DISK.astype("uint8")))
    assert_array_equal(tr.reduce(x, 9, "median", pad_mode="edge", **settings), cv2.medianBlur(x, 9))
    assert_array_equal(tr.reduce(x, 5, "mean", pad_mode="reflect", **settings), cv2.blur(x, (5, 5)))


@pytest.mark.parametrize("reduction", ["sum", "mean", "min", "max", "std", "median"])
@pytest.mark.parametrize(("shape", "window"), [((700, 83), 30), ((90_001,), 7), ((2500, 9), 1100)])
def test_series_with_gaps_match_bottleneck(reduction, shape, window):
    bottleneck, x = pytest.importorskip("bottleneck"), noise(shape, "float64", gaps=0.3)
    expected = getattr(bottleneck, f"move_{reduction}")(x, window, window // 2, axis=0)
    settings = {"layout": "T...", "padding": "causal", "min_count": window // 2}
    assert_allclose(tr.reduce(x, window, reduction, skip_nan=True, **settings), expected, 1e-7)


@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "var", "median"])
@pytest.mark.parametrize("outlier", [1e30, np.inf, np.nan])
@pytest.mark.parametrize("shape", [(3000,), (300, 70)], ids=str)
def test_a_value_that_has_left_the_window_leaves_no_trace(reduction, outlier, shape):
    x = np.random.default_rng(0).standard_normal(shape)
    clean = tr.reduce(x, 101, reduction, layout="T...")
    x[0] = outlier
    assert_array_equal(tr.reduce(x, 101, reduction, layout="T...")[1:], clean[1:])


def by_axes(reduction, x, window):
    for axis, taps in enumerate(window):
        x = reduction(sliding_window_view(x, taps, axis), axis=-1)
    return x


WIDE_BOXES = [
    ((700, 1900), (301, 255)),
    ((450, 700, 3), (255, 201, 1)),
    ((2, 300, 400), (1, 40, 97)),
    ((90, 80, 70), (61, 50, 45)),
]


@pytest.mark.parametrize(("shape", "window"), WIDE_BOXES, ids=str)
def test_wide_boxes_match_sums_along_each_axis(shape, window):
    data = np.random.default_rng(0)
    x = data.integers(-99, 100, shape).astype("float32")
    x[data.random(shape) < 0.1] = np.nan
    pad = [(taps // 3, taps // 2) for taps in window]
    padded = np.pad(x.astype("float64"), pad, "reflect")
    count, total, squares = [
        by_axes(np.sum, np.where(np.isnan(padded), 0, padded**power), window) for power in range(3)
    ]
    ours = partial(tr.reduce, x, window, layout="*", padding=pad, pad_mode="reflect", skip_nan=True)
    assert_array_equal(ours("sum"), total)
    assert_allclose(ours("var"), squares / count - (total / count) ** 2, 1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize(("shape", "window"), WIDE_BOXES, ids=str)
def test_extrema_of_wide_boxes_match_scipy(shape, window, dtype):
    ndimage, data = pytest.importorskip("scipy.ndimage"), np.random.default_rng(0)
    x = np.zeros(shape, dtype)  # With so few peaks, each one shows where its windows end.
    x.flat[data.integers(0, x.size, 20)] = data.integers(1, 256, 20)
    found = tr.reduce(x, window, "max", layout="*", padding="same_lower", pad_mode="symmetric")
    assert_array_equal(found, ndimage.maximum_filter(x, window), strict=True)


@pytest.mark.parametrize("reduction", ["sum", "max", "var"])
def test_an_outlier_reaches_only_the_wide_boxes_that_hold_it(reduction):
    x = np.random.default_rng(0).standard_normal((900, 1200))
    expected = tr.reduce(x, 401, reduction, layout="HW")
    x[420, 500], expected[20:421, 100:501] = np.nan, np.nan
    assert_array_equal(tr.reduce(x, 401, reduction, layout="HW"), expected)


def test_a_deviation_keeps_its_digits_far_from_zero():
    x = 1e6 + np.random.default_rng(0).integers(0, 2, (500, 40)).astype("float32")
    expected = sliding_window_view(x.astype("float64"), 30, 0).std(-1)
    assert_allclose(tr.reduce(x, 30, "std", layout="TC"), expected, 1e-6)


def test_a_deviation_of_timestamps_is_that_of_their_differences():
    steps = np.random.default_rng(0).integers(0, 9, 5000).astype("float64")
    expected = sliding_window_view(steps, 50).std(-1)
    assert_allclose(tr.reduce(1.7e15 + steps, 50, "std", layout="T"), expected, 1e-13)


POOLS = {
    "maxima": partial(tr.max_pool, window=3, stride=2, padding=1),
    "maxima that overhang": partial(tr.max_pool, window=9, stride=7, ceil=True),
    "indices": partial(tr.max_pool, window=2, return_indices=True),
    "means": partial(tr.avg_pool, window=13, stride=1, padding="same"),
    "adaptive maxima": partial(tr.adaptive_max_pool, output_size=(7, 30)),
    "adaptive means": partial(tr.adaptive_avg_pool, output_size=(7, 30)),
}


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16"])
@pytest.mark.parametrize("shape", [(500, 501, 1), (150, 101, 19)], ids=str)
def test_pools_convert_tile_by_tile(name, dtype, shape):
    x, pool = noise(shape, dtype), partial(POOLS[name], layout="HWC")
    for found, wide in zip(results(pool(x)), results(pool(x.astype("float32")))):
        assert_array_equal(found, wide.astype(found.dtype))
    assert peak_bytes(lambda: pool(x)) < x.size / 10


@pytest.mark.parametrize("reduction", ["mean", "min", "std", "median"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16"])
def test_no_whole_array_is_converted_or_padded(reduction, dtype):
    x, settings = noise((500, 500), dtype), {"pad_mode": "reflect", "dtype": dtype, **SAME}
    assert peak_bytes(lambda: tr.reduce(x, 5, reduction, **settings)) < x.size / 10
