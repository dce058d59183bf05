"""Patches: pad a box of the input in cache, then copy its overlapping windows out in order."""

from transom.kernels.cpu.compiler.intrinsics import reader, stack
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.tiles.grid_code import exchange, find_box, stage
from transom.kernels.tables import Patches

_patches = reader(Patches)


@compiled
def patches(
    table: int, x: int, fill: int, _bias: int, out: int, _extra: int, scratch: int,
    first: int, last: int,
) -> None:  # fmt: skip
    plan, box = _patches(table, 0), stack()
    for task in range(first, last):
        find_box(plan.grid, task, box)
        source = stage(plan.x, box, x, scratch, fill if plan.filled else 0)
        exchange((plan.out, box, out, source, 0, 0))
