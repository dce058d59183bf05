"""NumPy, whose native operations are Transom's own kernels."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from transom import kernels
from transom.backends.array_api import ArrayApiBackend
from transom.backends.base import Array
from transom.geometry.axis import Axis
from transom.geometry.call import Call
from transom.geometry.padding import Pair
from transom.kernels.memory import check_fits

# `dtype.name` runs Python code on every access.
_dtype_name = lru_cache(maxsize=256)(lambda dtype: "object" if dtype.hasobject else dtype.name)

#: From so many elements or taps on, integers are worth converting for the kernels' sake.
_LARGE = 20_000
_EXACT_IN_FLOAT32 = ("int8", "uint8", "int16", "uint16")


def _has_no_empty_window(axis: Axis) -> bool:
    return axis.dilation == 1 and all(map(axis.taps_inside, (0, axis.output_size - 1)))


class NumpyBackend(ArrayApiBackend):
    algorithms = ("native", "direct", "winograd", "subkernels")

    def __init__(self) -> None:
        self.xp, self.device, self.name = np, None, "NumPy"

    def unsupported(self, call: Call, dtype: str) -> str | None:
        return kernels.unsupported(call, dtype)

    def prefers(self, call: Call, dtype: str) -> str | None:
        # Each phase is scheduled apart. Where there are many, one product takes them all, as long
        # as that needs no zero taps, which would spread a NaN.
        if call.op == "conv_transpose" and prod([axis.stride for axis in call.axes]) > 64:
            even = all(axis.dilation == 1 and axis.window % axis.stride == 0 for axis in call.axes)
            return "subkernel_matrix" if even else None
        # The kernel that finds indices tries every tap, which is too much for wide, close windows.
        if call.return_indices and len(call.axes) > 1 and not self.unsupported(call, dtype):
            overlap = prod([min(axis.window, axis.size) / axis.stride for axis in call.axes])
            return "indices by axes" if overlap > 64 else None
        large = call.op == "conv" and prod(call.result_shape) * prod(call.window) > _LARGE
        return "through floats" if large and dtype == "int64" else None

    def working_dtype(self, call: Call, dtype: str) -> str:
        dtype = super().working_dtype(call, dtype)
        if dtype in _EXACT_IN_FLOAT32 and (call.return_indices or call.op == "adaptive_max_pool"):
            # An empty window's -inf would not convert back to the lowest integer.
            large = call.batch * prod(call.sizes) * call.channels > _LARGE
            return "float32" if large and all(map(_has_no_empty_window, call.axes)) else dtype
        # Overlapping windows share sums that grow one term at a time, and very long ones drift.
        summed = dtype == "float32" and call.op in ("avg_pool", "sum_pool")
        long = summed and any(min(a.window, a.size) > max(4096, 8 * a.stride) for a in call.axes)
        return "float64" if long else dtype

    def native(self, call: Call, *arrays: Array) -> Any:
        return kernels.run(call, *arrays)

    def check_fits(self, shape: Sequence[int], dtype: str, what: str) -> None:
        check_fits(shape, np.dtype(dtype).itemsize if dtype in np.sctypeDict else 1, what)

    def finish(self, x: Array) -> Array:
        return np.ascontiguousarray(x)

    def dtype(self, x: Array) -> str:
        return _dtype_name(x.dtype)

    def from_numpy(self, x: np.ndarray) -> Array:
        return x

    def arange(self, count: int) -> Array:
        check_fits((count,), 8, "An index of the positions")
        return np.arange(count, dtype=np.int64)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype, copy=False)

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
