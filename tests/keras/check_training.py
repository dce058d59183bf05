"""Transom's operations in Keras models, on the backends that can train."""

import keras
import numpy as np
from numpy.testing import assert_allclose

import transom as tr
from tests.keras.check_operations import Upsample, images, to_numpy, upsampling_model


def test_fit_learns_through_a_layer_and_a_symbolic_operation():
    model, x = upsampling_model(), images(128, 3, 4, 2)
    model.compile(keras.optimizers.SGD(0.2), "mse")
    losses = model.fit(x, 2 * x + 1, 8, epochs=3, verbose=0, shuffle=False).history["loss"]
    assert losses[-1] < losses[0] / 100


def test_mixed_precision_reaches_the_variables():
    layer, x = Upsample(dtype="mixed_float16"), images(1, 2, 2, 2)
    y = layer(x)
    assert keras.backend.standardize_dtype(y.dtype) == "float16"
    assert layer.kernel.dtype == "float32"


def test_transforms_take_variables():
    _, pullback = tr.transforms.vjp(lambda w: w["a"] * w["a"], {"a": keras.Variable(images(3))})
    assert_allclose(to_numpy(pullback(np.ones(3))[0]["a"]), 2 * images(3))
