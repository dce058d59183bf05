"""Runs the cases on the real Keras 2."""

import inspect
import pickle

import tensorflow as tf
import tf_keras
from tf_keras.src import backend as K

from tests.legacy.cases import CASES, cotangent


def outcome(case):
    """The leaves of a case's result, and the gradients of its floating arrays."""
    tensors = [tf.constant(x) for x in case.arrays]
    sources = [x for x in tensors if x.dtype.is_floating and case.gradient]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        results = tf.nest.flatten(case.run(K, *tensors))
        if not sources:
            return [y.numpy() for y in results], []
        total = sum(tf.reduce_sum(y * cotangent(y.shape)) for y in results)
    gradients = tape.gradient(total, sources, unconnected_gradients="zero")
    return [y.numpy() for y in results], [tf.convert_to_tensor(g).numpy() for g in gradients]


def record(path):
    """Write the public names, signatures and outcomes, for processes that have no TensorFlow."""
    signatures = {
        name: str(inspect.signature(function))
        for name, function in vars(K).items()
        if inspect.isfunction(function)
    }
    outcomes = {name: outcome(case) for name, case in CASES.items()}
    names = [name for name in vars(tf_keras.backend) if not name.startswith("_")]
    path.write_bytes(pickle.dumps((names, signatures, outcomes)))
