"""`pad_mode`, `trim` and `scale` in `tiled`, against the same function on the whole array."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases
from tests.libraries import each_library
from tests.tiling.test_tiled import each_blend, identity, normal

pytestmark = pytest.mark.filterwarnings("error")


def unpadded(x):
    """Loses 1 and 2 elements at the ends of H, and 2 at both of W."""
    return tr.conv(x, normal(4, 5, 2, 3), layout="...HWC")


TRIM = [(1, 2), (2, 2)]


def test_only_what_align_leaves_over_and_short_axes_are_padded():
    def tiles_of(size, **settings):
        seen = []
        x = np.arange(1, size + 1)
        y = tr.tiled(lambda t: seen.extend(t.tolist()) or t, x, 4, layout="W", **settings)
        assert_array_equal(y, x)
        return seen

    assert tiles_of(7, pad_mode="constant") == [[1, 2, 3, 4], [4, 5, 6, 7]]
    assert tiles_of(7, pad_mode="constant", align=2) == [[1, 2, 3, 4], [5, 6, 7, 0]]
    assert tiles_of(2, pad_mode="reflect") == [[1, 2, 1, 2]]


@each_library
@each_blend
@pytest.mark.parametrize("size", [(23, 30), (5, 12)])
def test_trim_gives_the_smaller_whole_image_result(lib, blend, size):
    x, settings = normal(2, *size, 2), {"overlap": (2, 0.25), "align": 2, "batch_size": 3}
    y = tr.tiled(unpadded, lib.asarray(x), 12, layout="NHWC", trim=TRIM, blend=blend, **settings)
    assert_allclose(lib.to_numpy(y), unpadded(x), atol=1e-5)


@each_library
@pytest.mark.parametrize("modes", list(zip(cases.PAD_MODES, np.roll(cases.PAD_MODES, 2).tolist())))
@pytest.mark.parametrize("size", [(23, 30), (1, 3), (9, 8)])
def test_trim_with_a_pad_mode_gives_the_padded_result(lib, modes, size):
    def fixed(tiles):
        assert tiles.shape[1:] == (12, 12, 2)
        return unpadded(tiles)

    x = normal(*size, 2)
    y = tr.tiled(fixed, lib.asarray(x), 12, layout="HWC", trim=TRIM, pad_mode=modes, align=2)
    padded = np.pad(
        np.pad(x, [TRIM[0], (0, 0), (0, 0)], modes[0]), [(0, 0), (2, 2), (0, 0)], modes[1]
    )
    assert_allclose(lib.to_numpy(y), unpadded(padded), atol=1e-5)


@each_library
@pytest.mark.parametrize("scale", [None, 1 / 3])
@pytest.mark.parametrize("size", [7, 13, 14, 40, 41, 42])
def test_a_function_may_trim_and_scale(lib, size, scale):
    def strided(x):
        return tr.conv(x, normal(7), layout="NW", stride=3)

    x, settings = normal(2, size), {"layout": "NW", "trim": 2, "align": 3, "scale": scale}
    y = tr.tiled(strided, lib.asarray(x), 16, **settings)
    assert_allclose(lib.to_numpy(y), strided(x), atol=1e-5)
    y = tr.tiled(strided, lib.asarray(x), 16, pad_mode="constant", **settings)
    expected = strided(np.pad(x, [(0, 0), (2, 4)]))
    assert_allclose(lib.to_numpy(y), expected, atol=1e-5)
    out = np.empty((2, size // 3), "float32")
    tr.tiled(strided, lib.asarray(x), 16, pad_mode="constant", out=out, **settings)
    assert_allclose(out, expected[:, : size // 3], atol=1e-5)


def test_a_stated_scale_may_be_any_fraction_and_differ_between_axes():
    def resize(tiles):
        return np.delete(tiles, slice(3, None, 4), 1).repeat(2, 2)

    x = normal(24, 9)
    assert_array_equal(tr.tiled(resize, x, 8, layout="HW", scale=(0.75, 2)), resize(x[None])[0])


def test_an_empty_batch_is_padded_too():
    for lib in each_library.args[1]:
        x = lib.asarray(normal(0, 3, 30, 2))
        y = tr.tiled(unpadded, x, 12, layout="NHWC", trim=TRIM, pad_mode="reflect")
        assert y.shape == (0, 3, 30, 3)


def test_a_loss_that_looks_like_a_scale_gets_one_warning():
    def middle(tiles):
        return tiles[:, 16:-16, 16:-16]

    x = normal(128, 128)
    with pytest.warns(UserWarning, match="pass trim=16. Otherwise pass scale=1/2") as caught:
        tr.tiled(middle, x, 64, layout="HW")
    assert [each.filename for each in caught] == [__file__]
    assert_array_equal(tr.tiled(middle, x, 64, layout="HW", trim=16), x[16:-16, 16:-16])
    with warnings.catch_warnings(action="error"):
        tr.tiled(middle, x, 64, layout="HW", scale=0.5)
        tr.tiled(middle, x, 64, layout="HW", align=2)
        tr.tiled(middle, x, 128, layout="HW")


@pytest.mark.parametrize(
    "fn, settings, message",
    [
        (identity, {"trim": 2}, "not the 12 elements of axis W that trim=2 leaves"),
        (identity, {"trim": 4}, "not the 8 elements"),
        (identity, {"trim": 2, "window": 64}, "not the 44 elements"),
        (lambda t: t[:, 5:-5], {"trim": 2}, "not the 12 elements"),
        (lambda t: t[:, 3:-3], {"trim": 2, "align": 6}, "not the 12 elements"),
        (identity, {"scale": 0.5}, "scale=1/2 makes 8 of the 16 elements of axis W"),
        (identity, {"scale": 2, "window": 64}, "scale=2 makes 96 of the 48"),
        (lambda t: t[:, 1:-1:3], {"scale": 1 / 3, "trim": 1}, "makes 4.66667 of the 14"),
        (lambda t: t[:, ::2], {"scale": 0.5, "overlap": 1}, "do not line up .* as align"),
        (lambda t: t[:, 1:-1], {"pad_mode": "edge", "window": 64}, "loses on each side as trim"),
    ],
)
def test_trim_and_scale_are_checked(fn, settings, message):
    with pytest.raises(ValueError, match=message):
        tr.tiled(fn, normal(48), **{"window": 16, "layout": "W"} | settings)


def test_a_network_that_rounds_a_short_tile_up_is_pointed_to_pad_mode():
    def down_and_up(tiles):
        return tiles[:, ::2].repeat(2, axis=1)

    x, settings = np.arange(13.0), {"layout": "W", "align": 2}
    with pytest.raises(ValueError, match="pass a pad_mode"):
        tr.tiled(down_and_up, x, 8, **settings)
    result = tr.tiled(down_and_up, x, 8, pad_mode="edge", **settings)
    assert result.tolist() == (x // 2 * 2).tolist()
