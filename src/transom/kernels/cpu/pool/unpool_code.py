"""Unpooling: clear some channels of one example, then put its values in, in row-major order.

An index that is out of range, such as the -1 of an empty window, is passed over.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import length, linked, reader, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import load, size_of, store
from transom.kernels.cpu.pool.tables import UnpoolAxis, UnpoolTable
from transom.kernels.cpu.tiles.grid_code import find_tile
from transom.kernels.cpu.tiles.nests_code import offsets_of, set_loop, simplify

_transfer = linked("transfer")
_unpool, _axis = reader(UnpoolTable), reader(UnpoolAxis)


@inlined
def _scatter(zero: Any, adds: bool, table: int, arrays: int, first: int, last: int) -> None:
    x, indices, out = word(arrays, 0), word(arrays, 1), word(arrays, 2)
    plan, tile, nest = _unpool(table, 0), stack(), stack()
    rank = length(plan.axes) - 2
    batch, line, lane = _axis(plan.axes, 0), _axis(plan.axes, rank), _axis(plan.axes, rank + 1)
    for task in range(first, last):
        find_tile(plan.grid, task, tile)
        example, channel, channels = word(tile, 2), word(tile, 4), word(tile, 5)
        values = x + example * batch.x_stride + channel * lane.x_stride
        keys = indices + example * batch.index_stride + channel * lane.index_stride
        image = out + example * batch.out_stride + channel * lane.out_stride
        set_loop(nest, 0, plan.size, line.out_stride, 0)
        set_loop(nest, 1, channels, lane.out_stride, 0)
        _transfer((nest, 2, image, 0, size_of(zero)))
        for i in range(rank - 1):
            axis = _axis(plan.axes, i + 1)
            set_loop(nest, i, axis.size, axis.index_stride, axis.x_stride)
        depth, row = simplify(nest, rank - 1), 0
        while True:
            key, value, exists = offsets_of(nest, depth, row)
            if not exists:
                break
            for _ in range(line.size):
                for c in range(channels):
                    index = word(keys + key + c * lane.index_stride, 0)
                    if 0 <= index < plan.size:
                        there = image + index * line.out_stride + c * lane.out_stride
                        new = load(zero, values + value + c * lane.x_stride)
                        store(there, new + load(zero, there) if adds else new)
                key, value = key + line.index_stride, value + line.x_stride
            row += 1


@compiled
def max_unpool(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    _scatter(zero, False, table, arrays, first, last)


@compiled
def scatter_add(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    _scatter(zero, True, table, arrays, first, last)
