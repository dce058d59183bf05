"""Direct convolution: a matrix product that reads its patches from the input where they lie."""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import length, linked, reader, word
from transom.kernels.cpu.compiler.jit import inlined
from transom.kernels.cpu.conv.problem_code import convolution_kernel
from transom.kernels.cpu.tiles.grid_code import walk
from transom.kernels.tables import Direct, Product

_multiply = linked("product")
_direct, _product = reader(Direct), reader(Product)


@inlined
def _compute(
    zero: Any, table: int, box: int, x: int, weights: int, bias: int, out: int, scratch: int,
    _new_slab: bool,
) -> bool:  # fmt: skip
    plan = _direct(table, 0)
    offsets, width, panel_pitch = _product(plan.product, 0)
    starts, rows = walk(plan.starts, box, scratch)
    targets, _ = walk(plan.targets, box, scratch)
    left, right = (x, starts, rows, offsets, length(offsets)), (weights, width, panel_pitch)
    filters = word(box, 2 * plan.filter_axis + 1)
    _multiply((zero,) + left + right + (filters, bias, out, targets, plan.in_place))
    return True


direct = convolution_kernel(_compute)
