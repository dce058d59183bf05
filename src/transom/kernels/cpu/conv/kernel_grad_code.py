"""The kernel gradient: the direct kernel's product, with taps for rows and a sum over positions."""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import clear, length, linked, reader, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import VECTOR, load, size_of, splat, store
from transom.kernels.cpu.conv.gemm_code import ACCUMULATE
from transom.kernels.cpu.conv.tables import KernelGradTable, PartialSums
from transom.kernels.cpu.tiles.grid_code import find_tile, pack, place_of, unpack, walk

_kernel_grad, _partial_sums = reader(KernelGradTable), reader(PartialSums)


def _gradient_kernel(multiply: Any) -> Any:
    """Make the kernel from a function like `gemm`."""

    @compiled
    def kernel(zero: Any, table: int, arrays: int, workspace: int, first: int, last: int) -> None:
        """Each task begins or continues one part's sum for a block of the kernel."""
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
                positions, count = walk(plan.positions, tile, workspace)
                image = pack(plan.x, tile, x, workspace, 0)
                left = (image, plan.starts, length(plan.starts), positions, count)
                panels = pack(plan.grad, tile, grad, workspace, 0)
                right = (panels, plan.width, plan.width * size_of(zero), plan.panel_pitch)
                columns = word(tile, 2 * plan.lane_axis + 1)
                multiply((zero,) + left + right + (columns, ACCUMULATE, sums, plan.targets, 0))
            unpack(plan.out, tile, out + part * plan.part_bytes, workspace)

    return kernel


kernel_grad = _gradient_kernel(linked("gemm"))
#: With a group in each lane, for groups of one or two channels.
depthwise_grad = _gradient_kernel(linked("lanewise_gemm"))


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
