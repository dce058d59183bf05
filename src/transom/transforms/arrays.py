"""Brings a function's arguments into one library."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.backends import CONVERT, companion, leaders, numpy_backend
from transom.ops.wrappers import underlying
from transom.spec.backend import Array

Named = Sequence[tuple[str, Any]]


class CommonLibrary:
    """The library of some named values: that of the first which is not NumPy's or Python's."""

    def __init__(self, values: Named) -> None:
        leading = leaders([(name, underlying(name, value)) for name, value in values])
        self.leader, self.backend, _ = leading[0] if leading else ("", numpy_backend(), None)
        floats = [b.dtype(x) for _, b, x in leading if "float" in b.dtype(x)]
        #: What Python's floats become. TensorFlow would not mix float32 ones with float64 arrays.
        self.float_dtype = [*floats, "float32"][0] if leading else "float64"

    def convert(self, name: str, value: Any, dtype: str | None = None) -> Array:
        """`value` as an array of the library."""
        b = self.backend
        clash = f"{self.leader or 'the input'} belongs to {b.name}. {CONVERT}"
        array = companion(b, name, underlying(name, value), clash)
        plain = isinstance(value, (float, list, tuple)) and not isinstance(value, np.generic)
        if dtype is None and plain and np.asarray(value).dtype == np.float64:
            dtype = self.float_dtype
        return array if dtype is None else b.cast(array, dtype)
