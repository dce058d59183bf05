"""Packs each tile, has one of the kernels of this folder reduce it, and unpacks the result."""

from transom.kernels.cpu.compiler.intrinsics import call_at, length, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.reduce.tables import BandTable, ReduceTable, Rule, Turn
from transom.kernels.cpu.tiles.grid_code import find_tile, pack, unpack

_plan, _rule = reader(ReduceTable), reader(Rule)
_bands, _turn = reader(BandTable), reader(Turn)


@compiled
def reduce_tiles(table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    plan, tile = _plan(table, 0), stack()
    for task in range(first, last):
        find_tile(plan.grid, task, tile)
        pack(plan.x, tile, word(arrays, 0), workspace, _rule(plan.rule, 0).fills)
        call_at(plan.compute, (plan.own, plan.rule, workspace))
        unpack(plan.out, tile, word(arrays, 1), workspace)


@compiled
def reduce_bands(table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    tiles, below, axis, rows, turns = _bands(table, 0)
    plan, tile, kept = _plan(tiles, 0), stack(), length(turns)
    x, fills = word(arrays, 0), _rule(plan.rule, 0).fills
    for task in range(first, last):
        find_tile(plan.grid, task, tile)
        start, count = word(tile, 2 * axis), word(tile, 2 * axis + 1)
        for band in range(-kept, (count + rows - 1) // rows):  # The first few only leave totals.
            turn = _turn(turns, band % kept)
            set_word(tile, 2 * axis, start + band * rows)
            set_word(tile, 2 * axis + 1, min(rows, count - band * rows))
            if band >= 0:
                call_at(plan.compute, (turn.middle, plan.rule, workspace))
                pack(plan.x, tile, x, workspace, fills)
            pack(below, tile, x, workspace, fills)
            call_at(plan.compute, (turn.keep, plan.rule, workspace))
            if band >= 0:
                call_at(plan.compute, (plan.own, plan.rule, workspace))
                unpack(plan.out, tile, word(arrays, 1), workspace)
