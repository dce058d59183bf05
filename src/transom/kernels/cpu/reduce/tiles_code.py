"""Packs each tile, has one of the kernels of this folder reduce it, and unpacks the result."""

from transom.kernels.cpu.compiler.intrinsics import call_at, reader, stack, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.reduce.tables import ReduceTable, Rule
from transom.kernels.cpu.tiles.grid_code import find_tile, pack, unpack

_plan, _rule = reader(ReduceTable), reader(Rule)


@compiled
def reduce_tiles(table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    plan, tile = _plan(table, 0), stack()
    for task in range(first, last):
        find_tile(plan.grid, task, tile)
        pack(plan.x, tile, word(arrays, 0), workspace, _rule(plan.rule, 0).fills)
        call_at(plan.compute, (plan.own, plan.rule, workspace))
        unpack(plan.out, tile, word(arrays, 1), workspace)
