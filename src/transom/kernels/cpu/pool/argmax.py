"""The schedule for maxima with their indices. Its grid is the result's axes."""

from collections.abc import Sequence
from math import prod
from typing import Any

from transom.geometry.arrangement import packed_strides
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.pool.dimensions import axis_rows, dimensions_of
from transom.kernels.cpu.pool.tables import ArgmaxArray, ArgmaxTable
from transom.kernels.cpu.reduce.dtypes import exact_float
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.support import STORED
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import (
    TASK_CYCLES,
    Workspace,
    as_grid,
    count_tasks,
    cut,
    round_up,
    traffic,
)
from transom.kernels.cpu.tiles.regions import conversion
from transom.kernels.operand import Operand
from transom.spec.call import Call


def argmax(call: Call, image: Operand, out: Sequence[int]) -> Job:
    x, dtype = image.strides, exact_float(image.dtype, image.dtype)
    itemsize = STORED[dtype]
    dimensions, workspace = dimensions_of(call, x, out), Workspace()
    lanes = target().vector // itemsize
    sizes, counts = [d.size for d in dimensions], [d.windows for d in dimensions]
    totals, natural = [1, *counts], range(len(dimensions))
    order, taps = call.memory_order or natural, [d.taps for d in dimensions]
    # The lanes are channels, so a tile of any other layout is transposed, if it has enough of them.
    unit = lanes if call.channels >= 4 else 1
    packed = dtype != image.dtype or (unit > 1 and not x[-1] == out[-1] == itemsize)

    def shapes(blocks: Sequence[int]) -> list[list[int]]:
        """A tile of the input, and one of the results."""
        lengths = [d.length(n) for d, n in zip(dimensions, blocks[1:])]
        return [[*tile[:-1], round_up(tile[-1], unit)] for tile in (lengths, blocks[1:])]

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        read, written = shapes(blocks)
        cycles = traffic(read, sizes, itemsize, order)
        cycles += 3 * traffic(written, counts, itemsize, order)
        cycles += prod(written) / unit * (2 * prod(taps) + 10) + TASK_CYCLES + 8 * sum(blocks)
        size = prod(read) * itemsize + prod(written) * (itemsize + 8)
        return size, count_tasks(totals, blocks) * cycles

    units = {i + 1: 1 for i in natural} | {len(dimensions): lanes}
    blocks, cycles = cut(totals, totals, units, measure, target().cache / 2)

    def array(
        shape: Sequence[int], size: int, strides: Sequence[int], converts: Any = 0
    ) -> ArgmaxArray:
        if not packed:
            return ArgmaxArray(0, list(strides), list(strides), size)
        pitches = packed_strides(shape, natural, size)
        return ArgmaxArray(
            workspace.take(prod(shape) * size), list(strides), pitches, size, converts
        )

    read, written = shapes(blocks)
    arrays = [
        array(read, itemsize, x, conversion(image.stored, dtype, True)),
        array(written, itemsize, out, conversion(image.dtype, dtype, False)),
        array(written, 8, [stride * 8 // image.itemsize for stride in out]),
    ]
    grid, axes = as_grid(totals, blocks), axis_rows(dimensions, blocks, workspace)
    row = ArgmaxTable(grid, axes, arrays, workspace.take(16 * prod(taps[:-2])), (unit - 1) * packed)
    return workspace.job(Unit("argmax", dtype), row, count_tasks(totals, blocks), cycles)
