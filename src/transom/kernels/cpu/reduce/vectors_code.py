"""The vector operations that only the reductions need."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from transom.kernels.cpu.compiler import instructions as put
from transom.kernels.cpu.compiler.intrinsics import WORD
from transom.kernels.cpu.compiler.vectors import VECTOR, splatter
from transom.kernels.cpu.reduce.tables import BIN_BLOCK, MARKS, REGISTERS

#: The bytes that `spread` fills with a scalar.
WIDTH = REGISTERS * VECTOR
spread = splatter(REGISTERS)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """The lowering of an intrinsic that does `emit(builder, *registers)` to each register."""
    return lambda c, b, s, args: put.each_register(b, partial(emit, b), *args)


def _width(kind: Any) -> int:
    return getattr(kind, "dtype", kind).bitwidth


def _bits(builder: Any, value: Any, width: int) -> Any:
    one, vector = ir.IntType(width), isinstance(value.type, ir.VectorType)
    return builder.bitcast(value, ir.VectorType(one, value.type.count) if vector else one)


def invert(builder: Any, value: Any, flip: Any, width: int) -> Any:
    inverted = builder.xor(_bits(builder, value, width), _bits(builder, flip, width))
    return builder.bitcast(inverted, value.type)


def ordered(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The smaller and the larger of each pair of unsigned integers, or of floats but NaN."""
    integer = isinstance(a.type.element, ir.IntType)
    compare = builder.icmp_unsigned if integer else builder.fcmp_ordered
    return builder.select(compare("<", a, b), a, b), builder.select(compare(">", a, b), a, b)


@intrinsic
def smaller(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), _lanewise(lambda builder, x, y: ordered(builder, x, y)[0])


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), _lanewise(lambda builder, x, y: ordered(builder, x, y)[1])


@intrinsic
def flipped(_: Any, value: Any, flip: Any) -> Any:
    """`value` with the bits of `flip` inverted."""
    return value(value, value), _lanewise(partial(invert, width=_width(value)))


@intrinsic
def where_missing(_: Any, x: Any, strict: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `x` is a NaN that agrees with the mark in the bits of `strict`."""
    width = _width(x)

    def emit(builder: Any, value: Any, mask: Any, *choices: Any) -> Any:
        bits = _bits(builder, value, width)
        differs = builder.xor(bits, ir.Constant(bits.type, MARKS[width // 8]))
        differs = builder.and_(differs, _bits(builder, mask, width))
        marked = builder.icmp_unsigned("==", differs, ir.Constant(bits.type, 0))
        nan = builder.fcmp_unordered("uno", value, value)
        return builder.select(builder.and_(nan, marked), *choices)

    return x(x, x, x, x), _lanewise(emit)


@intrinsic
def root(_: Any, x: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        kind, name = ir.FunctionType(value.type, [value.type]), f"v{x.lanes}f{_width(x)}"
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.{name}")
        return builder.call(function, [value])

    return x(x), _lanewise(emit)


@intrinsic
def load_planes(_: Any, like: Any, address: Any, plane: Any) -> Any:
    """A tuple of vectors like `like`, which lie `plane` bytes apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (_, first, gap), kind = args, context.get_value_type(like.dtype)
        parts = [put.load(builder, put.row(builder, first, gap, i), kind) for i in range(len(like))]
        return context.make_tuple(builder, like, parts)

    return like(like, types.int64, types.int64), emit


@intrinsic
def store_planes(_: Any, address: Any, plane: Any, parts: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, part in enumerate(cgutils.unpack_tuple(builder, args[2])):
            put.store(builder, put.row(builder, args[0], args[1], i), part)

    return types.void(types.int64, types.int64, parts), emit


@intrinsic
def sort_key(_: Any, x: Any) -> Any:
    """An integer whose low bytes, read as unsigned, are in the order of the float `x`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.sext(_bits(builder, args[0], x.bitwidth), WORD)
        flip = builder.or_(builder.ashr(bits, WORD(63)), WORD(-1 << x.bitwidth - 1))
        return builder.xor(bits, flip)

    return types.int64(x), emit


@intrinsic
def search_block(_: Any, counts: Any, rank: Any) -> Any:
    """The total of a block of 32-bit `counts`, and the bin in it of the element of that `rank`."""
    block, flags = ir.VectorType(ir.IntType(32), BIN_BLOCK), ir.IntType(BIN_BLOCK)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        totals, shift = put.load(builder, args[0], block), 1
        while shift < BIN_BLOCK:
            picks = [*range(BIN_BLOCK - shift, 2 * BIN_BLOCK - shift)]
            totals = builder.add(totals, put.shuffle(builder, block(None), totals, picks))
            shift *= 2
        wanted = put.splat(builder, builder.trunc(args[1], block.element), block)
        passed = builder.bitcast(builder.icmp_signed("<=", totals, wanted), flags)
        found = builder.extract_element(totals, WORD(BIN_BLOCK - 1)), builder.ctpop(passed)
        words = [builder.zext(each, WORD) for each in found]
        return context.make_tuple(builder, signature.return_type, words)

    return types.UniTuple(types.int64, 2)(types.int64, types.int64), emit
