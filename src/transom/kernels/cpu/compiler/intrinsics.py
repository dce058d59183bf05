"""Addresses, tables and calls: what the kernels use in place of Numba's arrays and runtime."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from transom.kernels.cpu.compiler.units import Unit

WORD = ir.IntType(64)
#: An upper bound on the axes of a grid or region, and on half the loops of a transfer.
_MOST_AXES = 48


def pointer(builder: Any, address: Any, kind: Any, offset: int = 0) -> Any:
    return builder.inttoptr(builder.add(address, WORD(offset)), kind.as_pointer())


def _word_pointer(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(pointer(builder, address, WORD), [index])


@intrinsic
def word(_: Any, address: Any, index: Any) -> Any:
    """Integer `index` of the list at `address`."""
    return types.int64(types.int64, types.int64), lambda c, b, s, a: b.load(_word_pointer(b, *a))


@intrinsic
def set_word(_: Any, address: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _word_pointer(builder, *args[:2]))

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def atomic_load(_: Any, address: Any) -> Any:
    """The integer at `address`, which another thread may change."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(pointer(builder, args[0], WORD), "acquire", 8)

    return types.int64(types.int64), emit


@intrinsic
def compare_exchange(_: Any, address: Any, old: Any, new: Any) -> Any:
    """Atomically replace the integer at `address` if it is `old`. Returns whether it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        outcome = builder.cmpxchg(pointer(builder, args[0], WORD), args[1], args[2], "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(types.int64, types.int64, types.int64), emit


@intrinsic
def length(_: Any, address: Any) -> Any:
    """The number of entries of a table's list."""
    return types.int64(types.int64), lambda c, b, s, a: b.load(pointer(b, a[0], WORD, -8))


def allocator(size: int) -> Any:
    """Make `allocate()`, which gives the address of room for so many words on the stack."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        room = cgutils.alloca_once(builder, WORD, size=size)
        room.align = 64
        return builder.ptrtoint(room, WORD)

    @intrinsic
    def allocate(_: Any) -> Any:
        return types.int64(), emit

    return allocate


#: Enough for a few words an axis, or for 36 vectors.
stack = allocator(6 * _MOST_AXES)


@intrinsic
def clear(_: Any, address: Any, size: Any) -> Any:
    """Write `size` zero bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.memset(builder, pointer(builder, args[0], ir.IntType(8)), args[1], 0)

    return types.void(types.int64, types.int64), emit


def reader(row: Any) -> Any:
    """Make `read(address, index)`, which loads a table's row from a list of them."""
    count = len(row._fields)
    kind = types.NamedUniTuple(types.int64, count, row)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = _word_pointer(builder, args[0], builder.mul(args[1], WORD(count)))
        fields = [builder.load(builder.gep(start, [WORD(i)])) for i in range(count)]
        return context.make_tuple(builder, kind, fields)

    @intrinsic
    def read(_: Any, address: Any, index: Any) -> Any:
        return kind(types.int64, types.int64), emit

    return read


def _words(context: Any, builder: Any, kinds: Any, arguments: Any) -> list[Any]:
    """The integers among a tuple of arguments."""
    pairs = zip(cgutils.unpack_tuple(builder, arguments), kinds)
    integers = [(value, kind) for value, kind in pairs if not isinstance(kind, types.Float)]
    return [context.cast(builder, value, kind, types.int64) for value, kind in integers]


@intrinsic
def call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` on a tuple of integers, and drop any result."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words = _words(context, builder, arguments, args[1])
        kind = ir.FunctionType(ir.VoidType(), [WORD] * len(words))
        builder.call(pointer(builder, args[0], kind), words)

    return types.void(types.int64, arguments), emit


@intrinsic
def result_at(_: Any, address: Any, argument: Any) -> Any:
    """Call the C function at `address` on one integer or pointer, and return the same."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(pointer(builder, args[0], ir.FunctionType(WORD, [WORD])), args[1:])

    return types.int64(types.int64, types.int64), emit


@intrinsic
def call_for_int(_: Any, address: Any) -> Any:
    """The C `int` that the function at `address`, which takes nothing, returns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = pointer(builder, args[0], ir.FunctionType(ir.IntType(32), []))
        return builder.sext(builder.call(function, []), WORD)

    return types.int64(types.int64), emit


def linked(name: str) -> Any:
    """Make `call(arguments)`, which runs a unit on a tuple. A leading zero chooses its dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds = signature.args[0]
        unit = Unit(name, str(kinds[0]) if isinstance(kinds[0], types.Float) else "")
        words = _words(context, builder, kinds, args[0])
        kind = ir.FunctionType(ir.VoidType(), [WORD] * len(words))
        builder.call(cgutils.get_or_insert_function(builder.module, kind, unit.symbol), words)

    @intrinsic
    def call(_: Any, arguments: Any) -> Any:
        return types.void(arguments), emit

    return call
