"""`cover` and `weights` in `patches` and `fold`, and `geometry.starts`."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases
from tests.lazy.chunking import computed, some_chunked
from tests.libraries import each_library

each_op = pytest.mark.parametrize("op", ["patches", "fold"])
each_cover = pytest.mark.parametrize("cover", ["pad", "shift"])
SETTINGS = {"window": 4, "layout": "W", "stride": 3}


@pytest.mark.parametrize(
    ("cover", "last", "start"), [("pad", [4, 5, 6, 0], 3), ("shift", [3, 4, 5, 6], 2)]
)
def test_a_round_trip_reaches_the_end(cover, last, start):
    patches = tr.patches(np.arange(1, 7), cover=cover, **SETTINGS)
    assert patches.tolist() == [[1, 2, 3, 4], last]
    assert tr.geometry.starts((6,), cover=cover, **SETTINGS)[0].tolist() == [0, start]
    back = tr.fold(patches, output_size=6, reduce="mean", cover=cover, **SETTINGS)
    assert back.tolist() == [1, 2, 3, 4, 5, 6]


def test_pad_fills_a_short_axis_and_passes_an_end_between_windows():
    assert tr.patches([1, 2], cover="pad", pad_mode="edge", **SETTINGS).tolist() == [[1, 2, 2, 2]]
    assert tr.patches([1, 2, 3], 1, layout="W", stride=4, cover="pad").tolist() == [[1], [0]]


@each_op
@each_library
def test_generated_calls(lib, op):
    dtypes = ["float32", "float32", "float64", "int32", "uint8", "complex64"]
    for seed in range(72):
        lib.check(cases.generate(op, seed, covered=True, dtype=dtypes[seed % len(dtypes)]))
    lib.check(cases.generate(op, 0, covered=True, empty=True))


@each_op
def test_any_chunking_gives_the_reference(op):
    for seed, case in enumerate(cases.sample(op, 60, covered=True, ranks=(1, 1, 2))):
        case.check(computed(some_chunked(case, seed).run(tr)))


@each_op
def test_prepared_steps_hold_their_own_weights(op):
    for case in cases.sample(op, 12, covered=True, ranks=(1, 2)):
        copy = case.map(np.copy)
        step = tr.prepare(getattr(tr, op), *copy.args[1:], **copy.kwargs)
        copy.kwargs.get("weights", np.zeros(1))[...] = 7
        case.check(step(case.args[0]))
        case.check(pickle.loads(pickle.dumps(step))(case.args[0]))
        case.check(computed(step(some_chunked(case, 0).args[0])))


@pytest.mark.parametrize("cover", [None, "pad", "shift"])
@pytest.mark.parametrize("size", [7, 8, 12])
def test_starts_are_the_first_taps(cover, size):
    settings = {"stride": (3, 2), "dilation": (2, 1), "padding": [(2, 1), (-1, 0)], "cover": cover}
    rows, columns = tr.geometry.starts((None, size, 9), 3, layout="NHW", **settings)
    x = np.arange(size * 9).reshape(size, 9)
    first = tr.patches(x, 3, layout="HW", pad_mode="wrap", **settings)[:, :, 0, 0]
    assert rows[0] == -2
    assert_array_equal(first, x[np.ix_(rows, columns)], strict=True)


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("channels", [1, 3, 37])
def test_long_rows_are_weighted_without_a_copy(layout, channels):
    rng = np.random.default_rng(channels)
    x = np.moveaxis(rng.random((channels, 70, 131), "float32"), 0, layout.index("C"))
    settings = {"window": (24, 41), "layout": layout, "stride": (5, 7), "cover": "shift"}
    patches, weights = tr.patches(x, **settings), rng.random((24, 41), "float32")
    products = patches * (weights[..., None] if layout == "HWC" else weights)
    settings["output_size"] = 70, 131
    assert_allclose(
        tr.fold(patches, weights=weights, **settings), tr.fold(products, **settings), 1e-5
    )
    tracemalloc.start()
    tr.fold(patches, weights=weights, **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < patches.nbytes / 4
    assert_allclose(tr.fold(patches, weights=weights, reduce="mean", **settings), x, 1e-5)


@each_library
def test_the_mean_is_zero_where_the_weights_sum_to_zero(lib):
    patches, weights = lib.asarray(np.array([[np.inf, 2, 3], [4, 5, 6]])), np.array([-1.0, 2, 1])
    mean = tr.fold(patches, 3, layout="W", output_size=5, stride=2, reduce="mean", weights=weights)
    assert lib.to_numpy(mean).tolist() == [np.inf, 2, 0, 5, 6]


@each_cover
def test_a_weighted_mean_of_very_many_taps_does_not_drift(cover):
    settings = {"window": 3000, "layout": "W", "stride": 2, "cover": cover}
    patches = tr.patches(np.full(6001, 0.1, "float32"), **settings)
    weights = np.linspace(1, 2, 3000)
    mean = tr.fold(patches, output_size=6001, reduce="mean", weights=weights, **settings)
    assert_allclose(mean, np.full(6001, 0.1, "float32"), 3e-6, strict=True)


@pytest.mark.parametrize(
    ("patches", "weights", "expected"),
    [
        ("uint8", "float32", "float32"),
        ("float32", "float64", "float32"),
        ("float16", "int64", "float16"),
        ("int8", "bool", "int64"),
        ("float32", "complex128", "complex64"),
    ],
)
def test_weights_promote_as_a_kernel_does(patches, weights, expected):
    y = tr.fold(np.ones((2, 4), patches), output_size=7, weights=np.ones(4, weights), **SETTINGS)
    assert_array_equal(y, np.array([1, 1, 1, 2, 1, 1, 1], expected), strict=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"cover": "end"}, ValueError, "cover='end' is not known. Use one of 'pad', 'shift'"),
        ({"cover": True}, TypeError, "cover=True"),
        ({"cover": "shift", "output_size": 3}, ValueError, "a window that fits.* cover='pad'"),
        ({"output_size": 6}, ValueError, "padding and cover that they were cut with"),
        ({"weights": np.ones(3)}, ValueError, r"weights has shape \(3,\), .* has \(4,\)"),
        ({"weights": np.ones((4, 1))}, ValueError, r"weights has shape \(4, 1\)"),
        ({"weights": list("hann")}, TypeError, "weights has dtype str"),
        ({"weights": "hann"}, TypeError, "weights='hann' is a str"),
    ],
)
def test_refusals(change, error, message):
    with pytest.raises(error, match=message):
        tr.fold(np.ones((2, 4)), **SETTINGS | {"output_size": 7} | change)


def test_starts_need_the_spatial_sizes():
    with pytest.raises(ValueError, match="unknown spatial size"):
        tr.geometry.starts((None,), **SETTINGS)
