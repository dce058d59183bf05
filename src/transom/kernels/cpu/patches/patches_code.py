"""Patches: pad a tile of the input in cache, then copy its overlapping windows out in order."""

from transom.kernels.cpu.compiler.intrinsics import reader, stack, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.patches.tables import PatchesTable
from transom.kernels.cpu.tiles.grid_code import copy_region, find_tile, pack, place_of

_patches = reader(PatchesTable)


@compiled
def patches(table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    x, fill, out = word(arrays, 0), word(arrays, 1), word(arrays, 2)
    plan, tile = _patches(table, 0), stack()
    for task in range(first, last):
        find_tile(plan.grid, task, tile)
        source = pack(plan.x, tile, x, workspace, fill if plan.filled else 0)
        copy_region((plan.out, tile, out, source, 0, 0))


@compiled
def copy(table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    plan, tile = _patches(table, 0), stack()
    for task in range(first, last):
        find_tile(plan.grid, task, tile)
        copy_region(
            (plan.out, tile, word(arrays, 1), place_of(plan.x, tile, word(arrays, 0), 0), 0, 0)
        )
