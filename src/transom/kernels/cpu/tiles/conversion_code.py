"""Copies between two strided arrays, one of floats and one of any stored dtype, converting.

These are units of their own, so a call that converts nothing does not compile them.
"""

from typing import Any

from transom.kernels.cpu.compiler.conversions import converter
from transom.kernels.cpu.compiler.intrinsics import allocator, reader, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import VECTOR, prefetch, size_of
from transom.kernels.cpu.tiles.nests_code import (
    copy_nest,
    get_loop,
    offsets_of,
    set_loop,
    simplify,
    sink,
)
from transom.kernels.cpu.tiles.tables import Conversion, NestLoop

_conversion = reader(Conversion)
#: The hardware does not foresee short runs, so those up to this many bytes are fetched ahead.
_SHORT = 2048
#: How far ahead, in the bytes of those runs.
_AHEAD = 2048
#: The shape of a block that is converted and then transposed, or the other way round.
_ROWS, _ROW_BYTES = 16, 512
_block = allocator(_ROWS * _ROW_BYTES // 8)


@compiled
def _find_dense(nest: int, depth: int, side: int, itemsize: int, least: int) -> int:
    """A loop over at least so many neighbours in the target (`side` 1) or source (2), or -1."""
    for i in range(depth):
        if word(nest, 3 * i) >= least and abs(word(nest, 3 * i + side)) == itemsize:
            return i
    return -1


def _copier(inward: bool) -> Any:
    convert_vectors, convert_elements = converter(inward, True), converter(inward, False)
    stored_side, float_side = (2, 1) if inward else (1, 2)

    @compiled
    def convert_runs(
        zero: Any, table: int, to: int, source: int, runs: NestLoop, count: int
    ) -> None:
        """Convert runs of `count` neighbours, which fill at least a vector."""
        _, stored, itemsize = _conversion(table, 0)
        to_size, size = (size_of(zero), itemsize) if inward else (itemsize, size_of(zero))
        lanes, run = VECTOR // size_of(zero), count * itemsize
        last, lead = count - lanes, (2 + _AHEAD // (run + 64)) * runs[stored_side]
        for _ in range(runs[0]):
            ahead = lead + (source if inward else to)
            for at in range(ahead & -64, ahead + min(run, _SHORT), 64):
                prefetch(at)
            loop = (last + lanes - 1) // lanes, lanes * to_size, lanes * size
            convert_vectors(zero, stored, to, source, loop)
            # The last vector overlaps the one before.
            convert_vectors(zero, stored, to + last * to_size, source + last * size, (1, 0, 0))
            to, source = to + runs[1], source + runs[2]

    @inlined
    def convert_blocks(
        zero: Any, table: int, to: int, source: int, outer: NestLoop, inner: NestLoop
    ) -> None:
        """The same for floats that are not neighbours, by way of a block in which they are."""
        block, nest, size = _block(), stack(), size_of(zero)
        rows, columns = min(outer[0], _ROWS), min(inner[0], _ROW_BYTES // size)
        for row in range(0, outer[0], rows):
            for column in range(0, inner[0], columns):
                i, j = min(row, outer[0] - rows), min(column, inner[0] - columns)
                there, here = to + i * outer[1] + j * inner[1], source + i * outer[2] + j * inner[2]
                if inward:
                    convert_runs(zero, table, block, here, (rows, _ROW_BYTES, outer[2]), columns)
                    set_loop(nest, 0, rows, outer[1], _ROW_BYTES)
                    set_loop(nest, 1, columns, inner[1], size)
                    copy_nest(0, nest, 2, there, block, size)
                else:
                    set_loop(nest, 0, rows, _ROW_BYTES, outer[2])
                    set_loop(nest, 1, columns, size, inner[2])
                    copy_nest(0, nest, 2, block, here, size)
                    convert_runs(zero, table, there, block, (rows, outer[1], _ROW_BYTES), columns)

    @compiled
    def copy(zero: Any, table: int, nest: int, depth: int, to: int, source: int) -> None:
        """Copy through the `Conversion` at `table`. The nest is overwritten."""
        _, stored, itemsize = _conversion(table, 0)
        depth, size = simplify(nest, depth), size_of(zero)
        along = _find_dense(nest, depth, stored_side, itemsize, VECTOR // size)
        if along >= 0:
            loop = get_loop(nest, along)
            if loop[stored_side] < 0:
                to, source = to + (loop[0] - 1) * loop[1], source + (loop[0] - 1) * loop[2]
                set_loop(nest, along, loop[0], -loop[1], -loop[2])
            sink(nest, along, depth)
            across = _find_dense(nest, depth - 1, float_side, size, 2)
            if across >= 0:
                sink(nest, across, depth - 1)
        elif get_loop(nest, depth - 1)[0] < min(8, get_loop(nest, depth - 2)[0]):
            sink(nest, depth - 2, depth)
        outer, inner, step = get_loop(nest, depth - 2), get_loop(nest, depth - 1), 0
        while True:
            to_offset, offset, exists = offsets_of(nest, depth - 2, step)
            if not exists:
                return
            there, here, step = to + to_offset, source + offset, step + 1
            if along < 0:
                for i in range(outer[0]):
                    convert_elements(zero, stored, there + i * outer[1], here + i * outer[2], inner)
            elif inner[float_side] == size:
                convert_runs(zero, table, there, here, outer, inner[0])
            else:
                convert_blocks(zero, table, there, here, outer, inner)

    return copy


to_floats, from_floats = _copier(inward=True), _copier(inward=False)
#: For the kernels that compare 16-bit integers in their own lanes.
swap_bytes = _copier(inward=True)
