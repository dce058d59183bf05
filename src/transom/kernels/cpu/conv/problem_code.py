"""The loop over tiles that the convolution kernels share, and the packing of their weights.

In a plain call each thread packs the weight block that its tasks need into its own workspace, and
keeps it while they stay the same. So no packed copy of a whole kernel exists, and a batch of
kernels costs nothing more than its packing. A prepared call is given all blocks, packed once.
"""

from transom.kernels.cpu.compiler.intrinsics import call_at, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.conv.tables import (
    ConvolutionTable,
    EpilogueTable,
    PackingTable,
    WeightBlocks,
)
from transom.kernels.cpu.runtime.tables import HELD_BLOCK
from transom.kernels.cpu.tiles.grid_code import find_tile, pack, place_of, unpack

_convolution, _epilogue = reader(ConvolutionTable), reader(EpilogueTable)
_packing, _blocks = reader(PackingTable), reader(WeightBlocks)


@compiled
def _pack_block(table: int, number: int, weights: int, bias: int, to: int) -> None:
    plan, tile = _blocks(table, 0), stack()
    find_tile(plan.grid, number, tile)
    packed = pack(plan.weights, tile, weights, to, 0)
    pack(plan.bias, tile, bias, to, 0)
    if plan.transform:
        call_at(plan.transform, (plan.own, packed, packed))


@compiled
def pack_weights(table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    """The arrays are the weights, the bias and the room for all blocks."""
    blocks, place = _packing(table, 0)
    for number in range(first, last):
        to = word(arrays, 2) + place + number * _blocks(blocks, 0).size
        _pack_block(blocks, number, word(arrays, 0), word(arrays, 1), to)


@compiled
def convolve(table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    """Have `compute(own, tile, x, weights, bias, out, workspace, failed)` fill each tile.

    It is called for each block of channels in turn, and adds to `out` after the first. It sets the
    word at `failed` if its result cannot be trusted.
    """
    x, weights, bias = word(arrays, 0), word(arrays, 1), word(arrays, 2)
    residual, out, failed = word(arrays, 3), word(arrays, 4), word(arrays, 5)
    plan, tile = _convolution(table, 0), stack()
    blocks = _blocks(plan.blocks, 0)
    for task in range(first, last):
        row, column = divmod(task, plan.tasks_per_block)
        addend = result = 0
        for number in range(row * plan.chunks, (row + 1) * plan.chunks):
            find_tile(plan.grid, number * plan.tasks_per_block + column, tile)
            block = weights + plan.place + number * blocks.size
            if not plan.packed:
                block = workspace + plan.place
                if number != word(workspace, HELD_BLOCK):
                    _pack_block(plan.blocks, number, weights, bias, block)
                    set_word(workspace, HELD_BLOCK, number)
            if plan.epilogue and _epilogue(plan.epilogue, 0).residual and not addend:
                # Before the result is written, which may be the same array.
                addend = pack(_epilogue(plan.epilogue, 0).residual, tile, residual, workspace, 0)
            source = pack(plan.x, tile, x, workspace, 0)
            result = place_of(plan.out, tile, out, workspace)
            taps = place_of(blocks.weights, tile, weights, block)
            offsets = place_of(blocks.bias, tile, bias, block)
            arguments = plan.own, tile, source, taps, offsets, result, workspace, failed
            call_at(plan.compute, arguments)
        if plan.epilogue:
            call_at(
                _epilogue(plan.epilogue, 0).unit, (plan.epilogue, tile, result, addend, workspace)
            )
        unpack(plan.out, tile, out, workspace)
