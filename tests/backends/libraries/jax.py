from functools import cache

import jax
import numpy as np

from tests.backends.libraries.base import Library
from tests.cases import results


@cache
def _quick_options():
    """The arrays are tiny, so nearly all of the time is XLA's, and its older emitters halve that.

    Not in `XLA_FLAGS`: TensorFlow reads those too, and an XLA without the option ends the process.
    """
    options = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def jit(function):
    return jax.jit(function, compiler_options=_quick_options())


class Jax(Library):
    dtypes = ("bool", "uint8", "int8", "int32", "float16", "float32", "complex64")
    samples = 6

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
