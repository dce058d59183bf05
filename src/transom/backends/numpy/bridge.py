"""NumPy arrays as the kernels' operands, on Transom's own threads."""

from collections.abc import Sequence
from ctypes import addressof, c_char
from functools import lru_cache
from typing import Any

import numpy as np

from transom.geometry.arrangement import inverse_order
from transom.kernels import Bridge, Operand, Signature, threads
from transom.kernels.bridge import executables
from transom.kernels.cpu.support import SWAPPED
from transom.spec.cache import recall
from transom.spec.call import Call
from transom.spec.operations import PATCHES

#: `dtype.name` runs Python code on every access.
dtype_name = lru_cache(maxsize=256)(lambda dtype: "object" if dtype.hasobject else dtype.name)
#: The kinds of dtype whose 0 is all zero bits.
_NUMERIC = "biufcV"
#: NumPy's exact test for shared memory may take this much work, and then its answer is "maybe".
_MOST_WORK = 100_000
_first_byte = c_char.from_buffer


def named_dtype(name: str) -> Any:
    """What NumPy takes for the dtype of this name."""
    if name != "bfloat16":
        return name
    try:
        from ml_dtypes import bfloat16
    except ImportError:
        raise ValueError(
            "dtype='bfloat16' is not one of NumPy's own. Install ml_dtypes, or use the arrays of "
            "a library that has it."
        ) from None
    return bfloat16


def overlap(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two arrays share an element, or may do so."""
    try:
        return np.shares_memory(a, b, max_work=_MOST_WORK)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


class NumpyBridge(Bridge):
    def signatures(self, arrays: Sequence[Any]) -> tuple[Signature | None, ...] | None:
        if arrays[0].dtype.kind not in _NUMERIC:
            return None
        found: tuple[Signature | None, ...] = ()
        for x in arrays:
            found += (None if x is None else (x.dtype, x.shape, x.strides),)
        return found

    def operand(self, signature: Any) -> Operand:
        dtype, _, strides = signature
        return Operand(dtype_name(dtype), dtype.itemsize, strides, not dtype.isnative)

    def address(self, x: Any) -> int:
        try:
            return addressof(_first_byte(x))  # Four times as fast, but only for a plain buffer.
        except (TypeError, ValueError):
            return x.ctypes.data

    def overlap(self, a: np.ndarray, b: np.ndarray) -> bool:
        return overlap(a, b)

    def empty(self, like: np.ndarray, shape: Sequence[int], dtype: str | None = None) -> np.ndarray:
        return np.empty(shape, named_dtype(dtype) if dtype else like.dtype)

    def team(self, wanted: int) -> tuple[int, int, int]:
        return executables().thread_pool.team(min(wanted, threads.allowed()))

    def run(self, call: Call, *arrays: Any) -> Any:
        if call.op is PATCHES:
            arrays = arrays[0], _fill(arrays[0].dtype, *arrays[1:])
        else:
            arrays = tuple([x if x is None or x.dtype.isnative else _readable(x) for x in arrays])
        signatures = [None if x is None else (x.dtype, x.strides) for x in arrays]
        prepared, inverse = recall(self._prepare_canonical, call, *signatures)
        if call.return_indices:
            return tuple([y.transpose(inverse) for y in prepared(arrays)])
        return prepared(arrays).transpose(inverse)

    def _prepare_canonical(self, call: Call, *signatures: Any) -> tuple[Any, tuple[int, ...]]:
        """Results lie in the call's order in memory. Also gives the transpose that undoes it."""
        operands = [each and self.operand((each[0], (), each[1])) for each in signatures]
        order = call.result_order
        prepared = self.prepare(call, operands, tuple([call.result_shape[i] for i in order]))
        return prepared, inverse_order(order)


def _readable(x: np.ndarray) -> np.ndarray:
    """An array in swapped byte order, as the kernels can read it."""
    name = dtype_name(x.dtype)
    return x if name in SWAPPED.values() else x.astype(named_dtype(name))


def _fill(dtype: np.dtype, value: Any = 0) -> np.ndarray | None:
    """The padding's element, or `None` if that is all zero bits."""
    if type(value) is int and value == 0 and dtype.kind in _NUMERIC:
        return None
    fill = np.zeros((), dtype)
    fill[()] = value
    return fill
