"""Copies between two strided arrays, one of floats and one of any stored dtype, converting.

These are units of their own, so a call that converts nothing does not compile them.
"""

from typing import Any

from transom.kernels.cpu.compiler.conversions import converter
from transom.kernels.cpu.compiler.intrinsics import reader
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.compiler.vectors import VECTOR, prefetch, size_of
from transom.kernels.cpu.tiles.nests_code import get_loop, offsets_of, simplify, sink
from transom.kernels.cpu.tiles.tables import Conversion

_conversion = reader(Conversion)
#: The hardware does not foresee short runs, so those up to this many bytes are fetched ahead.
_SHORT = 2048
#: How far ahead, in the bytes of those runs.
_AHEAD = 2048


def _copier(inward: bool) -> Any:
    convert_vectors, convert_elements = converter(inward, True), converter(inward, False)

    @compiled
    def copy(zero: Any, table: int, nest: int, depth: int, to: int, source: int) -> None:
        """Copy through the `Conversion` at `table`. The nest is overwritten."""
        _, stored, itemsize = _conversion(table, 0)
        depth, lanes = simplify(nest, depth), VECTOR // size_of(zero)
        to_size, size = (size_of(zero), itemsize) if inward else (itemsize, size_of(zero))
        dense = False
        for i in range(depth):
            count, to_stride, stride = get_loop(nest, i)
            if count >= lanes and to_stride == to_size and stride == size:
                sink(nest, i, depth)
                dense = True
                break
        if not dense and get_loop(nest, depth - 1)[0] < min(8, get_loop(nest, depth - 2)[0]):
            sink(nest, depth - 2, depth)
        outer, inner = get_loop(nest, depth - 2), get_loop(nest, depth - 1)
        last, run = inner[0] - lanes, inner[0] * itemsize
        lead = (2 + _AHEAD // (run + 64)) * (outer[2] if inward else outer[1])
        step = 0
        while True:
            to_offset, offset, exists = offsets_of(nest, depth - 2, step)
            if not exists:
                return
            step += 1
            there, here = to + to_offset, source + offset
            for _ in range(outer[0]):
                if dense:
                    ahead = lead + (here if inward else there)
                    for at in range(ahead & -64, ahead + min(run, _SHORT), 64):
                        prefetch(at)
                    loop = (last + lanes - 1) // lanes, lanes * to_size, lanes * size
                    convert_vectors(zero, stored, there, here, loop)
                    # The last vector overlaps the one before.
                    convert_vectors(
                        zero, stored, there + last * to_size, here + last * size, (1, 0, 0)
                    )
                else:
                    convert_elements(zero, stored, there, here, inner)
                there, here = there + outer[1], here + outer[2]

    return copy


to_floats, from_floats = _copier(inward=True), _copier(inward=False)
#: For the kernels that compare 16-bit integers in their own lanes.
swap_bytes = _copier(inward=True)
