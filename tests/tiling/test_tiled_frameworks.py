"""`tiled` with each framework's tensors and models."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests.backends import libraries
from tests.tiling.test_tiled import each_blend, identity, normal

SETTINGS = {"window": 4, "layout": "HW", "overlap": 1, "batch_size": 4}


def disagree(tiles):
    """A linear function that differs between overlapping tiles, in operators alone."""
    return tiles + tiles[:, :1, :1]


def two(tiles):
    return [disagree(tiles)[:, 1:], 2 * tiles[:, 1:]]


@pytest.mark.parametrize("name", libraries.DIFFERENTIABLE)
@pytest.mark.parametrize("padded", [False, True])
def test_values_and_gradients_stay_in_the_framework(name, padded):
    def stitched(x):
        if not padded:
            return tr.tiled(disagree, x, blend="gaussian", **SETTINGS)
        settings = {"pad_mode": ("wrap", "constant"), "trim": [(1, 0), 0], "align": 2}
        first, second = tr.tiled(two, x, blend=[1 + np.eye(3, 4), "hann"], **SETTINGS | settings)
        return first + second

    lib, x, cotangent = libraries.load(name), normal(7, 7), normal(7, 7).T.copy()
    assert_allclose(lib.run(stitched, x)[0], stitched(x), atol=1e-5)
    units = np.eye(x.size, dtype="float32").reshape(-1, *x.shape)
    expected = [np.vdot(stitched(unit), cotangent) for unit in units]
    assert_allclose(lib.gradients(stitched, [x], cotangent)[0].ravel(), expected, atol=1e-5)


@pytest.mark.parametrize("name", libraries.DIFFERENTIABLE)
def test_a_numpy_input_gives_numpy_whatever_fn_returns(name):
    x = normal(7, 7)
    assert_array_equal(tr.tiled(libraries.load(name).asarray, x, **SETTINGS), x, strict=True)


def test_results_stay_on_the_device_and_in_the_dtype_that_fn_gives_them():
    def moved(tiles):
        return tiles.to("meta", torch.float16), tiles.double(), tiles.bfloat16()

    x = torch.arange(49, dtype=torch.uint8).reshape(7, 7)
    for blend in ("gaussian", torch.ones(4, 4)):
        away, wide, narrow = tr.tiled(moved, x, blend=blend, **SETTINGS)
        assert (away.device.type, away.dtype, away.shape) == ("meta", torch.float16, x.shape)
        torch.testing.assert_close((wide, narrow), (x.double(), x.bfloat16()))


def test_under_jit_and_vmap():
    import jax
    import tensorflow as tf

    def stitched(x):
        return tr.tiled(disagree, x, **SETTINGS, align=2, pad_mode=("reflect", "constant"))

    x = normal(2, 7, 7)
    expected = [stitched(plane) for plane in x]
    assert_allclose(jax.jit(jax.vmap(stitched))(x), expected, atol=1e-5)
    assert_allclose(torch.vmap(stitched)(torch.from_numpy(x)), expected, atol=1e-5)
    assert_allclose(tf.function(stitched)(tf.constant(x[0])), expected[0], atol=1e-5)


@pytest.mark.parametrize("with_gradients", [False, True])
def test_crop_gives_a_pytorch_models_whole_volume_result(with_gradients):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv3d(1, 4, 3, stride=2, padding=1),
        torch.nn.ReLU(),
        torch.nn.ConvTranspose3d(4, 2, 2, stride=2),
    )
    x = torch.from_numpy(normal(2, 1, 6, 18, 22))
    with torch.set_grad_enabled(with_gradients):
        result = tr.tiled(model, x, 10, layout="NCDHW", overlap=4, align=2, blend="crop")
        assert result.requires_grad == with_gradients
        torch.testing.assert_close(result, model(x))


@each_blend
def test_pytorch_tensors_as_out_and_in_bfloat16(blend):
    x = torch.from_numpy(normal(7, 7)).bfloat16()
    out = torch.empty(7, 7, dtype=torch.bfloat16)
    assert torch.equal(tr.tiled(identity, x, blend=blend, **SETTINGS), x)
    assert tr.tiled(identity, x, blend=blend, out=out, **SETTINGS) is out
    assert torch.equal(out, x)
    with pytest.raises(ValueError, match="out overlaps x"):
        tr.tiled(identity, x, out=x.T, **SETTINGS)


@each_blend
def test_plain_pytorch_tensors_are_stitched_as_numpy_arrays_are(blend):
    x, settings = normal(2, 400, 300), {"layout": "CHW", "overlap": 40, "blend": blend}
    x[1, 390, 170] = np.inf  # Only the last row of tiles meets it.
    assert_array_equal(tr.tiled(identity, torch.from_numpy(x), 200, **settings), x)
    result = tr.tiled(disagree, torch.from_numpy(x), 200, **settings)
    assert_allclose(result, tr.tiled(disagree, x, 200, **settings), atol=1e-5)
