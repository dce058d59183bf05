"""What is particular to `reduce`. Its generated calls run with those of the other operations."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases, reference

CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])


@pytest.fixture(params=["auto", "native"])
def engine(request):
    with tr.engine(request.param):
        yield


def with_gaps(*shape, dtype="float64"):
    rng = np.random.default_rng(shape)
    return np.where(rng.random(shape) < 0.2, np.nan, rng.normal(size=shape)).astype(dtype)


def ramp(windows, axis):
    """It depends on the order and the number of the elements."""
    return (windows * np.arange(1, windows.shape[axis] + 1)).sum(axis)


def assert_same_masked(got, expected):
    assert np.ma.isMaskedArray(got) and got.dtype == expected.dtype
    assert_array_equal(np.ma.getmaskarray(got), expected.mask)
    assert_allclose(got.filled(0), expected.filled(0), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "var", "std", "median"])
@pytest.mark.parametrize(("window", "min_count"), [(1, 1), (4, 1), (30, 24), (200, 1)])
def test_rolling_with_gaps_is_bottlenecks(engine, name, window, min_count):
    bottleneck = pytest.importorskip("bottleneck")
    x, settings = with_gaps(300, 5), {"padding": "causal", "skip_nan": True}
    y = tr.reduce(x, window, name, layout="TC", min_count=min_count, **settings)
    expected = getattr(bottleneck, f"move_{name}")(x, window, min_count, axis=0)
    assert_allclose(y, expected, rtol=1e-9, atol=1e-6 if name == "std" else 1e-12)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize(("ours", "theirs"), [("symmetric", "reflect"), ("reflect", "mirror")])
def test_footprints_are_scipys(engine, dtype, ours, theirs):
    ndimage = pytest.importorskip("scipy.ndimage")
    x, disk = np.random.default_rng(0).integers(0, 200, (40, 50)).astype(dtype), np.ones((7, 7))
    disk[::6, ::6] = 0
    for name, function in [("min", "minimum"), ("max", "maximum"), ("median", "median")]:
        y = tr.reduce(x, disk, name, layout="HW", padding="same", pad_mode=ours, dtype=dtype)
        expected = getattr(ndimage, f"{function}_filter")(x, footprint=disk, mode=theirs)
        assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize("q", [0, 0.1, 1 / 3, 0.5, 0.99, 1])
def test_quantiles_are_numpys(engine, q):
    x = np.random.default_rng(1).normal(size=60)
    expected = np.quantile(sliding_window_view(x, 10), q, axis=1)
    assert_allclose(tr.reduce(x, 10, "quantile", q=q, layout="T"), expected, rtol=1e-13)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_variances_keep_small_differences_of_large_values(engine, dtype):
    steps = np.random.default_rng(2).integers(0, 2, 500)
    y = tr.reduce((steps + 1e6).astype(dtype), 30, "var", ddof=1, layout="T")
    assert_allclose(y, sliding_window_view(steps, 30).var(1, ddof=1), rtol=1e-4)


@pytest.mark.parametrize("name", ["sum", "mean", "var", "max", "median"])
@pytest.mark.parametrize("spike", [1e18, np.inf, np.nan])
def test_a_value_that_has_left_the_window_leaves_no_trace(engine, name, spike):
    x = np.random.default_rng(3).normal(size=400).astype("float32")
    clean, x[100] = tr.reduce(x, 50, name, layout="T"), spike
    assert_allclose(tr.reduce(x, 50, name, layout="T")[101:], clean[101:], rtol=1e-5, atol=1e-5)


def test_dtype_rounds_half_to_even_and_saturates(engine):
    x = np.array([0.5, 1.5, 2.5, -3, 300, np.nan, np.inf, -np.inf], "float32")
    assert tr.reduce(x, 1, "mean", layout="T", dtype="uint8").tolist() == [
        0, 2, 2, 0, 255, 0, 255, 0,
    ]  # fmt: skip
    y = tr.reduce(x, 1, "max", layout="T", dtype=np.int64)
    assert y[-3:].tolist() == [0, 2**63 - 1, -(2**63)]


def test_integers_that_no_float_holds_stay_exact(engine):
    x = 2**62 + np.array([5, 1, 4, 2, 3])
    assert (tr.reduce(x, 3, "median", layout="T", dtype="int64") - 2**62).tolist() == [4, 2, 3]
    assert (tr.reduce(x, 3, "min", layout="T") - 2**62).tolist() == [1, 1, 2]
    masked = np.ma.array(x, mask=[0, 1, 1, 0, 0])
    assert (tr.reduce(masked, 2, "min", layout="T") - 2**62).tolist() == [5, None, 2, 2]


@pytest.mark.parametrize("seed", range(24))
def test_a_function_sees_the_elements_that_take_part_in_order(seed):
    x, window, _ = (case := cases.generate("reduce", seed, ranks=(1, 2))).args
    settings = {k: v for k, v in case.kwargs.items() if k not in ("q", "ddof")}
    x = np.where(np.random.default_rng(seed).random(x.shape) < 0.2, np.nan, x)
    expected = reference.reduce(x, window, ramp, **settings)
    assert_allclose(tr.reduce(x, window, ramp, **settings), expected, rtol=1e-5, atol=1e-5)


def test_a_function_gets_blocks_of_bounded_size():
    x, sizes = np.random.default_rng(4).integers(0, 255, (300, 300), "uint8"), []

    def spread(windows, axis):
        sizes.append(windows.size)
        return np.ptp(windows, axis)

    y = tr.reduce(x, 9, spread, layout="HW", dtype="uint8")
    assert_array_equal(y, np.ptp(sliding_window_view(x, (9, 9)), (2, 3)), strict=True)
    assert max(sizes) <= 2**21 < sum(sizes)


def test_a_function_whose_axis_is_not_second_gets_it_by_name():
    y = tr.reduce(np.arange(5.0), 3, partial(np.percentile, q=75), layout="T")
    assert y.tolist() == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("in_pieces", [False, True])
def test_masked_elements_take_no_part(seed, in_pieces, monkeypatch):
    if in_pieces:
        monkeypatch.setattr("transom.backends.numpy.pieces.ELEMENTS", 12)
        monkeypatch.setattr("transom.backends.numpy.pieces._HALOS", 0)
    dtype = ["float32", "uint8", "float64", "int64"][seed % 4]
    x, window, name = (case := cases.generate("reduce", seed, ranks=(1, 2), dtype=dtype)).args
    rng, settings = np.random.default_rng(seed), {**case.kwargs, "min_count": 1 + seed % 3}
    if x.dtype.kind == "f":
        x = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    if seed % 5 == 0 and name in ("sum", "mean", "min", "max", "median"):
        name = ramp
    x = np.ma.array(x, mask=rng.random(x.shape) < 0.3)
    expected = reference.reduce(x, window, name, **settings)
    assert_same_masked(tr.reduce(x, window, name, **settings), expected)


def test_a_masked_result_keeps_the_fill_value():
    x = np.ma.masked_equal(np.int16([3, -999, -999, 5]), -999)
    assert tr.reduce(x, 2, "max", layout="T").filled().tolist() == [3, -999, 5]


@pytest.mark.parametrize("reduction", ["median", np.ptp])
def test_a_prepared_step_takes_footprints_functions_and_masks(reduction):
    settings = {"layout": "HW", "padding": "same", "skip_nan": True, "dtype": np.float32}
    step = pickle.loads(pickle.dumps(tr.prepare(tr.reduce, CROSS, reduction, **settings)))
    x = with_gaps(6, 7)
    expected = reference.reduce(x, CROSS, reduction, **settings)
    assert_allclose(step(x), expected, rtol=1e-6, strict=True)
    assert_allclose(step(x, out=np.empty((6, 7), "float32")), expected, rtol=1e-6)
    masked = np.ma.masked_greater(x, 0)
    assert_same_masked(step(masked), reference.reduce(masked, CROSS, reduction, **settings))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"window": np.zeros((3, 3), bool)}, ValueError, "empty footprint"),
        ({"window": np.zeros((0, 3), bool)}, ValueError, "empty footprint"),
        ({"window": np.full((3, 3), 0.5)}, ValueError, "no footprint"),
        ({"window": [[1, 1], [1]]}, ValueError, "no footprint"),
        ({"window": np.ones(3, bool)}, ValueError, "2 spatial axes"),
        ({"reduction": "mode"}, ValueError, "'median'"),
        ({"reduction": "quantile"}, ValueError, "needs q"),
        ({"reduction": "quantile", "q": 90}, ValueError, "outside 0 to 1"),
        ({"reduction": "quantile", "q": np.nan}, ValueError, "outside 0 to 1"),
        ({"reduction": "quantile", "q": [0.1, 0.9]}, TypeError, "single"),
        ({"q": 0.5}, ValueError, "reduction='quantile'"),
        ({"ddof": 1}, ValueError, "'var' and 'std'"),
        ({"min_count": -1}, ValueError, "min_count"),
        ({"skip_nan": "no"}, TypeError, "skip_nan"),
        ({"dtype": "text"}, TypeError, "dtype='text'"),
        ({"reduction": lambda w, axis: w}, ValueError, r"returned shape \(9, 9\)"),
        ({"reduction": lambda w, axis: w.sum()}, ValueError, r"returned shape \(\)"),
        ({"reduction": sum}, TypeError, "Pass 'sum'"),
        ({"reduction": max}, TypeError, "Pass 'max'"),
        ({"reduction": lambda w: w.sum()}, TypeError, r"f\(windows, axis\)"),
        ({"reduction": lambda w, axis: None}, TypeError, "result of reduction"),
        ({"x": np.ones((5, 5), complex), "dtype": "float32"}, TypeError, "imaginary"),
        ({"x": np.ones((5, 5), complex), "reduction": "median"}, TypeError, "no order"),
        ({"reduction": "max", "padding": 1, "min_count": 5}, ValueError, "no NaN"),
        ({"padding": 1, "pad_mode": "constant", "pad_value": -1}, ValueError, "cannot be held"),
    ],
)
def test_errors_name_their_cause(arguments, error, words):
    usual = {"x": np.ones((5, 5), "uint8"), "window": 3, "reduction": "mean", "layout": "HW"}
    with pytest.raises(error, match=words):
        tr.reduce(**usual | arguments)
