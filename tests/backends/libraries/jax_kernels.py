"""JAX with every call on Transom's kernels, however small."""

import transom as tr
from tests.backends.libraries.jax import Jax


class JaxKernels(Jax):
    dtypes = ("bool", "int8", "float16", "float32")
    samples = 8

    def run(self, function, *arrays):
        with tr.engine("kernels"):
            # A new function, since JAX would recall what it has traced under another engine.
            return super().run(lambda *arrays: function(*arrays), *arrays)


LIBRARY = JaxKernels()
