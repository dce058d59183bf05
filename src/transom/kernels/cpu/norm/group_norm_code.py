"""The stages of a norm over dense channels-last examples.

Sums of the values and of their squares would cancel wherever the mean is large or a volume is
mostly background. So a block sums its deviations from its own first row, and the blocks are merged
in `float64`.
"""

import math
from typing import Any

from transom.kernels.cpu.compiler.intrinsics import call_at, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import VECTOR, convert, load, size_of, splat, store
from transom.kernels.cpu.conv.tables import EpilogueTable
from transom.kernels.cpu.norm.tables import BLOCK_ROWS, NormTable

_norm, _epilogue = reader(NormTable), reader(EpilogueTable)


@inlined
def _find_block(table: int, task: int) -> tuple[int, int]:
    """A block's place in its array, and its rows."""
    plan = _norm(table, 0)
    example, row = task // plan.blocks, task % plan.blocks * BLOCK_ROWS
    return (example * plan.rows + row) * plan.width, min(BLOCK_ROWS, plan.rows - row)


@compiled
def block_sums(zero: Any, table: int, arrays: int, _: int, first: int, last: int) -> None:
    """Write three rows for each block: its first, and the sums of deviations and their squares."""
    width, zeros = _norm(table, 0).width, splat(zero)
    for task in range(first, last):
        place, rows = _find_block(table, task)
        for column in range(0, width, VECTOR):
            at, to = word(arrays, 0) + place + column, word(arrays, 1) + 3 * task * width + column
            origin, total, squares = load(zeros, at), zeros, zeros
            for row in range(rows):
                deviation = load(zeros, at + row * width) - origin
                total, squares = total + deviation, squares + deviation * deviation
            store(to, origin)
            store(to + width, total)
            store(to + 2 * width, squares)


@compiled
def _moments(zero: Any, table: int, sums: int, task: int, center: float) -> tuple[float, float]:
    """The means of one group's deviations from `center`, and of their squares."""
    plan, size = _norm(table, 0), size_of(zero)
    example, group = divmod(task, plan.groups)
    length, total, squares, count = plan.channels // plan.groups * size, 0.0, 0.0, 0
    for block in range(example * plan.blocks, (example + 1) * plan.blocks):
        rows, row = _find_block(table, block)[1], sums + 3 * block * plan.width
        for start in range(row + group * length, row + plan.width, plan.channels * size):
            for at in range(start, start + length, size):
                offset, own = load(zero, at) - center, load(zero, at + plan.width)
                total += rows * offset + own
                squares += (rows * offset + 2.0 * own) * offset + load(zero, at + 2 * plan.width)
                count += rows
    return total / count, squares / count


@compiled
def norm_factors(zero: Any, table: int, arrays: int, _: int, first: int, last: int) -> None:
    """Write a row of scales and a row of shifts for each example. A task is one of its groups."""
    sums, weights, biases = word(arrays, 0), word(arrays, 1), word(arrays, 2)
    plan, size = _norm(table, 0), size_of(zero)
    members = plan.channels // plan.groups
    for task in range(first, last):
        example, group = divmod(task, plan.groups)
        mean = _moments(zero, table, sums, task, 0.0)[0]
        variance = _moments(zero, table, sums, task, mean)[1]
        factor = 1 / math.sqrt(variance + load(0.0, plan.eps))
        row = word(arrays, 3) + 2 * example * plan.width
        for channel in range(group * members, (group + 1) * members):
            scale = factor
            if plan.has_weight:
                scale *= load(zero, weights + channel * plan.weight_stride)
            shift = load(zero, biases + channel * plan.bias_stride) - mean * scale
            for at in range(row + channel * size, row + plan.width, plan.channels * size):
                store(at, convert(zero, scale))
                store(at + plan.width, convert(zero, shift))


@compiled
def normalize(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    """The arrays are x, the scales and shifts, the residual and the result."""
    plan, zeros, tile = _norm(table, 0), splat(zero), stack()
    for task in range(first, last):
        place, rows = _find_block(table, task)
        x, out = word(arrays, 0) + place, word(arrays, 3) + place
        scales = word(arrays, 1) + 2 * (task // plan.blocks) * plan.width
        column = 0
        for at in range(0, rows * plan.width, VECTOR):
            scale, shift = load(zeros, scales + column), load(zeros, scales + plan.width + column)
            store(out + at, load(zeros, x + at) * scale + shift)
            column = column + VECTOR if column + VECTOR < plan.width else 0
        if plan.epilogue:
            set_word(tile, 1, rows * plan.width // size_of(zero))
            residual = word(arrays, 2) + place if plan.has_residual else 0
            arguments = plan.epilogue, tile, out, residual, workspace
            call_at(_epilogue(plan.epilogue, 0).unit, arguments)
