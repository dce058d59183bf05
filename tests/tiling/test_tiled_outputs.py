"""`tiled` with a function that has several outputs."""

from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests.libraries import each_library
from tests.tiling.test_tiled import each_blend, normal

Heads = namedtuple("Heads", ["mask", "rest"])
SETTINGS = {"window": 8, "layout": "NHW", "overlap": 2, "align": 2, "batch_size": 3}


def heads(x):
    return Heads(x > 0, {"pooled": [tr.max_pool(x, 2, layout="NHW")], "none": None, "same": -x})


@each_library
@each_blend
@pytest.mark.parametrize("scale", [None, Heads(1, {"pooled": [0.5], "none": None, "same": (1, 1)})])
def test_the_result_has_the_structure_of_fn(lib, blend, scale):
    x = normal(2, 19, 14)
    mask, rest = y = tr.tiled(heads, lib.asarray(x), blend=("crop", {
        "pooled": [blend], "none": None, "same": np.ones((8, 8)),
    }), scale=scale, **SETTINGS)  # fmt: skip
    assert type(y) is Heads and list(rest) == ["pooled", "none", "same"] and rest["none"] is None
    assert_array_equal(lib.to_numpy(mask), x > 0, strict=True)
    assert_array_equal(lib.to_numpy(*rest["pooled"]), heads(x).rest["pooled"][0])
    assert_allclose(lib.to_numpy(rest["same"]), -x, 1e-6)


def test_out_may_hold_some_of_the_outputs():
    x, out = normal(1, 9, 9), np.empty((1, 9, 9))
    first, second = tr.tiled(lambda t: [t, -t], x, out=[None, out], **SETTINGS)
    assert second is out
    assert_array_equal([first, -second], [x, x])


def test_a_list_with_an_item_for_each_tile_is_one_batch():
    x = normal(2, 9, 9)
    assert_array_equal(tr.tiled(lambda tiles: [-tile for tile in tiles], x, **SETTINGS), -x)
    assert_array_equal(tr.tiled(np.ndarray.tolist, x, **SETTINGS), x)
    assert_array_equal(tr.tiled(lambda tiles: [-tiles], x, **SETTINGS), [-x])


def test_the_outputs_in_a_dict_may_share_a_scale_for_each_axis():
    def halves(x):
        return {"even": x[:, ::2], "odd": x[:, 1::2]}

    x = normal(2, 20, 14)
    result = tr.tiled(halves, x, scale=(0.5, 1), **SETTINGS)
    for key, expected in halves(x).items():
        assert_array_equal(result[key], expected)


def test_the_order_of_keys_may_change():
    results = iter([{"a": np.zeros((1, 1)), "b": np.ones((1, 1))}])
    later = {"b": np.ones((1, 1)), "a": np.zeros((1, 1))}
    y = tr.tiled(lambda _: next(results, later), np.zeros(2), 1, layout="W")
    assert (y["a"].tolist(), y["b"].tolist()) == ([0, 0], [1, 1])


T = np.zeros((1, 2))


@pytest.mark.parametrize(
    "first, later, message",
    [
        ((T, T), (T,), "later result of fn is a tuple of length 1, but the first is a tuple of"),
        ({"a": T}, {"b": T}, r"dict with keys \['b'\], but the first is a dict with keys \['a'\]"),
        ((T,), T, "is a single value, but the first is a tuple"),
        (T, (T,), "is a tuple, but the first has a single array"),
        ((T, T), (T, [T]), r"fn\[1\] is a list, but the first has a single array"),
        ((T, None), (T, T), r"fn\[1\] is a single value, but the first\[1\] is None"),
        ((T, T), (T, T[:, :1]), r"shape \(1, 1\) in its output \[1\] for tiles"),
    ],
)
def test_outputs_that_change_between_tiles_are_refused(first, later, message):
    results = iter([first, later])
    with pytest.raises(ValueError, match=message):
        tr.tiled(lambda _: next(results), np.zeros(4), 2, layout="W")


OUT = np.zeros(4)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"out": OUT}, "out is a single value, but the result of fn is a tuple of length 2"),
        ({"out": (OUT, OUT[::-1])}, r"out\[0\] overlaps out\[1\]"),
        ({"out": (OUT, np.zeros(5))}, r"out\[1\] has shape \(5,\)"),
        ({"out": (OUT, None), "blend": ("mean", [0, 1])}, r"weights in blend\[1\] sum to zero"),
        ({"scale": (1, 1, 1)}, "scale is a tuple of length 3, but the result of fn"),
        ({"scale": (1, 2)}, r"in its output \[1\] .* scale=2"),
    ],
)
def test_settings_that_do_not_suit_the_outputs_are_refused_before_writing(settings, message):
    with pytest.raises(ValueError, match=message):
        tr.tiled(lambda t: (t, t), np.ones(4), 2, layout="W", **settings)
    assert not OUT.any()
