"""Brings a function's arguments into one library."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.backends import backend_of, is_numpy, numpy_backend, same_library
from transom.ops.wrappers import underlying
from transom.spec.backend import Array, Backend

Named = Sequence[tuple[str, Any]]


def is_floating(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat", "complex"))


class Common:
    """The library of some named values: that of the first which is not NumPy's or Python's."""

    def __init__(self, values: Named) -> None:
        self.backend: Backend = numpy_backend()
        self.leader = ""
        #: What Python's floats become. TensorFlow would not mix float32 ones with float64 arrays.
        self.float_dtype = ""
        for name, value in values:
            own, array = backend_of(name, underlying(name, value))
            if not is_numpy(own) and not self.leader:
                self.backend, self.leader = own, name
            dtype = own.dtype(array)
            if not is_numpy(own) and not self.float_dtype and "float" in dtype:
                self.float_dtype = dtype

    def convert(self, name: str, value: Any, dtype: str | None = None) -> Array:
        """`value` as an array of the library."""
        b = self.backend
        own, array = backend_of(name, underlying(name, value))
        if is_numpy(own) and not is_numpy(b):
            plain = not isinstance(value, (np.ndarray, np.generic))
            if dtype is None and plain and own.dtype(array) == "float64":
                dtype = self.float_dtype or "float32"
            array = b.from_numpy(array)
        elif not same_library(own, b):
            raise TypeError(
                f"{name} belongs to {own.name}, but {self.leader or 'the input'} belongs to "
                f"{b.name}. Convert one of them, so that both come from the same library."
            )
        return array if dtype is None else b.cast(array, dtype)
