"""JAX on a real GPU."""

import jax

from tests.backends.libraries.jax import Jax


class JaxCuda(Jax):
    def to_numpy(self, tensor):
        assert {device.platform for device in tensor.devices()} == {"gpu"}
        return super().to_numpy(tensor)

    def run(self, function, *arrays):
        # The tolerances are those of float32.
        with jax.default_matmul_precision("highest"):
            return super().run(function, *arrays)


LIBRARY = JaxCuda()
