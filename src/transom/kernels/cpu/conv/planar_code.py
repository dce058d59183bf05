"""A convolution as the product of the weights with a tile's patches, positions in the lanes."""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import length, linked, reader, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.compiler.vectors import VECTOR, broadcast, size_of, splat, store
from transom.kernels.cpu.conv.gemm_code import ACCUMULATE
from transom.kernels.cpu.conv.tables import COLD_LEFT, FILTER, PlanarTable
from transom.kernels.cpu.tiles.tables import Loop

_multiply = linked("gemm")
_planar, _loop = reader(PlanarTable), reader(Loop)


@compiled
def planar(
    zero: Any, table: int, tile: int, x: int, weights: int, bias: int, out: int, workspace: int,
    _failed: int,
) -> None:  # fmt: skip
    plan, size, columns = _planar(table, 0), size_of(zero), 1
    for i in range(length(plan.lanes)):
        columns += (word(tile, 2 * _loop(plan.lanes, i).axis + 1) - 1) * _loop(plan.lanes, i).step
    filters = word(tile, 2 * FILTER + 1)
    for i in range(filters if plan.has_bias else 0):
        start = broadcast(splat(zero), bias + i * size)
        for at in range(0, columns * size, VECTOR):
            store(out + word(plan.targets, i) + at, start)
    _multiply((
        zero, plan.gemm, weights, plan.starts, filters, plan.offsets, length(plan.offsets), x,
        columns, ACCUMULATE if plan.has_bias else 0, out, plan.targets, COLD_LEFT, 0,
    ))  # fmt: skip
