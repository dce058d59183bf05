"""Transom on TensorFlow's tensors beside that library's own operations, all under `tf.function`.

With `backward`, a row times the gradients of all arguments for a given cotangent, and with them
whatever part of the forward pass they need.
"""

import os
from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

import transom as tr

from .rows import Contest, Runner, normal

Shape = tuple[int, ...]

SAME = {"layout": "NHWC", "padding": "same"}


def _runner(function: Callable, arrays: list[np.ndarray], backward: bool) -> Runner:
    tensors = [tf.constant(array) for array in arrays]
    forward = tf.function(function, autograph=False).get_concrete_function(*tensors)
    if not backward:
        return Runner(partial(forward, *tensors))

    def gradients(cotangent: tf.Tensor, *tensors: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            result = function(*tensors)
        return [tf.convert_to_tensor(g) for g in tape.gradient(result, tensors, cotangent)]

    tensors.insert(0, tf.constant(normal(*forward.structured_outputs.shape)))
    traced = tf.function(gradients, autograph=False).get_concrete_function(*tensors)
    return Runner(partial(traced, *tensors), lambda found: np.concatenate(found, axis=None))


def _contest(
    ours: Callable, peer: str, theirs: Callable, shapes: list[Shape], backward: bool
) -> Contest:
    arrays = [normal(*shape) for shape in shapes]
    return Contest(_runner(ours, arrays, backward), {peer: _runner(theirs, arrays, backward)})


def conv(shape: Shape, window: int, features: int, backward: bool = False) -> Contest:
    return _contest(
        lambda x, kernel: tr.conv(x, kernel, **SAME),
        "TensorFlow",
        lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"),
        [shape, (window, window, shape[-1], features)],
        backward,
    )


def patches(shape: Shape, window: int, backward: bool = False) -> Contest:
    ones = [1, 1, 1, 1]
    return _contest(
        lambda x: tr.patches(x, window, patch_layout="NHW(hwC)", **SAME),
        "TensorFlow",
        lambda x: tf.image.extract_patches(x, [1, window, window, 1], ones, ones, "SAME"),
        [shape],
        backward,
    )


def pool(name: str, shape: Shape, window: int, stride: int, backward: bool = False) -> Contest:
    """`name` is "max_pool" or "avg_pool"."""
    return _contest(
        lambda x: getattr(tr, name)(x, window, stride=stride, **SAME),
        "TensorFlow",
        lambda x: getattr(tf.nn, name)(x, window, stride, "SAME"),
        [shape],
        backward,
    )


def adaptive_avg_pool(shape: Shape, output_size: int, backward: bool = False) -> Contest:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras

    return _contest(
        lambda x: tr.adaptive_avg_pool(x, output_size, layout="NHWC"),
        "Keras",
        lambda x: keras.ops.adaptive_average_pool(x, output_size, "channels_last"),
        [shape],
        backward,
    )


def conv_per_example(shape: Shape, window: int, features: int, backward: bool = False) -> Contest:
    import tensorflow_probability as tfp

    convolve = tfp.experimental.nn.util.make_convolution_fn(
        (window, window), rank=2, strides=1, padding="SAME", dilations=1
    )
    return _contest(
        lambda x, kernels: tr.conv(x, kernels, kernel_layout="NHWIO", **SAME),
        "TensorFlow Probability",
        lambda x, kernels: convolve(x, tf.reshape(kernels, [shape[0], -1, features])),
        [shape, (shape[0], window, window, shape[-1], features)],
        backward,
    )
