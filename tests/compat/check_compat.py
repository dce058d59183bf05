"""The functions that take steps of their own, on the backend that `KERAS_BACKEND` names."""

from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import transom as tr
import transom.keras
from tests.porting.sweep import Draw
from transom import compat

STORED = Path(__file__).with_name("compat-0.1.keras")
X, KERNEL = Draw(0).array(2, 2, 6, 4), Draw(1).array(2, 2, 2, 2)
to_numpy = keras.ops.convert_to_numpy


def steps(x, integers):
    """What the stored model computes. The other tests compare these on NumPy with the originals."""
    F, lax, onnx = compat.torch, compat.jax, compat.onnx
    tiling = {"kernel_shape": np.array([2, 2]), "strides": (2, 2)}
    maxima, places = onnx.MaxPool(x, return_indices=True, **tiling)
    return [
        places,
        onnx.MaxUnpool(maxima, places, **tiling),
        F.avg_pool2d(x, 3, 2, 1, divisor_override=4),
        F.avg_pool2d(integers, 2),
        F.lp_pool2d(x, -np.inf, 2),
        compat.tensorflow.max_pool_with_argmax(x, 2, 2, "VALID", output_dtype=np.int32).argmax,
        lax.conv_transpose(x, KERNEL, (2, 1), "SAME", None, ("NCHW", "OIHW", "NHWC")),
        lax.conv_general_dilated(x, KERNEL, (1, 2), "SAME", preferred_element_type=np.float32),
        lax.conv_general_dilated_patches(x, (2, 2), (1, 1), [(1, 0)] * 2, (2, 1)),
    ]


def model_of_steps():
    inputs = [keras.Input(X.shape[1:]), keras.Input(X.shape[1:], dtype="int32")]
    return keras.Model(inputs, steps(*inputs))


def test_symbolic_calls_make_the_model_that_an_earlier_release_stored(tmp_path):
    arrays, built = [X, X.astype("int32")], model_of_steps()
    built.save(tmp_path / "model.keras")
    saved, stored = map(keras.saving.load_model, (tmp_path / "model.keras", STORED))
    settings = [[vars(op).get("settings") for op in m.operations] for m in (saved, stored)]
    assert settings[0] == settings[1]
    results = stored.predict_on_batch(arrays)
    for spec, got, want in zip(built.outputs, results, steps(*arrays), strict=True):
        assert (spec.shape, spec.dtype) == ((None, *want.shape[1:]), got.dtype.name)
        assert_allclose(got, want, 1e-5)


def test_a_model_keeps_a_filter_of_scipys(tmp_path):
    def blobs(x):
        return compat.ndimage.gaussian_laplace(x, 1, np.float32, axes=(2, 3), truncate=1)

    x = keras.Input(X.shape[1:])
    keras.Model(x, blobs(x)).save(tmp_path / "model.keras")
    y = keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(X)
    assert_allclose(y, blobs(X), atol=1e-5)


def test_a_spatial_size_may_be_unknown():
    x = keras.Input((2, None))
    model = keras.Model(x, compat.torch.lp_pool1d(x, 2, 2, 1))
    assert model.output_shape == (None, 2, None)
    rows = X[:, :, 0]
    assert_allclose(model.predict_on_batch(rows), np.hypot(rows[..., 1:], rows[..., :-1]), 1e-5)


class Variable(keras.Variable):
    """A subclass from outside Keras, as `K.variable` makes on JAX."""


@pytest.mark.parametrize("kind", [keras.Variable, Variable])
def test_variables_serve_as_kernels(kind):
    x, kernel = keras.ops.convert_to_tensor(X), kind(KERNEL)
    for convolve in (
        lambda x, kernel: compat.jax.conv_general_dilated(x, kernel, (1, 1), "VALID"),
        compat.torch.conv2d,
    ):
        y = convolve(x, kernel)
        assert keras.ops.is_tensor(y)
        assert_allclose(to_numpy(y), convolve(X, KERNEL))
    translation = tr.translate("conv", "keras", "torch", kernel_shape=KERNEL.shape)
    assert tuple(translation.convert_kernel(kernel).shape) == KERNEL.shape


def test_bad_calls_are_refused_while_the_model_is_built():
    x = keras.Input((2, 4))
    with pytest.raises(ValueError, match="axis W"):
        compat.torch.lp_pool1d(x, 2, 9)
    with pytest.raises(TypeError, match="kernel_size="):
        compat.torch.lp_pool1d(x, 2, object())
