"""The kernel gradient: the loop that sums tiles, and the sum of its partial results."""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import (
    call_at,
    clear,
    length,
    linked,
    reader,
    stack,
    word,
)
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import VECTOR, load, size_of, splat, store
from transom.kernels.cpu.conv.gemm_code import ACCUMULATE
from transom.kernels.cpu.conv.tables import FILTER, DirectGradTable, KernelGradTable, PartialSums
from transom.kernels.cpu.tiles.grid_code import find_tile, pack, place_of, unpack, walk

_multiply = linked("gemm")
_kernel_grad, _direct_grad, _partial_sums = map(
    reader, (KernelGradTable, DirectGradTable, PartialSums)
)


@compiled
def kernel_grad(table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    """Each task begins or continues one part's sum for a block of the kernel.

    `compute(own, tile, x, grad, sums, workspace)` adds a tile to it.
    """
    x, grad, out = word(arrays, 0), word(arrays, 1), word(arrays, 2)
    plan, tile = _kernel_grad(table, 0), stack()
    for task in range(first, last):
        turn = task // plan.wave
        block, part = divmod(task % plan.wave, plan.parts)
        share, shares = part * plan.waves + turn, plan.parts * plan.waves
        sums = place_of(plan.out, tile, 0, workspace)
        clear(sums, plan.out_bytes)
        if turn > 0:
            find_tile(plan.grid, block * plan.tiles, tile)
            pack(plan.out, tile, out + part * plan.part_bytes, workspace, 0)
        for i in range(share * plan.tiles // shares, (share + 1) * plan.tiles // shares):
            find_tile(plan.grid, block * plan.tiles + i, tile)
            image = pack(plan.x, tile, x, workspace, 0)
            features = pack(plan.grad, tile, grad, workspace, 0)
            call_at(plan.compute, (plan.own, tile, image, features, sums, workspace))
        unpack(plan.out, tile, out + part * plan.part_bytes, workspace)


@compiled
def direct_grad(
    zero: Any, table: int, tile: int, x: int, grad: int, sums: int, workspace: int
) -> None:
    """The direct kernel's product, with taps for rows and a sum over positions."""
    plan = _direct_grad(table, 0)
    positions, count = walk(plan.positions, tile, workspace)
    _multiply((
        zero, plan.gemm, x, plan.starts, length(plan.starts), positions, count, grad,
        word(tile, 2 * FILTER + 1), ACCUMULATE, sums, plan.targets, 0, 0,
    ))  # fmt: skip


@inlined
def _add(zeros: Any, plan: Any, to: int, source: int) -> None:
    total = zeros
    for part in range(plan.parts):
        total = total + load(zeros, source + part * plan.size)
    store(to, total)


@compiled
def add_parts(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
    """Sum the partial results, always in the same order. None at all give zeros."""
    plan, parts, out = _partial_sums(table, 0), word(arrays, 0), word(arrays, 1)
    at, end = first * plan.step, min(last * plan.step, plan.size)
    while at + VECTOR <= end:
        _add(splat(zero), plan, out + at, parts + at)
        at += VECTOR
    while at < end:
        _add(zero, plan, out + at, parts + at)
        at += size_of(zero)
