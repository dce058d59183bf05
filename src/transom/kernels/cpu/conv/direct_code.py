"""Direct convolution: a matrix product that reads its patches from the input where they lie."""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import length, linked, reader, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.compiler.vectors import size_of
from transom.kernels.cpu.conv.tables import DirectTable, Gemm
from transom.kernels.cpu.tiles.grid_code import walk

_multiply = linked("gemm")
_direct, _gemm = reader(DirectTable), reader(Gemm)


@compiled
def direct(
    zero: Any, table: int, tile: int, x: int, weights: int, bias: int, out: int, workspace: int,
    _failed: int,
) -> None:  # fmt: skip
    plan = _direct(table, 0)
    offsets, width, panel_pitch = _gemm(plan.gemm, 0)
    starts, rows = walk(plan.starts, tile, workspace)
    targets, _ = walk(plan.targets, tile, workspace)
    left, right = (
        (x, starts, rows, offsets, length(offsets)),
        (weights, width, width * size_of(zero), panel_pitch),
    )
    filters = word(tile, 2 * plan.filter_axis + 1)
    _multiply((zero,) + left + right + (filters, bias, out, targets, plan.in_place))
