import numpy as np
import tensorflow as tf

from tests.backends.libraries.base import Library

tf.get_logger().setLevel("ERROR")  # Tracing one function after another is the point here.


class TensorFlow(Library):
    """Eager execution."""

    dtypes = (*Library.dtypes, "uint16", "uint32", "complex64")
    samples = 20

    def asarray(self, array):
        return tf.constant(array)

    def to_numpy(self, tensor):
        assert isinstance(tensor, tf.Tensor)
        return np.asarray(tensor)

    def gradients(self, function, arrays, cotangent):
        return self.run(with_gradients(function), cotangent, *arrays)


def with_gradients(function):
    """Return the function from a cotangent and the arguments to the arguments' gradients."""

    def gradients(cotangent, *tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            result = function(*tensors)
        return tuple(tape.gradient(result, tensors, cotangent))

    return gradients


LIBRARY = TensorFlow()
