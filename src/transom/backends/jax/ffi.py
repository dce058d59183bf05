"""A kernel as a custom call in XLA's program, through JAX's foreign function interface."""

import ctypes
import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import lax

from transom.geometry.arrangement import inverse_order, packed_strides
from transom.kernels import Operand
from transom.kernels.exclusion import preparing
from transom.spec.backend import Array
from transom.spec.call import INDICES, Call

TARGET = "transom_kernel"
#: The versions of the interface whose structures the handler knows.
_KNOWN = [(0, 3)]


@cache
def version() -> tuple[int, ...] | None:
    """That of the interface, or `None` if the kernels cannot use it."""
    try:
        header = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h").read_text("utf-8")
    except OSError:
        return None
    found = tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header)))
    return found if found in _KNOWN and sys.byteorder == "little" else None


@cache
def _handler() -> Any:
    from transom.kernels.cpu.runtime.xla import Handler

    handler = Handler(*version() or ())
    function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(handler.address)
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(function), platform="cpu")
    return handler


def custom_call(call: Call, orders: Sequence[tuple[int, ...]], *arrays: Array) -> list[Array]:
    """The canonical results of a kernel that reads each canonical operand in one of `orders`.

    Where that is the order of the array that it was transposed from, XLA drops both transposes.
    """
    forms, widest_int = list(call.op.operands.values()), jax.dtypes.canonicalize_dtype("int64")
    order = call.result_order
    shape, inverse = [call.result_shape[i] for i in order], inverse_order(order)
    with jax.enable_x64(True):  # The kernels' indices have 64 bits.
        given = [x.astype("int64") if f is INDICES else x for x, f in zip(arrays, [*forms, None])]
        with preparing:
            digest, size = _handler().enter(call, list(map(_operand, given, orders)))
        kinds = [jax.ShapeDtypeStruct(shape, call.result_dtype or given[0].dtype)]
        kinds += [jax.ShapeDtypeStruct(shape, "int64")] * call.return_indices
        # A result that nothing reads, so XLA plans the workspace with its other temporary arrays.
        kinds += [jax.ShapeDtypeStruct([size], "uint8")]
        y, *indices, _ = jax.ffi.ffi_call(TARGET, kinds)(
            *map(lax.transpose, given, orders), digest=np.int64(digest)
        )
        return [lax.transpose(x, inverse) for x in (y, *[i.astype(widest_int) for i in indices])]


def _operand(x: Array, order: tuple[int, ...]) -> Operand:
    strides = packed_strides(x.shape, order, x.dtype.itemsize)
    return Operand(x.dtype.name, x.dtype.itemsize, tuple(strides))
