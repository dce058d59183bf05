"""TensorFlow, eagerly and as a graph."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from ..rows import Runner


def in_both_modes(
    function: Callable, x: np.ndarray, to_numpy: Callable = np.asarray
) -> dict[str, Runner]:
    given = tf.constant(x)
    graph = tf.function(function, autograph=False).get_concrete_function(given)
    return {
        "TensorFlow (eager)": Runner(partial(function, given), to_numpy),
        "TensorFlow (graph)": Runner(partial(graph, given), to_numpy),
    }


def patches(x: np.ndarray, window: int) -> dict[str, Runner]:
    ones = [1, 1, 1, 1]
    return in_both_modes(
        lambda x: tf.image.extract_patches(x, [1, window, window, 1], ones, ones, "SAME"),
        x,
        lambda y: y.numpy().reshape(*x.shape[:3], window, window, -1),
    )


def max_pool(x: np.ndarray, window: int, stride: int) -> dict[str, Runner]:
    return in_both_modes(lambda x: tf.nn.max_pool(x, window, stride, "SAME"), x)


def avg_pool(x: np.ndarray, window: int, stride: int) -> dict[str, Runner]:
    return in_both_modes(lambda x: tf.nn.avg_pool(x, window, stride, "SAME"), x)
