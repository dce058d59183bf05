import jax
import numpy as np
from jax import jit

from tests.cases import results
from tests.frameworks.libraries.base import Library


class Jax(Library):
    dtypes = ("bool", "uint8", "int8", "int32", "float16", "float32", "complex64")
    samples = 10

    def asarray(self, array):
        return jax.device_put(array)

    def to_numpy(self, tensor):
        assert isinstance(tensor, jax.Array)
        return np.asarray(tensor)

    def run(self, function, *arrays):
        return tuple(map(self.to_numpy, results(jit(function)(*arrays))))

    def gradients(self, function, arrays, cotangent):
        return self.run(lambda t, *xs: jax.vjp(function, *xs)[1](t), cotangent, *arrays)


LIBRARY = Jax()
