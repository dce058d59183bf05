"""The steps from which the intrinsics build their LLVM code."""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from transom.kernels.cpu.compiler.intrinsics import WORD, pointer
from transom.kernels.cpu.target import target

_INDEX = ir.IntType(32)


def each_register(builder: Any, emit: Any, *values: Any) -> Any:
    """`emit(*values)`, one register at a time."""
    if not isinstance(values[0].type, ir.ArrayType):
        return emit(*values)
    parts = zip(*[cgutils.unpack_tuple(builder, value) for value in values])
    return cgutils.pack_array(builder, [emit(*registers) for registers in parts])


def cases(builder: Any, value: Any, options: Sequence[int]) -> Iterator[int]:
    """Emit a switch, which does nothing for a value that is not among `options`."""
    end = builder.append_basic_block()
    switch = builder.switch(value, end)
    for option in options:
        builder.position_at_end(builder.append_basic_block())
        switch.add_case(WORD(option), builder.block)
        yield option
        builder.branch(end)
    builder.position_at_end(end)


def multiply_add(builder: Any, total: Any, a: Any, b: Any) -> Any:
    def fused(total: Any, a: Any, b: Any) -> Any:
        return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])

    return each_register(builder, fused, total, a, b)


def shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, len(picks)), picks))


def splat(builder: Any, value: Any, kind: Any) -> Any:
    """A scalar in every lane of the LLVM type `kind`."""
    if isinstance(kind, ir.ArrayType):
        return cgutils.pack_array(builder, [splat(builder, value, kind.element)] * kind.count)
    if not isinstance(kind, ir.VectorType):
        return value
    one = builder.insert_element(kind(None), value, _INDEX(0))
    return shuffle(builder, one, one, [0] * kind.count)


def load(builder: Any, address: Any, kind: Any, offset: int = 0) -> Any:
    return builder.load(pointer(builder, address, kind, offset), align=1)


def store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, pointer(builder, address, value.type), align=1)


def row(builder: Any, address: Any, pitch: Any, index: int) -> Any:
    return builder.add(address, builder.mul(pitch, WORD(index)))


def opaque(builder: Any, word: Any) -> Any:
    """The same integer in a register, about which LLVM knows nothing. It takes no instruction."""
    return builder.asm(ir.FunctionType(WORD, [WORD]), "", "=r,0", [word], side_effect=False)


def broadcast(builder: Any, address: Any, kind: Any) -> Any:
    register = kind.element if isinstance(kind, ir.ArrayType) else kind
    return splat(builder, load(builder, address, register.element), kind)


def prefetch_vector(builder: Any, address: Any, kind: Any) -> None:
    """Prefetch each cache line of a value of the LLVM type `kind`, or of a vector register."""
    registers = kind.count if isinstance(kind, ir.ArrayType) else 1
    for at in range(0, registers * target().vector, 64):
        prefetch(builder, builder.add(address, WORD(at)))


def prefetch(builder: Any, address: Any) -> None:
    line = pointer(builder, address, ir.IntType(8))
    kind = ir.FunctionType(ir.VoidType(), [line.type, _INDEX, _INDEX, _INDEX])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [line, _INDEX(0), _INDEX(2), _INDEX(1)])
