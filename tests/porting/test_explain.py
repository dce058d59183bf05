"""`explain` against the operations themselves, and its picture."""

from collections import Counter
from xml.etree import ElementTree

import array_api_strict as strict
import numpy as np
import pytest

import transom as tr
from tests.porting.sweep import Draw
from transom.porting import picture


def cells(found):
    root = ElementTree.fromstring(found.to_svg())
    return Counter(element.get("class") for element in root.iter())


@pytest.mark.parametrize("seed", range(4))
def test_overlaps_and_unread_elements_are_those_of_the_patches(seed):
    d = Draw(seed)
    for _ in range(60):
        d.start([1])
        size = d.extent[0] + 3 + d.choice([d.randrange(9), d.randrange(400)])
        settings = {"layout": "W", "stride": d.stride, "dilation": d.dilation}
        settings["padding"] = d.choice(["same", "valid", "full", d.pairs(-1, 6)])
        if d.flag():
            settings["pad_mode"] = d.choice(["reflect", "wrap", "edge", "symmetric"])
        settings["cover"] = d.choice([None, "pad", "shift"])
        taps = tr.patches(np.arange(size), d.window, pad_value=-1, **settings)
        counts = np.bincount(taps[taps >= 0], minlength=size)
        unread = np.flatnonzero(counts == 0).tolist()
        found = tr.explain("patches", (size,), d.window, **settings)
        (axis,) = found.axes
        assert (found.output_shape, found.operations) == (taps.shape, taps.size)
        assert (axis.overlap, axis.unread_count) == ((counts.min(), counts.max()), len(unread))
        assert list(axis.unread) == (unread if len(unread) <= 32 else unread[:16] + unread[-16:])
        assert [found._coverage[0].taps(i) for i in range(size)] == counts.tolist()
        if size > 100:
            assert axis.inner_overlap == (counts[40:60].min(), counts[40:60].max())


@pytest.mark.parametrize(
    ("cover", "padding", "left"), [(None, 0, 0), ("shift", 0, 2), ("pad", 1, 3)]
)
def test_cover_is_drawn(cover, padding, left):
    found = tr.explain("patches", (6,), 4, layout="W", stride=3, cover=cover)
    assert (cells(found)["padding"], cells(found)["unread"]) == (padding, 0 if cover else 2)
    boxes = {box.get("class"): box.get("x") for box in ElementTree.fromstring(found.to_svg())}
    assert (float(boxes["last-window"]) - float(boxes["first-window"])) // picture.CELL == left
    assert ("back by" in str(found)) == ("back by 1" in found.to_svg()) == (cover == "shift")


def test_adaptive_bins():
    for size in range(1, 12):
        for bins in range(1, 12):
            weights = tr.adaptive_avg_pool(np.eye(size), bins, layout="NW") > 0
            found = tr.explain("adaptive_avg_pool", (size,), bins, layout="W")
            assert found.axes[0].overlap == (weights.sum(1).min(), weights.sum(1).max())
            assert found.operations == weights.sum()


@pytest.mark.parametrize(("window", "checkerboard"), [(3, True), (4, False), (1, True)])
def test_checkerboards(window, checkerboard):
    found = tr.explain("conv_transpose", (9, 9), window, layout="HW", stride=2)
    terms = tr.conv_transpose(np.ones((9, 9)), np.ones((window,) * 2), layout="HW", stride=2)
    assert found.checkerboard == checkerboard == (np.ptp(terms[4:-4, 4:-4]) > 0)
    assert ("checkerboard" in str(found)) == ("checkerboard" in found.to_svg()) == checkerboard
    assert cells(found)["unread"] == (terms == 0).sum()


def test_sizes_costs_and_words():
    found = tr.explain(
        "conv", (2, 6, 8, 9), 3, layout="NCHW", stride=2, padding="same", groups=2, filters=4
    )
    assert found.output_shape == (2, 4, 4, 5)
    assert [axis.padding for axis in found.axes] == [(0, 1), (1, 1)]
    assert found.operations == 2 * 4 * 4 * 5 * 9 * 3
    assert found.bytes == {"input": 3456, "kernel": 432, "output": 640, "patch_matrix": 8640}
    assert all(words in str(found) for words in ("(2, 4, 4, 5)", "(0, 1)", "4,320", "3.4 kB"))


