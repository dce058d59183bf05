"""NumPy, which has no window operations of its own, and so runs them on Transom's kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.backends.array_api import ArrayApiBackend
from transom.backends.host import check_fits_host
from transom.backends.masks import check_no_gaps
from transom.backends.numpy.bridge import NumpyBridge, dtype_name, named_dtype, overlap
from transom.backends.numpy.tuning import TUNING
from transom.geometry.arguments import show
from transom.geometry.padding import Pair
from transom.kernels.cpu.runtime.memory import check_fits
from transom.spec.backend import OVERLAP, Array, overlaps_itself


class NumpyBackend(ArrayApiBackend):
    name = "NumPy"
    tuning = TUNING
    bridge = NumpyBridge()
    array_types = (np.ndarray,)

    def __init__(self, engine: str) -> None:
        self.xp, self.device = np, None
        self.engine = self.context = engine

    def check_fits(self, shape: Sequence[int], dtype: str, what: str) -> None:
        check_fits_host(shape, dtype, what)

    def finish(self, x: Array) -> Array:
        return np.asarray(x, order="C")

    def check_out(self, out: Any, inputs: Sequence[Array]) -> None:
        if not isinstance(out, np.ndarray) or hasattr(out, "mask"):
            raise TypeError(
                f"out={show(out)} is a {type(out).__name__}, but x belongs to NumPy. "
                "Pass a plain NumPy array."
            )
        if not out.flags.writeable or overlaps_itself(out.shape, out.strides):
            raise ValueError(
                "out is read-only, or its elements share memory. Pass an array of its own memory."
            )
        if any(overlap(out, x) for x in inputs):
            raise ValueError(OVERLAP)

    def dtype(self, x: Array) -> str:
        return dtype_name(x.dtype)

    def from_numpy(self, x: np.ndarray) -> Array:
        return x

    def constant(self, x: Array) -> Array:
        x = np.asarray(x)
        return np.array(x, x.dtype.newbyteorder("="))

    def arange(self, count: int) -> Array:
        check_fits((count,), 8, "An index of the positions")
        return np.arange(count, dtype=np.int64)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(named_dtype(dtype), copy=False)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return x.reshape(shape)

    def permute(self, x: Array, order: Sequence[int]) -> Array:
        return x.transpose(order)

    def pad(self, x: Array, pads: Sequence[Pair], value: Any = 0) -> Array:
        shape = [low + size + high for size, (low, high) in zip(x.shape, pads)]
        check_fits(shape, x.itemsize, "The padded input")
        padded = np.empty_like(x, shape=shape)
        padded[...] = value  # Unlike `full_like`, this reads a tuple as one record.
        padded[tuple(slice(low, low + size) for size, (low, _) in zip(x.shape, pads))] = x
        return padded

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        check_fits((*x.shape[:axis], len(indices), *x.shape[axis + 1 :]), x.itemsize, "A copy")
        return x.take(indices, axis)

    def sort(self, x: Array) -> Array:
        return np.sort(x, 1)

    def stack(self, values: Sequence[Any]) -> Array:
        check_no_gaps("The result of fun", values)
        return np.array(values)

    def index_add(self, x: Array, indices: Array, values: Array, axis: int) -> Array:
        x = x.copy(order="K")
        target = np.moveaxis(x, axis, 0)
        for index, value in zip(indices, np.moveaxis(values, axis, 0)):
            target[index] += value
        return x

    def scatter(self, x: Array, indices: Array, size: int) -> Array:
        out = np.zeros((len(x), size), x.dtype)
        # NumPy assigns in the indices' memory order, so only this order lets the last one win.
        keys = np.ascontiguousarray(indices + self.arange(len(x))[:, None] * size)
        out.reshape(-1)[keys.reshape(-1)] = x.reshape(-1)
        return out
