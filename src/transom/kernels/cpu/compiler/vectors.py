"""The vectors of the kernels: a Numba type that is an LLVM vector, and its operations.

A value may span several registers, as a row of a microtile does. It is then an array of LLVM
vectors, because LLVM takes a single vector of three registers apart lane by lane.
Most operations take scalars too, so that the same code handles what is too short for a vector.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from transom.kernels.cpu.compiler import instructions as put
from transom.kernels.cpu.compiler.intrinsics import WORD
from transom.kernels.cpu.target import target

#: The size of a register, and of a row of a transposed block, in bytes.
VECTOR = target().vector
BLOCK = 32


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int, registers: int = 1) -> None:
        self.dtype, self.lanes, self.registers = dtype, lanes, registers
        super().__init__(f"{dtype}x{lanes}x{registers}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        one = ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        several = ir.ArrayType(one, kind.registers)
        super().__init__(manager, kind, several if kind.registers > 1 else one)


def splatter(registers: int) -> Any:
    """Make `splat(value)`, which fills a vector of so many registers with a scalar."""

    @intrinsic
    def splat(_: Any, value: Any) -> Any:
        kind = Vector(value, VECTOR * 8 // value.bitwidth, registers)
        return kind(value), lambda c, b, s, a: put.splat(b, a[0], c.get_value_type(kind))

    return splat


splat = splatter(1)


@intrinsic
def size_of(_: Any, like: Any) -> Any:
    """The bytes in a scalar."""
    return types.int64(like), lambda c, b, s, a: WORD(like.bitwidth // 8)


@intrinsic
def convert(_: Any, like: Any, number: Any) -> Any:
    """A number as a scalar of the type of `like`, where Numba would widen to `float64`."""
    return like(like, number), lambda c, b, s, a: c.cast(b, a[1], number, like)


@intrinsic
def load(_: Any, like: Any, address: Any) -> Any:
    """The scalar or vector at `address`, of the type of `like`."""
    return like(like, types.int64), lambda c, b, s, a: put.load(b, a[1], a[0].type)


@intrinsic
def broadcast(_: Any, like: Any, address: Any) -> Any:
    """The scalar at `address` in every lane of a vector of the type of `like`."""
    return like(like, types.int64), lambda c, b, s, a: put.broadcast(b, a[1], a[0].type)


@intrinsic
def store(_: Any, address: Any, value: Any) -> Any:
    return types.void(types.int64, value), lambda c, b, s, a: put.store(b, *a)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start bringing a line into the level 2 cache. Any address will do: it never faults."""
    return types.void(types.int64), lambda c, b, s, a: put.prefetch(b, a[0])


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of each pair, or NaN if either is. Integers are unsigned."""

    def larger_of(builder: Any, old: Any, new: Any) -> Any:
        if isinstance(getattr(a, "dtype", a), types.Integer):
            return builder.select(builder.icmp_unsigned(">", new, old), new, old)
        bits = ir.IntType(getattr(a, "dtype", a).bitwidth)
        bits = ir.VectorType(bits, a.lanes) if isinstance(a, Vector) else bits
        # The selection keeps an old NaN, and a mask of ones is a new one. That is three fast
        # instructions on x86, where a second selection would be a slow blend.
        larger = builder.select(builder.fcmp_ordered(">", new, old), new, old)
        mask = builder.sext(builder.fcmp_unordered("uno", new, new), bits)
        return builder.bitcast(builder.or_(builder.bitcast(larger, bits), mask), old.type)

    return a(a, a), lambda c, b, s, args: put.each_register(b, partial(larger_of, b), *args)


@intrinsic
def any_nan(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = ir.IntType(vector.lanes)
        mask = builder.bitcast(builder.fcmp_unordered("uno", args[0], args[0]), lanes)
        return builder.icmp_unsigned("!=", mask, lanes(0))

    return types.boolean(vector), emit


@intrinsic
def fill_marks(_: Any, like: Any, mark: Any) -> Any:
    """A 64-bit integer for each element of `like`."""
    kind = Vector(types.int64, like.lanes) if isinstance(like, Vector) else types.int64
    return kind(like, types.int64), lambda c, b, s, a: put.splat(b, a[1], c.get_value_type(kind))


@intrinsic
def mark_larger(_: Any, marks: Any, old: Any, new: Any, mark: Any) -> Any:
    """`marks`, with `mark` wherever `new` is larger than `old` or is NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kept, best, found, value = args
        larger = builder.fcmp_ordered(">", found, best)
        hit = builder.or_(larger, builder.fcmp_unordered("uno", found, found))
        return builder.select(hit, put.splat(builder, value, kept.type), kept)

    return marks(marks, old, old, types.int64), emit


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a < b else otherwise`."""

    def choose(builder: Any, *args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return a(a, a, a, a), lambda c, b, s, args: put.each_register(b, partial(choose, b), *args)


def _horner(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    total = ir.Constant(x.type, coefficients[0])
    for coefficient in coefficients[1:]:
        total = builder.fmul(total, x, flags=["contract"])
        total = builder.fadd(total, ir.Constant(x.type, coefficient), flags=["contract"])
    return total


def polynomial(coefficients: Callable[[int], Sequence[float]]) -> Any:
    """Make `evaluate(x)`. `coefficients(itemsize)` lists them from the highest power down."""

    @intrinsic
    def evaluate(_: Any, x: Any) -> Any:
        return x(x), lambda c, b, s, a: _horner(b, a[0], coefficients(x.dtype.bitwidth // 8))

    return evaluate


@intrinsic
def split_exp(_: Any, x: Any) -> Any:
    """For `x <= 0`: a power of two and a small number, with `exp(x) = power * (1 + small)`."""
    bits = x.dtype.bitwidth
    fraction, bias, terms = (23, 127, 7) if bits == 32 else (52, 1023, 13)
    # The logarithm of 2 in two parts, the first so short that its multiples are exact.
    high, low = 355 / 512, -2.1219444005469058e-4

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number, integers = (
            partial(ir.Constant, args[0].type),
            ir.VectorType(ir.IntType(bits), x.lanes),
        )
        least = number(-bias * math.log(2))  # Where the power becomes 0.
        value = builder.select(builder.fcmp_ordered("<", args[0], least), least, args[0])
        # Adding this rounds to an integer, and leaves that with its bias in the lowest bits.
        shift = 1.5 * 2**fraction + bias
        shifted = _horner(builder, value, [1 / math.log(2), shift])
        exponent = builder.fsub(shifted, number(shift))
        for part in (high, low):
            value = builder.fsub(value, builder.fmul(exponent, number(part)))
        series = _horner(builder, value, [1 / math.factorial(n) for n in range(terms, 0, -1)])
        power = builder.shl(builder.bitcast(shifted, integers), ir.Constant(integers, fraction))
        pair = builder.bitcast(power, value.type), builder.fmul(series, value)
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(x, 2)(x), emit


def _define_operator(function: Any, instruction: str) -> None:
    """`vector op vector` and `vector op number`. A product and a sum may fuse."""

    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) else None

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (kind, other), (a, b) = signature.args, args
        if not isinstance(other, Vector):
            b = put.splat(builder, context.cast(builder, b, other, kind.dtype), a.type)
        return put.each_register(
            builder, partial(getattr(builder, instruction), flags=["contract"]), a, b
        )


for _name, _instruction in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    _define_operator(getattr(operator, _name), _instruction)


def mover(size: int) -> Any:
    """Make `move(target, source)`, which copies `size` bytes."""
    kind = ir.VectorType(WORD, size // 8) if size > 8 else ir.IntType(8 * size)

    @intrinsic
    def move(_: Any, to: Any, source: Any) -> Any:
        signature = types.void(types.int64, types.int64)
        return signature, lambda c, b, s, a: put.store(b, a[0], put.load(b, a[1], kind))

    return move


def alternate_mover(itemsize: int) -> Any:
    """Make `move(target, source)`, which fills `BLOCK` bytes with every other element."""
    side = BLOCK // itemsize
    row = ir.VectorType(ir.IntType(8 * itemsize), side)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # The second load starts an element early, so as to end with the last one that is wanted.
        low, high = [put.load(builder, args[1], row, offset) for offset in (0, BLOCK - itemsize)]
        picks = [*range(0, side, 2), *range(side + 1, 2 * side, 2)]
        put.store(builder, args[0], put.shuffle(builder, low, high, picks))

    @intrinsic
    def move(_: Any, to: Any, source: Any) -> Any:
        return types.void(types.int64, types.int64), emit

    return move


@intrinsic
def move_reversed(_: Any, to: Any, source: Any, itemsize: Any) -> Any:
    """Copy `BLOCK` bytes, with their elements of 1, 2, 4 or 8 bytes in the opposite order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for size in put.cases(builder, args[2], (1, 2, 4, 8)):
            row = put.load(builder, args[1], ir.VectorType(ir.IntType(8 * size), BLOCK // size))
            put.store(
                builder, args[0], put.shuffle(builder, row, row, [*range(BLOCK // size)][::-1])
            )

    return types.void(*[types.int64] * 3), emit


def transposer(itemsize: int) -> Any:
    """Make `transpose(target, pitch, source, pitch)` for a square with rows of `BLOCK` bytes."""
    side = BLOCK // itemsize
    half = side // 2
    half_row = ir.VectorType(ir.FloatType() if itemsize == 4 else ir.DoubleType(), half)
    # Interleaving within each half of a register is cheap; the loads do what crosses the middle.
    interleave = [
        [
            lane + start + i + other
            for lane in (0, half)
            for i in range(half // 2)
            for other in (0, side)
        ]
        for start in (0, half // 2)
    ]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, to_pitch, source, pitch = args
        for column in (0, half):
            halves = [
                put.load(builder, put.row(builder, source, pitch, i), half_row, column * itemsize)
                for i in range(side)
            ]
            rows = [
                put.shuffle(builder, a, b, list(range(side))) for a, b in zip(halves, halves[half:])
            ]
            for _ in range(half.bit_length() - 1):
                pairs = zip(rows, rows[half // 2 :])
                rows = [put.shuffle(builder, a, b, picks) for a, b in pairs for picks in interleave]
            for i, row in enumerate(rows):
                put.store(builder, put.row(builder, to, to_pitch, column + i), row)

    @intrinsic
    def transpose(_: Any, to: Any, to_pitch: Any, source: Any, pitch: Any) -> Any:
        return types.void(*[types.int64] * 4), emit

    return transpose
