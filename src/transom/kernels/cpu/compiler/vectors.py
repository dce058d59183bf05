"""Every vector instruction of the kernels: a Numba type that is an LLVM vector, and its operations.

A value may span several registers, as a row of a microtile does. It is then an array of LLVM
vectors, because LLVM takes a single vector of three registers apart lane by lane.
Most operations take scalars too, so that the same code handles what is too short for a vector.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from transom.kernels.cpu.compiler.intrinsics import WORD, pointer
from transom.kernels.cpu.target import target

#: The size of a register, and of a row of a transposed block, in bytes.
VECTOR = target().vector
BLOCK = 32
_INDEX = ir.IntType(32)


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


def _each(builder: Any, emit: Any, *values: Any) -> Any:
    """`emit(*values)`, one register at a time."""
    if not isinstance(values[0].type, ir.ArrayType):
        return emit(*values)
    parts = zip(*[cgutils.unpack_tuple(builder, value) for value in values])
    return cgutils.pack_array(builder, [emit(*registers) for registers in parts])


def _shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, len(picks)), picks))


def _splat(builder: Any, value: Any, kind: Any) -> Any:
    """A scalar in every lane of the LLVM type `kind`."""
    if isinstance(kind, ir.ArrayType):
        return cgutils.pack_array(builder, [_splat(builder, value, kind.element)] * kind.count)
    if not isinstance(kind, ir.VectorType):
        return value
    one = builder.insert_element(kind(None), value, _INDEX(0))
    return _shuffle(builder, one, one, [0] * kind.count)


def _load(builder: Any, address: Any, kind: Any, offset: int = 0) -> Any:
    return builder.load(pointer(builder, address, kind, offset), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, pointer(builder, address, value.type), align=1)


def _row(builder: Any, address: Any, pitch: Any, index: int) -> Any:
    return builder.add(address, builder.mul(pitch, WORD(index)))


def _broadcast(builder: Any, address: Any, kind: Any) -> Any:
    register = kind.element if isinstance(kind, ir.ArrayType) else kind
    return _splat(builder, _load(builder, address, register.element), kind)


def splatter(registers: int) -> Any:
    """Make `splat(value)`, which fills a vector of so many registers with a scalar."""

    @intrinsic
    def splat(_: Any, value: Any) -> Any:
        kind = Vector(value, VECTOR * 8 // value.bitwidth, registers)
        return kind(value), lambda c, b, s, a: _splat(b, a[0], c.get_value_type(kind))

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
    return like(like, types.int64), lambda c, b, s, a: _load(b, a[1], a[0].type)


@intrinsic
def broadcast(_: Any, like: Any, address: Any) -> Any:
    """The scalar at `address` in every lane of a vector of the type of `like`."""
    return like(like, types.int64), lambda c, b, s, a: _broadcast(b, a[1], a[0].type)


@intrinsic
def store(_: Any, address: Any, value: Any) -> Any:
    return types.void(types.int64, value), lambda c, b, s, a: _store(b, *a)


def _prefetch(builder: Any, address: Any) -> None:
    line = pointer(builder, address, ir.IntType(8))
    kind = ir.FunctionType(ir.VoidType(), [line.type, _INDEX, _INDEX, _INDEX])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [line, _INDEX(0), _INDEX(2), _INDEX(1)])


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start bringing a line into the level 2 cache. Any address will do: it never faults."""
    return types.void(types.int64), lambda c, b, s, a: _prefetch(b, a[0])


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of each pair, or NaN if either is."""

    def larger_of(builder: Any, old: Any, new: Any) -> Any:
        bits = ir.IntType(getattr(a, "dtype", a).bitwidth)
        bits = ir.VectorType(bits, a.lanes) if isinstance(a, Vector) else bits
        # The selection keeps an old NaN, and a mask of ones is a new one. That is three fast
        # instructions on x86, where a second selection would be a slow blend.
        larger = builder.select(builder.fcmp_ordered(">", new, old), new, old)
        mask = builder.sext(builder.fcmp_unordered("uno", new, new), bits)
        return builder.bitcast(builder.or_(builder.bitcast(larger, bits), mask), old.type)

    return a(a, a), lambda c, b, s, args: _each(b, partial(larger_of, b), *args)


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
    return kind(like, types.int64), lambda c, b, s, a: _splat(b, a[1], c.get_value_type(kind))


@intrinsic
def mark_larger(_: Any, marks: Any, old: Any, new: Any, mark: Any) -> Any:
    """`marks`, with `mark` wherever `new` is larger than `old` or is NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kept, best, found, value = args
        larger = builder.fcmp_ordered(">", found, best)
        hit = builder.or_(larger, builder.fcmp_unordered("uno", found, found))
        return builder.select(hit, _splat(builder, value, kept.type), kept)

    return marks(marks, old, old, types.int64), emit


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a < b else otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return a(a, a, a, a), emit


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
            b = _splat(builder, context.cast(builder, b, other, kind.dtype), a.type)
        return _each(builder, partial(getattr(builder, instruction), flags=["contract"]), a, b)


