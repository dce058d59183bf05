"""The instructions that differ between x86 and Arm. On any other processor they do nothing."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from transom.kernels.cpu.compiler.intrinsics import WORD
from transom.kernels.cpu.target import target

_INT = ir.IntType(32)
#: The bits of x86's MXCSR that are settings. The others record what has happened.
_MXCSR_SETTINGS = 0xFFC0
#: The option of Arm's ISB that stands for the full system, and the only one that is defined.
_FULL_SYSTEM = 15


def _call(builder: Any, name: str, *arguments: Any, result: Any = None) -> Any:
    kind = ir.FunctionType(result or ir.VoidType(), [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def pause(_: Any) -> Any:
    """One turn of a spinning wait."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if target().is_x86:
            _call(builder, "llvm.x86.sse2.pause")
        elif target().is_arm:
            # Not YIELD, which takes no time on a core without hardware threads.
            _call(builder, "llvm.aarch64.isb", _INT(_FULL_SYSTEM))

    return types.void(), emit


@intrinsic
def float_mode(_: Any) -> Any:
    """How this thread rounds, and whether it takes subnormal numbers for zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if target().is_x86:
            room = cgutils.alloca_once(builder, _INT)
            _call(builder, "llvm.x86.sse.stmxcsr", room)
            return builder.and_(builder.zext(builder.load(room), WORD), WORD(_MXCSR_SETTINGS))
        return _call(builder, "llvm.aarch64.get.fpcr", result=WORD) if target().is_arm else WORD(0)

    return types.int64(), emit


@intrinsic
def set_float_mode(_: Any, mode: Any) -> Any:
    """Put this thread in a mode that `float_mode` has given."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if target().is_x86:
            room = cgutils.alloca_once_value(builder, builder.trunc(args[0], _INT))
            _call(builder, "llvm.x86.sse.ldmxcsr", room)
        elif target().is_arm:
            _call(builder, "llvm.aarch64.set.fpcr", args[0])

    return types.void(types.int64), emit
