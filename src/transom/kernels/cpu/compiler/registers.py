"""Operations on a strip: a tuple of vectors that stays in registers, such as a microtile.

They are unrolled here, since Numba would take seconds to type the same in Python.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import reduce
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from transom.kernels.cpu.compiler import instructions as put
from transom.kernels.cpu.compiler.intrinsics import WORD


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


@intrinsic
def store_strip(_: Any, address: Any, pitch: Any, strip: Any, rows: Any) -> Any:
    """Store the first `rows` vectors of a strip."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, args[2])
        for i in _first_rows(builder, args[3], len(vectors)):
            put.store(builder, put.row(builder, args[0], args[1], i), vectors[i])

    return types.void(types.int64, types.int64, strip, types.int64), emit


@intrinsic
def sum_lanes(_: Any, strip: Any) -> Any:
    """The sum of each vector of a strip, added in halves."""

    def total(builder: Any, vector: Any) -> Any:
        if strip.dtype.registers > 1:
            vector = reduce(builder.fadd, cgutils.unpack_tuple(builder, vector))
        while half := vector.type.count // 2:
            halves = [
                put.shuffle(builder, vector, vector, [*range(i, i + half)]) for i in (0, half)
            ]
            vector = builder.fadd(*halves)
        return builder.extract_element(vector, WORD(0))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, args[0])
        return cgutils.pack_array(builder, [total(builder, row) for row in rows])

    return types.UniTuple(strip.dtype.dtype, len(strip))(strip), emit


@intrinsic
def prefetch_strip(_: Any, address: Any, pitch: Any, like: Any) -> Any:
    """Prefetch as many rows as the strip `like` has."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i in range(len(like)):
            put.prefetch_vector(
                builder, put.row(builder, args[0], args[1], i), args[2].type.element
            )

    return types.void(types.int64, types.int64, like), emit


def strip_loader(lanewise: bool) -> Any:
    """Make `load(address, pitch, strip, rows)`, which replaces the first `rows` vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors, fetch = _variables(builder, args[2]), put.load if lanewise else put.broadcast
        for i in _first_rows(builder, args[3], len(vectors)):
            address = put.row(builder, args[0], args[1], i)
            builder.store(fetch(builder, address, args[2].type.element), vectors[i])
        return _gather(builder, vectors)

    @intrinsic
    def load_strip(_: Any, address: Any, pitch: Any, strip: Any, rows: Any) -> Any:
        return strip(types.int64, types.int64, strip, types.int64), emit

    return load_strip


def _swap_lanes(builder: Any, strip: Sequence[Any], bit: Any) -> None:
    """In each vector, exchange the lanes whose numbers differ in just `bit`."""
    lanes = strip[0].type.pointee.count
    for each in put.cases(builder, bit, [1 << i for i in range(lanes.bit_length() - 1)]):
        for variable in strip:
            old, picks = builder.load(variable), [i ^ each for i in range(lanes)]
            builder.store(put.shuffle(builder, old, old, picks), variable)


def _each_diagonal(builder: Any, strip: Sequence[Any], count: Any) -> Iterator[Any]:
    """Emit a loop, after each turn of which the strip's lanes change places as a Gray code does."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        done, half = builder.add(loop.index, WORD(1)), builder.lshr(count, WORD(1))
        marked = builder.or_(done, half)  # The last turn brings every lane home.
        _swap_lanes(builder, strip, builder.and_(marked, builder.neg(marked)))


def _multiply_add(builder: Any, variable: Any, a: Any, b: Any) -> None:
    builder.store(put.multiply_add(builder, builder.load(variable), a, b), variable)


def slider(most_taps: int, lanewise: bool, gradient: bool, grouped: bool) -> Any:
    """Make `slide(strip, arguments)`, which does all `strip[i] += x[i + j] * weights[j]`.

    The arguments are `x, pitch, weights, pitch, taps, diagonals, pitch`. Each vector of `x` is
    loaded once for all the taps that read it, and if `grouped` for all diagonals of the weights.
    For a `gradient` it is `weights[j] += x[i + j] * strip[i]`. At a border the arguments go on with
    `rows, first, stop`: only so many rows count, and `x` is zero, and is not read, outside `first`
    to `stop - 1`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, pitch, weights, weight_pitch, count, diagonals, diagonal_pitch, *border = (
            cgutils.unpack_tuple(builder, args[1])
        )
        strip, kind = _variables(builder, args[0]), args[0].type.element
        name = f"zeros{signature.args[0].dtype.registers}"
        zeros = builder.ptrtoint(
            context.insert_unique_const(builder.module, name, kind(None)), WORD
        )
        rows, fetch = border[0] if border else None, put.load if lanewise else put.broadcast

        def read(at: int) -> Any:
            address = put.row(builder, x, pitch, at)
            if border:
                inside = builder.icmp_unsigned(
                    "<", builder.sub(WORD(at), border[1]), builder.sub(border[2], border[1])
                )
                address = builder.select(inside, address, zeros)
            return put.load(builder, address, kind)

        def add(start: Any, taps: int, values: list[Any]) -> None:
            places = [put.row(builder, start, weight_pitch, j) for j in range(taps)]
            held = [kind(None) if gradient else fetch(builder, place, kind) for place in places]
            sums = [cgutils.alloca_once_value(builder, zero) for zero in held if gradient]
            for i in _first_rows(builder, rows, len(strip)):
                values += [read(at) for at in range(len(values), i + taps)]
                for j, value in enumerate(values[i : i + taps]):
                    if gradient:
                        _multiply_add(builder, sums[j], value, builder.load(strip[i]))
                    else:
                        _multiply_add(builder, strip[i], value, held[j])
            for place, total in zip(places, sums):
                old, new = put.load(builder, place, kind), builder.load(total)
                put.store(builder, place, put.each_register(builder, builder.fadd, old, new))

        for taps in put.cases(builder, count, range(1, most_taps + 1)):
            if grouped:
                values = [read(at) for at in range(len(strip) + taps - 1)]
                for diagonal in _each_diagonal(builder, strip, diagonals):
                    add(builder.add(weights, builder.mul(diagonal, diagonal_pitch)), taps, values)
            else:
                add(weights, taps, [])
        return _gather(builder, strip)

    @intrinsic
    def slide(_: Any, strip: Any, arguments: Any) -> Any:
        return strip(strip, types.UniTuple(types.int64, len(arguments))), emit

    return slide


@intrinsic
def clip_strip(_: Any, strip: Any, bounds: Any) -> Any:
    """Keep every element between the two scalars at `bounds`. A NaN fails both tests, and stays."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def clip(x: Any, low: Any, high: Any) -> Any:
            x = builder.select(builder.fcmp_ordered("<", high, x), high, x)
            return builder.select(builder.fcmp_ordered(">", low, x), low, x)

        size, kind = WORD(strip.dtype.dtype.bitwidth // 8), args[0].type.element
        limits = [put.broadcast(builder, put.row(builder, args[1], size, i), kind) for i in (0, 1)]
        rows = cgutils.unpack_tuple(builder, args[0])
        return cgutils.pack_array(
            builder, [put.each_register(builder, clip, row, *limits) for row in rows]
        )

    return strip(strip, types.int64), emit
