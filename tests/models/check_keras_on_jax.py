"""Keras models on JAX, with their windows on the kernels."""

import jax
import keras
import numpy as np
from numpy.testing import assert_allclose

import transom as tr
from transom.layers import keras as layers

IMAGES = np.random.default_rng(0).normal(size=(2, 32, 32, 3)).astype("float32")


def test_the_gradient_of_an_application():
    keras.utils.set_random_seed(0)
    whole = keras.applications.MobileNetV2((32, 32, 3), 0.35, include_top=False, weights=None)
    model = keras.Model(whole.input, whole.get_layer("block_2_add").output)
    fixed = [each.value for each in model.non_trainable_variables]

    def loss(weights):
        return jax.numpy.sin(model.stateless_call(weights, fixed, IMAGES)[0]).sum()

    weights = [each.value for each in model.trainable_variables]
    with tr.engine("kernels"):
        program = jax.jit(tr.accelerate(jax.grad(loss))).lower(weights)
    assert "stablehlo.convolution" not in program.as_text()
    for ours, theirs in zip(program.compile()(weights), jax.jit(jax.grad(loss))(weights)):
        assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def test_fit_follows_the_native_loss():
    def losses(transform):
        keras.utils.set_random_seed(0)
        stack = [keras.layers.Conv2D(4, 3), keras.layers.MaxPool2D(), keras.layers.Conv2D(3, 8)]
        model = keras.Sequential([keras.Input((32, 32, 3)), *stack])
        model.compile(keras.optimizers.SGD(0.001), "mse")
        return transform(model.fit)(IMAGES, IMAGES[:, :8, :8], epochs=4, verbose=0).history["loss"]

    with tr.engine("kernels"):
        assert_allclose(losses(tr.accelerate), losses(lambda f: f), rtol=1e-4)


def test_transoms_layers_take_the_kernels_but_an_export_does_not():
    stack = [layers.Conv(32, 5, layout="NHWC"), layers.MaxPool(2, layout="NHWC")]
    model = keras.Sequential([keras.Input((32, 32, 3)), *stack])
    function, images = jax.jit(lambda x: model(x)), np.tile(IMAGES, (4, 1, 1, 1))
    assert "@transom_kernel" in function.lower(images).as_text()
    exported = jax.export.export(function)(images)
    assert "custom_call" not in exported.mlir_module()
    assert_allclose(function(images), exported.call(images), atol=1e-4)