@pytest.mark.parametrize(
    ("op", "shape", "settings", "result"),
    [
        ("fold", (1, 18, 16), {"output_size": 6, "patch_layout": "N(Chw)(HW)"}, (1, 2, 6, 6)),
        ("conv_kernel_grad", (5, 2, 6, 6), {"filters": 4, "per_example": True}, (5, 4, 2, 3, 3)),
        ("conv", (None, 2, 6, 6), {"kernel_layout": "NOIHW"}, (None, 2, 4, 4)),
        ("conv_transpose", (1, 4, 2, 2), {"groups": 2, "filters": 6}, (1, 6, 4, 4)),
        ("lp_pool", (1, 2, 7, 7), {"p": 3, "ceil": True}, (1, 2, 3, 3)),
        ("adaptive_max_pool", (0, 2, 7, 2), {"dtype": "uint8"}, (0, 2, 3, 3)),
    ],
)
def test_other_operations(op, shape, settings, result):
    found = tr.explain(op, shape, 3, layout="NCHW", **settings)
    assert found.output_shape == result
    assert str(result) in str(found) and cells(found)["last-window"]


def test_the_algorithm_follows_the_library_the_dtype_and_the_request():
    def algorithm(**settings):
        return tr.explain("conv", (8, 56, 56, 64), 3, layout="NHWC", **settings).algorithm

    assert "kernel: direct" in algorithm(algorithm="direct")
    assert "kernel: winograd" in algorithm(algorithm="winograd")
    assert algorithm(algorithm="im2row") == "the im2row lowering"
    assert "int64" in algorithm(dtype=np.uint8)
    assert "array_api_strict" in algorithm(like=strict.ones(1))


def test_the_picture_has_a_cell_for_each_element():
    found = tr.explain(
        "max_pool", (6, 8), (3, 2), layout="HW", stride=(2, 3), padding=[1, 0], ceil=True
    )
    assert [(axis.overhang, axis.unread) for axis in found.axes] == [(1, ()), (0, (2, 5))]
    expected = {"read": 36, "unread": 12, "padding": 16, "overhang": 8}
    assert expected.items() <= cells(found).items()
    assert cells(found)["first-window"] == cells(found)["last-window"] == 1
    assert found._repr_svg_() == found.to_svg()


@pytest.mark.parametrize("op", ["conv", "conv_transpose", "avg_pool", "adaptive_avg_pool"])
@pytest.mark.parametrize("window", [3, 1000])
def test_large_inputs_stay_legible(op, window):
    found = tr.explain(op, (1, 3, 10**4, 2**40), window, layout="NCHW")
    root = ElementTree.fromstring(found.to_svg())
    assert max(int(root.get("width")), int(root.get("height"))) < 1100
    assert len(str(found)) < 1500


@pytest.mark.parametrize(
    ("op", "shape", "settings", "error", "words"),
    [
        ("conv", (1, 2, 3), {}, ValueError, "axis W has 2"),
        ("conv", (1, None, 3), {}, ValueError, "unknown size"),
        ("conv", (1, 9, 3), {"groups": 2}, ValueError, "groups=2"),
        ("conv", (1, 9, 3), {"strides": 2}, TypeError, "'strides' is not"),
        ("max_pool", (1, 9, 3), {"filters": 2}, TypeError, "'filters' is not"),
        ("max_pool", (1, 2**40, 3), {"stride": 2**30}, ValueError, "too many to explain"),
        ("max_pool", 9, {}, TypeError, "input_shape=9"),
        ("fold", (1, 7, 3, 3), {}, TypeError, "output_size"),
        ("max_unpool", (1, 9, 3), {}, ValueError, "op='max_unpool'"),
    ],
)
def test_refusals(op, shape, settings, error, words):
    with pytest.raises(error, match=words):
        tr.explain(op, shape, 3, layout="NWC", **settings)


def test_an_unknown_setting_lists_each_known_one_once():
    with pytest.raises(TypeError, match="is not a setting") as refusal:
        tr.explain("conv", (1, 9, 3), 3, layout="NWC", strides=2)
    names = str(refusal.value).partition("Use ")[2].rstrip(".").split(", ")
    assert "dtype" in names
    assert len(names) == len(set(names))
