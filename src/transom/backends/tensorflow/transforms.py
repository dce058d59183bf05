"""TensorFlow's transforms, on flat tuples of tensors."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from transom.backends.foreign import unconverted

Tensors = tuple[tf.Tensor, ...]

_ZERO = tf.UnconnectedGradients.ZERO

zeros_like = tf.zeros_like


def holds_arrays(value: Any) -> bool:
    return isinstance(value, tf.Tensor)


def jvp(fun: Callable[..., Any], primals: Tensors, tangents: Tensors) -> Any:
    primals = _distinct(primals)
    with tf.autodiff.ForwardAccumulator(primals, tangents) as accumulator:
        outputs, passed = fun(*primals)
    return outputs, _dense(accumulator.jvp(outputs, _ZERO)), passed


def vjp(fun: Callable[..., Any], primals: Tensors) -> Any:
    primals = _distinct(primals)
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(primals)
        outputs, passed = fun(*primals)
        outputs = _distinct(outputs)

    def pullback(cotangents: Tensors) -> Tensors:
        return _dense(tape.gradient(outputs, primals, cotangents, _ZERO))

    return outputs, pullback, passed


def vmap(fun: Callable[..., Tensors], arrays: Tensors) -> Tensors:
    if any(x.shape[0] == 0 for x in arrays):
        # Several of TensorFlow's batching rules fail on an empty batch, so map one example.
        padded = [tf.pad(x, [(0, 1)] + [(0, 0)] * (x.shape.rank - 1)) for x in arrays]
        return tuple([y[:0] for y in vmap(fun, tuple(padded))])
    # An output must be made inside the loop, even one that `fun` only passes on.
    return tf.vectorized_map(unconverted(lambda slices: _distinct(fun(*slices))), arrays)


def _distinct(tensors: Tensors) -> Tensors:
    """TensorFlow follows tensors by identity, so it would confuse two uses of the same one."""
    return tuple([tf.identity(x) for x in tensors])


def _dense(gradients: Tensors) -> Tensors:
    """The gradient of a gather comes as `IndexedSlices`."""
    return tuple([tf.convert_to_tensor(x) for x in gradients])
