"""What a refusal advises is right: following it gives what the caller meant."""

import re

import dask.array as da
import h5py
import numpy as np
import pytest
import torch
import zarr
from numpy.testing import assert_array_equal

import transom as tr
from tests import reference

GAP = np.ma.masked_equal([288.0, -9999, 3, 5], -9999)


def remedy(pattern, function, *arguments, **settings):
    with pytest.raises((TypeError, ValueError), match=pattern) as caught:
        function(*arguments, **settings)
    return re.search(pattern, str(caught.value)).group(1)


@pytest.mark.parametrize("word", ["reflect", "replicate", "circular"])
def test_pytorchs_padding_modes_lead_to_ours(word):
    x, pattern = np.arange(5.0) ** 2, r"pad_mode='(\w+)'(?:\.$| where)"
    mode = remedy(pattern, tr.patches, x, 1, layout="W", padding=word)
    if word != mode:
        assert remedy(pattern, tr.conv, x, x, layout="W", pad_mode=word) == mode
    expected = torch.nn.functional.pad(torch.tensor(x)[None], (2, 2), word)[0]
    assert_array_equal(tr.patches(x, 1, layout="W", padding=2, pad_mode=mode)[:, 0], expected)


def test_each_axis_needs_one_known_mode():
    x, settings = np.ones((4, 4)), {"layout": "HW", "padding": 1}
    assert remedy(r"has (\d) spatial axes", tr.patches, x, 2, pad_mode=["wrap"], **settings) == "2"
    modes = "edge", "circular"
    assert remedy(r"Use pad_mode='(\w+)'", tr.patches, x, 2, pad_mode=modes, **settings) == "wrap"


def test_padding_cannot_be_masked():
    settings = {"layout": "W", "padding": 1, "pad_mode": "constant", "pad_value": np.ma.masked}
    with pytest.raises(TypeError, match="pad_value=masked is not a number"):
        tr.patches(np.ones(4), 2, **settings)
    with pytest.raises(TypeError, match="pad_value=masked is not a number"):
        tr.reduce(GAP, 2, "mean", **settings)


def test_an_amount_of_padding_is_no_mode():
    assert remedy(r"padding='(\w+)'", tr.patches, [1], 1, layout="W", pad_mode="SAME") == "same"
    assert (
        remedy(r"padding='(\w+)'\.", tr.max_pool, [1], 1, layout="W", padding="SAME_UPPER")
        == "same"
    )


@pytest.mark.parametrize("layout", ["HWC", "CHW", "NHWC", "NCHW", "...HWC", "*C"])
@pytest.mark.parametrize("more", [{}, {"kernel_layout": "HW"}])
def test_one_filter_for_an_rgb_image(layout, more):
    axis = layout.replace("...", "N").replace("*", "HW").index("C")
    shape = [3 if i == axis else 5 for i in range(3 + (layout[0] in "N."))]
    x, kernel = np.arange(np.prod(shape)).reshape(shape) % 7.0, np.arange(6.0).reshape(2, 3)
    advised = remedy(r"pass layout='([^']+)'", tr.conv, x, kernel, layout=layout, **more)
    planes = [reference.conv(plane, kernel, layout="...HW") for plane in np.moveaxis(x, axis, 0)]
    assert_array_equal(tr.conv(x, kernel, layout=advised, **more), np.stack(planes, axis))


def test_a_depthwise_kernel_is_told_its_groups():
    x, kernel = np.ones((6, 6, 3)), np.ones((3, 3, 1, 6))
    groups = int(remedy(r"pass groups=(\d+)", tr.conv, x, kernel, layout="HWC"))
    assert tr.conv(x, kernel, layout="HWC", groups=groups).shape == (4, 4, 6)


def test_a_store_is_not_to_be_loaded_whole(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for store in zarr.array(np.arange(4.0)), file.create_dataset("x", data=np.arange(4.0)):
            with pytest.raises(TypeError, match=r"dask\.array\.from_array\(x\)") as caught:
                tr.max_pool(store, 2, layout="W")
            assert "asarray" not in str(caught.value)
            assert tr.max_pool(da.from_array(store), 2, layout="W").compute().tolist() == [1, 3]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "complex64"])
@pytest.mark.parametrize("engine", ["auto", "native"])
def test_a_result_that_is_too_large_is_given_the_callers_shape(dtype, engine):
    x = np.broadcast_to(np.zeros((), dtype), (3, 2**20, 2**20))
    with tr.engine(engine):
        with pytest.raises(MemoryError, match=r"shape \(3, 1048513, 1048513, 64, 64\)"):
            tr.patches(x, 64, layout="NHW")
        with pytest.raises(MemoryError, match=r"shape \(3, 1048575, 1048575\)"):
            tr.avg_pool(x, 2, layout="CHW", stride=1)


def test_gaps_are_to_be_filled_with_what_biases_no_mean():
    fill = float(remedy(r"Fill the gaps with (\w+)", tr.avg_pool, GAP, 2, layout="T"))
    assert_array_equal(tr.avg_pool(GAP.filled(fill), 2, layout="T"), [np.nan, 4])


@pytest.mark.parametrize(
    "call",
    [
        lambda: tr.avg_pool([GAP, GAP], 2, layout="NT"),
        lambda: tr.max_pool(([GAP.data], (GAP,)), 2, layout="NCT"),
        lambda: tr.patches(list(GAP), 2, layout="T"),
        lambda: tr.conv(torch.ones(4, 4), [GAP], layout="HW"),
        lambda: tr.conv(da.ones((4, 4)), [GAP], layout="HW"),
        lambda: tr.prepare(tr.conv, [GAP], layout="HW"),
        lambda: tr.curvature.RunningFactor(0.5).update([[GAP] * 4]),
        lambda: tr.tiled(abs, [GAP, GAP], 2, layout="NT"),
        lambda: tr.tiled(lambda tiles: [GAP], np.ones(4), 4, layout="T"),
        lambda: tr.tiled(np.ma.masked_invalid, np.ones(4), 2, layout="T"),
        lambda: tr.transforms.vectorize(np.ma.log)(np.array([1.0, -1])),
    ],
)
def test_no_mask_is_lost_without_a_word(call):
    with pytest.raises(TypeError, match=r"mask would be lost\. Fill the gaps"):
        call()


def test_a_list_whose_masks_hide_nothing_loses_nothing():
    assert tr.max_pool([GAP[2:], GAP[2:] * 2], 2, layout="NT").tolist() == [[5], [10]]
