"""Direct convolution: a matrix product that reads its patches from the input where they lie."""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import length, linked, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import VECTOR, load, size_of, splat, store
from transom.kernels.cpu.conv.gemm_code import ACCUMULATE
from transom.kernels.cpu.conv.tables import (
    CHANNEL,
    FILTER,
    SPACE,
    DirectTable,
    Reach,
    Tap,
    TapwiseTable,
)
from transom.kernels.cpu.tiles.grid_code import walk

_multiply = linked("gemm")
_direct, _tapwise, _tap, _reach = map(reader, (DirectTable, TapwiseTable, Tap, Reach))


@inlined
def _product(
    zero: Any, table: int, tile: int, x: int, weights: int, initial: int, out: int, workspace: int
) -> None:
    plan = _direct(table, 0)
    starts, rows = walk(plan.starts, tile, workspace)
    targets, _ = walk(plan.targets, tile, workspace)
    _multiply((
        zero, plan.gemm, x, starts, rows, plan.offsets, length(plan.offsets), weights,
        word(tile, 2 * FILTER + 1), initial, out, targets, plan.cold, plan.bounds,
    ))  # fmt: skip


@compiled
def direct(
    zero: Any, table: int, tile: int, x: int, weights: int, bias: int, out: int, workspace: int,
    _failed: int,
) -> None:  # fmt: skip
    initial = ACCUMULATE if word(tile, 2 * CHANNEL) else bias
    _product(zero, table, tile, x, weights, initial, out, workspace)


@compiled
def tapwise(
    zero: Any, table: int, tile: int, x: int, weights: int, bias: int, out: int, workspace: int,
    _failed: int,
) -> None:  # fmt: skip
    """A product for each tap, on just the part of the tile where it is not in the padding."""
    plan, part = _tapwise(table, 0), stack()
    if word(tile, 2 * CHANNEL) == 0:
        targets, rows = walk(_direct(plan.direct, 0).targets, tile, workspace)
        for row in range(rows):
            for at in range(0, word(tile, 2 * FILTER + 1) * size_of(zero), VECTOR):
                store(out + word(targets, row) + at, load(splat(zero), bias + at))
    for i in range(2 * SPACE):
        set_word(part, i, word(tile, i))
    for i in range(length(plan.taps)):
        weight, offset, reaches = _tap(plan.taps, i)
        source, to, meets = x + offset, out, True
        for j in range(length(reaches)):
            reach, origin = _reach(reaches, j), word(tile, 2 * (SPACE + j))
            first = max(reach.first - origin, 0)
            count = min(reach.stop - origin, word(tile, 2 * (SPACE + j) + 1)) - first
            set_word(part, 2 * (SPACE + j) + 1, count)
            source, to = source + first * reach.x_pitch, to + first * reach.out_pitch
            meets &= count > 0
        if meets:
            _product(zero, plan.direct, part, source, weights + weight, ACCUMULATE, to, workspace)
