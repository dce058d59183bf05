"""Compiling and differentiating, on the backend that `KERAS_BACKEND` names."""

import keras
import numpy as np

BACKEND = keras.backend.backend()

if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax
else:
    import torch


def to_numpy(nest):
    return [np.asarray(keras.ops.convert_to_numpy(x)) for x in keras.tree.flatten(nest)]


def compiled(function):
    """`function` under XLA; PyTorch's `fit` runs eagerly."""
    if BACKEND == "tensorflow":
        return tf.function(function, jit_compile=True)
    return jax.jit(function) if BACKEND == "jax" else function


def gradient(function, array):
    """The gradient of a scalar function, by the library's own means."""
    if BACKEND == "jax":
        return np.asarray(jax.grad(function)(array))
    if BACKEND == "torch":
        x = torch.tensor(array, requires_grad=True)
        return torch.autograd.grad(function(x), x)[0].numpy()
    x = tf.Variable(array)
    with tf.GradientTape() as tape:
        y = function(tf.identity(x))
    return tape.gradient(y, x).numpy()


def differentiated(function, arrays, floating):
    """The leaves of the result, and gradients for the arrays at `floating`, as `fit` gets them.

    That is in a graph with unknown batch sizes on TensorFlow, and under jit on JAX.
    """

    def weighted(*tensors):
        results = [
            y.value if isinstance(y, keras.Variable) else y
            for y in keras.tree.flatten(function(*tensors))
        ]
        total = 0.0
        for y in results if floating else ():
            count = tf.size(y) if BACKEND == "tensorflow" else int(np.prod(y.shape))
            weights = keras.ops.cos(keras.ops.arange(count, dtype="float32"))  # cases.cotangent
            total += keras.ops.sum(keras.ops.reshape(y, (-1,)) * weights)
        return total, results

    if BACKEND == "jax":
        both = (
            jax.grad(weighted, floating, has_aux=True)
            if floating
            else lambda *x: ([], weighted(*x)[1])
        )
        gradients, results = compiled(both)(*arrays)
    elif BACKEND == "tensorflow":

        def both(*tensors):
            total, results = weighted(*tensors)
            sources = [tensors[i] for i in floating]
            found = tf.gradients(total, sources, unconnected_gradients="zero") if floating else []
            return [tf.convert_to_tensor(g) for g in found], results

        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(loose_shapes(arrays), arrays)]
        gradients, results = tf.function(both, specs, autograph=False)(*arrays)
    else:
        tensors = [torch.tensor(x, requires_grad=i in floating) for i, x in enumerate(arrays)]
        total, results = weighted(*tensors)
        if floating and total.requires_grad:
            total.backward()
        gradients = [
            torch.zeros_like(tensors[i]) if tensors[i].grad is None else tensors[i].grad
            for i in floating
        ]
    return to_numpy(results), to_numpy(gradients)


def loose_shapes(arrays):
    """The shapes, with the first array's batch size unknown in all that have its shape."""
    return [(None, *x.shape[1:]) if x.shape == arrays[0].shape else x.shape for x in arrays]
