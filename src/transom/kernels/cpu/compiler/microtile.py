"""Operations on a microtile: a strip whose rows each have an address of their own."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from transom.kernels.cpu.compiler import instructions as put
from transom.kernels.cpu.compiler.intrinsics import WORD


def address_lister(count: int, step: int) -> Any:
    """Make `list(base, offsets)`: `base` plus every `step`-th of a list's offsets, so many."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offsets = [put.load(builder, args[1], WORD, 8 * step * i) for i in range(count)]
        return cgutils.pack_array(builder, [builder.add(args[0], each) for each in offsets])

    @intrinsic
    def list_addresses(_: Any, base: Any, offsets: Any) -> Any:
        return types.UniTuple(types.int64, count)(types.int64, types.int64), emit

    return list_addresses


@intrinsic
def move_addresses(_: Any, addresses: Any, distance: Any) -> Any:
    """LLVM would leave the sums to the loads, and x86 takes longer over such addresses."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        moved = [
            put.opaque(builder, builder.add(each, args[1]))
            for each in cgutils.unpack_tuple(builder, args[0])
        ]
        return cgutils.pack_array(builder, moved)

    return addresses(addresses, types.int64), emit


@intrinsic
def prefetch_rows(_: Any, addresses: Any, like: Any) -> Any:
    """Prefetch a scalar or a vector of the type of `like` from each address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for address in cgutils.unpack_tuple(builder, args[0]):
            put.prefetch_vector(builder, address, args[1].type)

    return types.void(addresses, like), emit


@intrinsic
def add_outer(_: Any, strip: Any, addresses: Any, offset: Any, vector: Any) -> Any:
    """Add to each row `vector` times the scalar that lies `offset` past the row's address.

    Where a group of rows has one address, their scalars follow one another.
    """
    group, size = len(strip) // len(addresses), vector.dtype.bitwidth // 8

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, starts = [list(cgutils.unpack_tuple(builder, each)) for each in args[:2]]
        for i, row in enumerate(rows):
            place = builder.add(builder.add(starts[i // group], args[2]), WORD(i % group * size))
            scalar = put.broadcast(builder, place, row.type)
            rows[i] = put.multiply_add(builder, row, scalar, args[3])
        return cgutils.pack_array(builder, rows)

    return strip(strip, addresses, types.int64, vector), emit


@intrinsic
def add_rows(_: Any, strip: Any, addresses: Any) -> Any:
    """Add to each row what lies at its address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = zip(*[cgutils.unpack_tuple(builder, each) for each in args])
        pairs = [(row, put.load(builder, address, row.type)) for row, address in rows]
        return cgutils.pack_array(
            builder, [put.each_register(builder, builder.fadd, *p) for p in pairs]
        )

    return strip(strip, addresses), emit


@intrinsic
def store_rows(_: Any, addresses: Any, strip: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for address, row in zip(*[cgutils.unpack_tuple(builder, each) for each in args]):
            put.store(builder, address, row)

    return types.void(addresses, strip), emit
