"""Any library that follows the Array API standard."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from transom.backends.activations import ACTIVATIONS
from transom.geometry.padding import Pair
from transom.spec.backend import Array, Backend
from transom.spec.implementation import Tuning


class ArrayApiBackend(Backend):
    tuning = Tuning({}, ACTIVATIONS)

    def __init__(self, xp: Any, device: Any, engine: str) -> None:
        self.xp, self.device, self.engine = xp, device, engine
        self.context = str(device)
        self.name = xp.__name__.removeprefix("array_api_compat.")
        self._dtypes = dict(xp.__array_namespace_info__().dtypes(device=device))
        self.widest_int = "int64" if "int64" in self._dtypes else "int32"
        self.widest_float = "float64" if "float64" in self._dtypes else "float32"

    def dtype(self, x: Array) -> str:
        names = [name for name, dtype in self._dtypes.items() if x.dtype == dtype]
        return names[0] if names else str(x.dtype).rpartition(".")[2]

    def from_numpy(self, x: np.ndarray) -> Array:
        if x.dtype.name not in self._dtypes:
            x = x.astype(self._nearest_dtype(x.dtype))
        return self.xp.asarray(np.array(x, x.dtype.name), device=self.device)

    def to_numpy(self, x: Array) -> np.ndarray:
        # `__array__` may refuse to leave a device, and a lazy library has no memory for DLPack.
        with suppress(TypeError, RuntimeError):
            if hasattr(x, "__array__"):
                return np.asarray(x)
        return np.from_dlpack(x, device="cpu")

    def _nearest_dtype(self, dtype: np.dtype) -> str:
        """What holds the values of a dtype that the library lacks. NumPy's kinds miss bfloat16."""
        if dtype.name.startswith(("float", "bfloat")):
            return "float32" if dtype.itemsize <= 4 else self.widest_float
        if dtype.name.startswith(("int", "uint", "bool")):
            return self.widest_int
        complexes = [name for name in ("complex128", "complex64") if name in self._dtypes]
        if dtype.kind == "c" and complexes:
            return complexes[0]
        raise TypeError(
            f"{self.name} has no dtype like {dtype}. Convert the array to one that it has."
        )

    def constant(self, x: Array) -> Array:
        return self.from_numpy(x) if isinstance(x, np.ndarray) else self.xp.asarray(x, copy=True)

    def arange(self, count: int) -> Array:
        return self.xp.arange(count, dtype=self._dtypes[self.widest_int], device=self.device)

    def cast(self, x: Array, dtype: str) -> Array:
        return self.xp.astype(x, getattr(self.xp, dtype), copy=False)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return self.xp.reshape(x, tuple(shape))

    def permute(self, x: Array, order: Sequence[int]) -> Array:
        return self.xp.permute_dims(x, tuple(order))

    def broadcast(self, x: Array, shape: Sequence[int]) -> Array:
        return self.xp.broadcast_to(x, tuple(shape))

    def pad(self, x: Array, pads: Sequence[Pair], value: Any = 0) -> Array:
        for axis, pair in enumerate(pads):
            if any(pair):
                shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in pair]
                low, high = [self._full(shape, value, x) for shape in shapes]
                x = self.concat([low, x, high], axis)
        return x

    def _full(self, shape: tuple[int, ...], value: Any, like: Array) -> Array:
        value = bool(value) if self.dtype(like) == "bool" else value
        return self.xp.full(shape, value, dtype=like.dtype, device=self.device)

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.concat(list(arrays), axis=axis)

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return self.xp.take(x, indices, axis=axis)

    def take_along(self, x: Array, indices: Array, axis: int) -> Array:
        return self.xp.take_along_axis(x, indices, axis=axis)

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        return self.xp.where(condition, a, b if hasattr(b, "shape") else self._full((), b, a))

    def sum(self, x: Array, axis: int) -> Array:
        return self.xp.sum(x, axis=axis, dtype=x.dtype)

    def argmax(self, x: Array, axis: int) -> Array:
        return self.xp.argmax(x, axis=axis, keepdims=True)

    def sort(self, x: Array) -> Array:
        return self.xp.sort(x, axis=1, stable=False)

    def round(self, x: Array) -> Array:
        return self.xp.round(x)

    def fft(self, x: Array, kind: str, axis: int) -> Array:
        if not hasattr(self.xp, "fft"):  # The standard makes it optional.
            raise ValueError(f"algorithm='fft' needs an FFT, and {self.name} has none. Use 'auto'.")
        return getattr(self.xp.fft, kind)(x, axis=axis, norm="ortho")

    def matmul(self, a: Array, b: Array) -> Array:
        return self.xp.matmul(a, b)

    def eigh(self, x: Array) -> tuple[Array, Array]:
        # The standard makes linear algebra optional.
        return tuple(self.xp.linalg.eigh(x)) if hasattr(self.xp, "linalg") else super().eigh(x)

    def maximum(self, a: Array, b: Array) -> Array:
        return self.xp.maximum(a, b)

    def flip(self, x: Array, axis: int) -> Array:
        return self.xp.flip(x, axis=axis)

    def scatter(self, x: Array, indices: Array, size: int) -> Array:
        # The standard has no scatter, so each output looks up the last value sent to it.
        xp, rows = self.xp, x.shape[0]
        if 0 in x.shape:
            return self._full((rows, size), 0, x)
        keys = xp.reshape(indices + self.arange(rows)[:, None] * size, (-1,))
        order = xp.argsort(keys, stable=True)
        keys, targets = xp.take(keys, order), self.arange(rows * size)
        last = xp.searchsorted(keys, targets, side="right") - 1
        last = self.where(last > 0, last, 0)
        values = xp.take(xp.reshape(x, (-1,)), xp.take(order, last))
        return xp.reshape(self.where(xp.take(keys, last) == targets, values, 0), (rows, size))

    def bounds(self, x: Array) -> tuple[int, int] | None:
        return None if 0 in x.shape else (int(self.xp.min(x)), int(self.xp.max(x)))
