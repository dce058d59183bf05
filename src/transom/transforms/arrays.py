"""Brings a function's arguments into one library, and finds that library's transforms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.backends import NUMPY, backend_of
from transom.ops.wrappers import underlying
from transom.spec.backend import Array, Backend

Named = Sequence[tuple[str, Any]]


def is_floating(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat", "complex"))


class Common:
    """The library of some named values: that of the first which is not NumPy's or Python's."""

    def __init__(self, values: Named) -> None:
        self.backend: Backend = NUMPY
        self.leader = ""
        #: What Python's floats become. TensorFlow would not mix float32 ones with float64 arrays.
        self.float_dtype = ""
        for name, value in values:
            own, array = backend_of(name, underlying(name, value))
            if own is not NUMPY and not self.leader:
                self.backend, self.leader = own, name
            dtype = own.dtype(array)
            if own is not NUMPY and not self.float_dtype and "float" in dtype:
                self.float_dtype = dtype

    def convert(self, name: str, value: Any, dtype: str | None = None) -> Array:
        """`value` as an array of the library."""
        b = self.backend
        own, array = backend_of(name, underlying(name, value))
        if own is NUMPY and b is not NUMPY:
            plain = not isinstance(value, (np.ndarray, np.generic))
            if dtype is None and plain and own.dtype(array) == "float64":
                dtype = self.float_dtype or "float32"
            array = b.from_numpy(array)
        elif own.name != b.name:
            raise TypeError(
                f"{name} belongs to {own.name}, but {self.leader or 'the input'} belongs to "
                f"{b.name}. Convert one of them, so that both come from the same library."
            )
        return array if dtype is None else b.cast(array, dtype)

    def transforms(self) -> Any:
        """The library's module of `jvp`, `vjp`, `vmap`, `holds_arrays` and `zeros_like`, or `None`.

        The first three take a function of arrays. For `vmap` it returns a tuple of arrays; for the
        others a pair of tuples, of the arrays to differentiate and of those to pass through.
        """
        # Import statements, because torch.compile cannot trace importlib.
        if self.backend.name == "PyTorch":
            import transom.backends.torch.transforms as on_torch

            return on_torch
        if self.backend.name == "JAX":
            import transom.backends.jax.transforms as on_jax

            return on_jax
        if self.backend.name == "TensorFlow":
            import transom.backends.tensorflow.transforms as on_tensorflow

            return on_tensorflow
        return None
