"""Operations on a strip: a tuple of vectors that stays in registers, such as a microtile.

They are unrolled here, since Numba would take seconds to type the same in Python.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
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
            put.store(builder, put.row(builder, args[0], args[1], i), vectors[i])

    return types.void(types.int64, types.int64, strip, types.int64), emit


@intrinsic
def prefetch_strip(_: Any, address: Any, pitch: Any, like: Any) -> Any:
    """Prefetch as many rows as the strip `like` has."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i in range(len(like)):
            put.prefetch(builder, put.row(builder, args[0], args[1], i))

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
                    put.shuffle(builder, old, old, [i ^ bit for i in range(lanes)]), variable
                )
        return _gather(builder, vectors)

    return strip(strip, types.int64), emit


def _multiply_add(builder: Any, variable: Any, a: Any, b: Any) -> None:
    builder.store(put.multiply_add(builder, builder.load(variable), a, b), variable)


def slider(most_taps: int, lanewise: bool, gradient: bool = False) -> Any:
    """Make `slide(strip, x, pitch, weights, pitch, taps)`: all `strip[i] += x[i + j] * weights[j]`.

    Each vector of `x` is loaded once for all the taps that read it. For a `gradient` it is
    `weights[j] += x[i + j] * strip[i]`. At a border the arguments go on with `rows, first, stop`:
    only so many rows count, and `x` is zero, and is not read, outside `first` to `stop - 1`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, pitch, weights, weight_pitch, count, *border = cgutils.unpack_tuple(builder, args[1])
        strip, kind = _variables(builder, args[0]), args[0].type.element
        zeros = builder.ptrtoint(
            context.insert_unique_const(builder.module, "zeros", kind(None)), WORD
        )

        def read(at: int) -> Any:
            address = put.row(builder, x, pitch, at)
            if border:
                first, stop = border[1:]
                inside = builder.icmp_unsigned(
                    "<", builder.sub(WORD(at), first), builder.sub(stop, first)
                )
                address = builder.select(inside, address, zeros)
            return put.load(builder, address, kind)

        for taps in _cases(builder, count, range(1, most_taps + 1)):
            places = [put.row(builder, weights, weight_pitch, j) for j in range(taps)]
            fetch = put.load if lanewise else put.broadcast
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
                total = builder.fadd(put.load(builder, place, kind), builder.load(total))
                put.store(builder, place, total)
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