for _name, _instruction in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    _define_operator(getattr(operator, _name), _instruction)


def mover(size: int) -> Any:
    """Make `move(target, source)`, which copies `size` bytes."""
    kind = ir.VectorType(WORD, size // 8) if size > 8 else ir.IntType(8 * size)

    @intrinsic
    def move(_: Any, to: Any, source: Any) -> Any:
        signature = types.void(types.int64, types.int64)
        return signature, lambda c, b, s, a: _store(b, a[0], _load(b, a[1], kind))

    return move


def alternate_mover(itemsize: int) -> Any:
    """Make `move(target, source)`, which fills `BLOCK` bytes with every other element."""
    side = BLOCK // itemsize
    row = ir.VectorType(ir.IntType(8 * itemsize), side)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # The second load starts an element early, so as to end with the last one that is wanted.
        low, high = [_load(builder, args[1], row, offset) for offset in (0, BLOCK - itemsize)]
        picks = [*range(0, side, 2), *range(side + 1, 2 * side, 2)]
        _store(builder, args[0], _shuffle(builder, low, high, picks))

    @intrinsic
    def move(_: Any, to: Any, source: Any) -> Any:
        return types.void(types.int64, types.int64), emit

    return move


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
                _load(builder, _row(builder, source, pitch, i), half_row, column * itemsize)
                for i in range(side)
            ]
            rows = [
                _shuffle(builder, a, b, list(range(side))) for a, b in zip(halves, halves[half:])
            ]
            for _ in range(half.bit_length() - 1):
                pairs = zip(rows, rows[half // 2 :])
                rows = [_shuffle(builder, a, b, picks) for a, b in pairs for picks in interleave]
            for i, row in enumerate(rows):
                _store(builder, _row(builder, to, to_pitch, column + i), row)

    @intrinsic
    def transpose(_: Any, to: Any, to_pitch: Any, source: Any, pitch: Any) -> Any:
        return types.void(*[types.int64] * 4), emit

    return transpose


def filler(rows: int) -> Any:
    """Make `fill(vector)`, which gives a strip of so many copies of it."""

    @intrinsic
    def fill(_: Any, vector: Any) -> Any:
        kind = types.UniTuple(vector, rows)
        return kind(vector), lambda c, b, s, a: c.make_tuple(b, kind, [a[0]] * rows)

    return fill


def _variables(builder: Any, strip: Any) -> list[Any]:
    """A place on the stack for each vector of a strip, which LLVM turns back into a register."""
    return [cgutils.alloca_once_value(builder, row) for row in cgutils.unpack_tuple(builder, strip)]


def _gather(builder: Any, variables: Sequence[Any]) -> Any:
    return cgutils.pack_array(builder, [builder.load(variable) for variable in variables])


def _first_rows(builder: Any, rows: Any, most: int) -> Iterator[int]:
    """Unroll a loop over the first `rows`, at least one, of `most`; over all if that is `None`."""
    with ExitStack() as nested:
        for i in range(most):
            if i and rows is not None:
                nested.enter_context(builder.if_then(builder.icmp_signed(">", rows, WORD(i)), True))
            yield i


def _cases(builder: Any, value: Any, options: Sequence[int]) -> Iterator[int]:
    """Emit a switch, which does nothing for a value that is not among `options`."""
    end = builder.append_basic_block()
    switch = builder.switch(value, end)
    for option in options:
        builder.position_at_end(builder.append_basic_block())
        switch.add_case(WORD(option), builder.block)
        yield option
        builder.branch(end)
    builder.position_at_end(end)


@intrinsic
def store_strip(_: Any, address: Any, pitch: Any, strip: Any, rows: Any) -> Any:
    """Store the first `rows` vectors of a strip."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, args[2])
        for i in _first_rows(builder, args[3], len(vectors)):
            _store(builder, _row(builder, args[0], args[1], i), vectors[i])

    return types.void(types.int64, types.int64, strip, types.int64), emit


@intrinsic
def prefetch_strip(_: Any, address: Any, pitch: Any, like: Any) -> Any:
    """Prefetch as many rows as the strip `like` has."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i in range(len(like)):
            _prefetch(builder, _row(builder, args[0], args[1], i))

    return types.void(types.int64, types.int64, like), emit


def strip_loader(lanewise: bool) -> Any:
    """Make `load(address, pitch, strip, rows)`, which replaces the first `rows` vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors, fetch = _variables(builder, args[2]), _load if lanewise else _broadcast
        for i in _first_rows(builder, args[3], len(vectors)):
            address = _row(builder, args[0], args[1], i)
            builder.store(fetch(builder, address, args[2].type.element), vectors[i])
        return _gather(builder, vectors)

    @intrinsic
    def load_strip(_: Any, address: Any, pitch: Any, strip: Any, rows: Any) -> Any:
        return strip(types.int64, types.int64, strip, types.int64), emit

    return load_strip


@intrinsic
def swap_lanes(_: Any, strip: Any, bit: Any) -> Any:
    """In each vector, exchange the lanes whose numbers differ in just `bit`, which may be 0."""
    lanes = strip.dtype.lanes

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = _variables(builder, args[0])
        for bit in _cases(builder, args[1], [1 << i for i in range(lanes.bit_length() - 1)]):
            for variable in vectors:
                old = builder.load(variable)
                builder.store(
                    _shuffle(builder, old, old, [i ^ bit for i in range(lanes)]), variable
                )
        return _gather(builder, vectors)

    return strip(strip, types.int64), emit


def _multiply_add(builder: Any, variable: Any, a: Any, b: Any) -> None:
    term = builder.fmul(a, b, flags=["contract"])
    builder.store(builder.fadd(builder.load(variable), term, flags=["contract"]), variable)


def slider(most_taps: int, lanewise: bool, gradient: bool = False) -> Any:
    """Make `slide(strip, x, pitch, weights, pitch, taps)`: all `strip[i] += x[i + j] * weights[j]`.

    Each vector of `x` is loaded once for all the taps that read it. For a `gradient` it is
    `weights[j] += x[i + j] * strip[i]`. At a border the arguments go on with `rows, first, stop`:
    only so many rows count, and `x` is zero, and is not read, outside `first` to `stop - 1`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, pitch, weights, weight_pitch, count, *border = cgutils.unpack_tuple(builder, args[1])
        strip, kind = _variables(builder, args[0]), args[0].type.element
        zeros = builder.ptrtoint(cgutils.alloca_once_value(builder, kind(None)), WORD)

        def read(at: int) -> Any:
            address = _row(builder, x, pitch, at)
            if border:
                first, stop = border[1:]
                inside = builder.icmp_unsigned(
                    "<", builder.sub(WORD(at), first), builder.sub(stop, first)
                )
                address = builder.select(inside, address, zeros)
            return _load(builder, address, kind)

        for taps in _cases(builder, count, range(1, most_taps + 1)):
            places = [_row(builder, weights, weight_pitch, j) for j in range(taps)]
            fetch = _load if lanewise else _broadcast
            held = [kind(None) if gradient else fetch(builder, place, kind) for place in places]
            sums = [cgutils.alloca_once_value(builder, zero) for zero in held if gradient]
            values = [read(at) for at in range(taps - 1)]
            for i in _first_rows(builder, border[0] if border else None, len(strip)):
                values.append(read(i + taps - 1))
                for j, value in enumerate(values[i:]):
                    if gradient:
                        _multiply_add(builder, sums[j], value, builder.load(strip[i]))
                    else:
                        _multiply_add(builder, strip[i], value, held[j])
            for place, total in zip(places, sums):
                total = builder.fadd(_load(builder, place, kind), builder.load(total))
                _store(builder, place, total)
        return _gather(builder, strip)

    @intrinsic
    def slide(_: Any, strip: Any, arguments: Any) -> Any:
        return strip(strip, types.UniTuple(types.int64, len(arguments))), emit

    return slide
