"""JAX as it runs on an accelerator: those choices of operation, compiled for the CPU."""

from unittest.mock import patch

import jax

from tests.backends.libraries.jax import Jax


def off_cpu():
    return patch.object(jax, "default_backend", lambda: "gpu")


class JaxDevice(Jax):
    dtypes = ("int32", "float32")
    samples = 4

    def run(self, function, *arrays):
        with off_cpu():
            return super().run(function, *arrays)


LIBRARY = JaxDevice()
