"""Sums of `float32` that are kept in `float64` while they stay in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from transom.kernels.cpu.compiler.vectors import Vector


def _resize(builder: Any, value: Any, kind: Any, instruction: Any) -> Any:
    """Extend or truncate a scalar, a vector or an array of vectors to the LLVM type `kind`."""
    if not isinstance(kind, ir.ArrayType):
        return instruction(value, kind)  # The builder leaves a value of that type as it is.
    parts = cgutils.unpack_tuple(builder, value)
    return cgutils.pack_array(builder, [instruction(part, kind.element) for part in parts])


@intrinsic
def widen(_: Any, value: Any) -> Any:
    """A scalar or vector in `float64`."""
    vector = isinstance(value, Vector)
    wide = Vector(types.float64, value.lanes, value.registers) if vector else types.float64
    return wide(value), lambda c, b, s, a: _resize(b, a[0], c.get_value_type(wide), b.fpext)


@intrinsic
def narrow(_: Any, like: Any, value: Any) -> Any:
    """A scalar or vector rounded to the type of `like`."""
    return like(like, value), lambda c, b, s, a: _resize(b, a[1], a[0].type, b.fptrunc)
