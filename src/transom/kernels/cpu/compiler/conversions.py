"""Converts between the dtype in which an array is stored and the float in which kernels compute.

Half floats and rounding are spelled out in integer arithmetic, because on CPUs without the
instructions for them LLVM would call a library for every element.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from transom.kernels.cpu.compiler import instructions as put
from transom.kernels.cpu.compiler.vectors import VECTOR
from transom.kernels.cpu.support import FLOATS, READABLE, STORED, SWAPPED

#: The bits of the fraction, and the bias of the exponent.
_FORMATS = {"float16": (10, 15), "bfloat16": (7, 127), "float32": (23, 127), "float64": (52, 1023)}
_FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}


def stored_type(dtype: str, lanes: int) -> Any:
    """The LLVM vector of so many elements of `dtype`. Half floats are held as their bits."""
    return ir.VectorType(_FLOATS.get(dtype, ir.IntType(8 * STORED[dtype])), lanes)


def to_float(builder: Any, value: Any, dtype: str, working: str) -> Any:
    """A vector of `dtype` as one of the float `working`."""
    kind = stored_type(working, value.type.count)
    if dtype == "bool":
        return builder.uitofp(builder.icmp_unsigned("!=", value, value.type(0)), kind)
    if dtype not in _FORMATS:
        return (builder.uitofp if dtype.startswith("u") else builder.sitofp)(value, kind)
    if dtype not in _FLOATS:
        value, dtype = _from_half(builder, value, dtype), "float32"
    return (builder.fpext if STORED[dtype] < STORED[working] else builder.fptrunc)(value, kind)


def from_float(builder: Any, value: Any, working: str, dtype: str) -> Any:
    """A vector of `working` as one of `dtype`, rounded half to even.

    Integers saturate, and have 0 for a NaN.
    """
    if dtype in _FLOATS:
        return to_float(builder, value, working, dtype)
    convert = _to_half if dtype in _FORMATS else _to_short if STORED[dtype] <= 2 else _to_long
    return builder.trunc(
        convert(builder, value, working, dtype), stored_type(dtype, value.type.count)
    )


def _bits(builder: Any, value: Any, working: str) -> Any:
    return builder.bitcast(value, ir.VectorType(ir.IntType(8 * STORED[working]), value.type.count))


def _swap_bytes(builder: Any, value: Any) -> Any:
    return builder.or_(builder.shl(value, value.type(8)), builder.lshr(value, value.type(8)))


def _from_half(builder: Any, value: Any, dtype: str) -> Any:
    floats, words = [stored_type(each, value.type.count) for each in ("float32", "uint32")]
    bits = builder.zext(value, words)
    if dtype == "bfloat16":
        return builder.bitcast(builder.shl(bits, words(16)), floats)
    size = builder.and_(bits, words(0x7FFF))
    finite = builder.icmp_signed("<", size, words(0x7C00))
    rebias = builder.select(finite, words(112 << 23), words(224 << 23))
    normal = builder.add(builder.shl(size, words(13)), rebias)
    tiny = _bits(builder, builder.fmul(builder.sitofp(size, floats), floats(2.0**-24)), "float32")
    result = builder.select(builder.icmp_signed("<", size, words(0x400)), tiny, normal)
    return builder.bitcast(
        builder.or_(result, builder.shl(builder.xor(bits, size), words(16))), floats
    )


def _to_half(builder: Any, value: Any, working: str, dtype: str) -> Any:
    (fraction, bias), (kept, new_bias) = _FORMATS[working], _FORMATS[dtype]
    bits, dropped = _bits(builder, value, working), fraction - kept
    words, infinity = bits.type, (2 * new_bias + 1) << kept
    size = builder.and_(bits, words(2 ** (words.element.width - 1) - 1))
    # Just under a half is added, and one more where the last bit that is kept is odd.
    odd = builder.and_(builder.lshr(size, words(dropped)), words(1))
    offset = 2 ** (dropped - 1) - 1 - ((bias - new_bias) << fraction)
    normal = builder.lshr(builder.add(builder.add(size, odd), words(offset)), words(dropped))
    normal = builder.select(
        builder.icmp_signed("<", normal, words(infinity)), normal, words(infinity)
    )
    # The last bit of this number is worth the least subnormal, so adding it rounds to those.
    shift = value.type(2.0 ** (1 - new_bias + dropped))
    tiny = _bits(builder, builder.fadd(builder.bitcast(size, value.type), shift), working)
    tiny = builder.sub(tiny, _bits(builder, shift, working))
    small = builder.icmp_signed("<", size, words((bias - new_bias + 1) << fraction))
    result = builder.select(small, tiny, normal)
    nan = builder.fcmp_unordered("uno", value, value)
    result = builder.select(nan, words(infinity | 1 << (kept - 1)), result)
    return builder.or_(
        result, builder.lshr(builder.xor(bits, size), words(words.element.width - 16))
    )


def _to_short(builder: Any, value: Any, working: str, dtype: str) -> Any:
    number, count = value.type, 2 if dtype == "bool" else 256 ** STORED[dtype]
    least = -count // 2 if dtype.startswith("int") else 0
    if least:  # Otherwise the first test, which a NaN fails, gives its 0.
        value = builder.select(builder.fcmp_ordered("ord", value, value), value, number(0.0))
    for test, limit in ((">", number(float(least))), ("<", number(least + count - 1.0))):
        value = builder.select(builder.fcmp_ordered(test, value, limit), value, limit)
    # Adding this rounds to an integer, and leaves that in the lowest bits.
    return _bits(builder, builder.fadd(value, number(1.5 * 2 ** _FORMATS[working][0])), working)


def _to_long(builder: Any, value: Any, working: str, dtype: str) -> Any:
    number, kind = value.type, stored_type(dtype, value.type.count)
    whole = 2.0 ** _FORMATS[working][0]  # From here on, every float is an integer.
    negative = builder.fcmp_ordered("<", value, number(0.0))
    shift = builder.select(negative, number(-whole), number(whole))
    small = builder.fcmp_ordered("<", builder.fmul(value, value), number(whole * whole))
    value = builder.select(small, builder.fsub(builder.fadd(value, shift), shift), value)
    sign, lanes = "ui" if dtype.startswith("u") else "si", kind.count
    name = f"llvm.fpto{sign}.sat.v{lanes}i{kind.element.width}.v{lanes}f{8 * STORED[working]}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [number]), name)
    return builder.call(function, [value])


def converter(inward: bool, vectors: bool) -> Any:
    """Make `convert(zero, stored, to, source, (count, target stride, source stride))`.

    It takes so many steps, each of one element or of as many as a vector of `zero` has. `stored`
    is the place in `READABLE` of the source's dtype if it goes `inward`, and else of the target's.
    Where `zero` is an integer, the bytes are only swapped.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _, stored, to, source, loop = args
        count, to_stride, stride = cgutils.unpack_tuple(builder, loop)
        working = str(signature.args[0])
        lanes = VECTOR // STORED[working] if vectors else 1
        names = SWAPPED if working not in FLOATS else READABLE if inward else STORED
        for index in put.cases(builder, stored, [READABLE.index(name) for name in names]):
            name = READABLE[index]
            dtype = SWAPPED.get(name, name)
            old, new = (dtype, working) if inward else (working, dtype)
            convert = partial(to_float if inward else from_float, builder)
            with cgutils.for_range(builder, count) as step:
                here = builder.add(source, builder.mul(step.index, stride))
                value = put.load(builder, here, stored_type(old, lanes))
                value = _swap_bytes(builder, value) if name in SWAPPED else value
                value = convert(value, old, new) if working in FLOATS else value
                put.store(builder, builder.add(to, builder.mul(step.index, to_stride)), value)

    @intrinsic
    def convert(_: Any, zero: Any, stored: Any, to: Any, source: Any, loop: Any) -> Any:
        return types.void(zero, *[types.int64] * 3, types.UniTuple(types.int64, 3)), emit

    return convert
