"""The kernel gradient: the direct kernel's product, with taps for rows and a sum over positions."""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import clear, length, linked, reader, stack, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.conv.gemm_code import ACCUMULATE
from transom.kernels.cpu.tiles.grid_code import find_box, place_of, stage, unstage, walk
from transom.kernels.tables import KernelGrad

_kernel_grad = reader(KernelGrad)


def gradient_kernel(multiply: Any) -> Any:
    """Make the kernel from a function like `product`."""

    @compiled
    def kernel(
        zero: Any, table: int, x: int, grad: int, _bias: int, out: int, _extra: int,
        scratch: int, first: int, last: int,
    ) -> None:  # fmt: skip
        """Each task writes one part's sum for a block of the kernel; the caller adds the parts."""
        plan, box = _kernel_grad(table, 0), stack()
        for task in range(first, last):
            block, part = divmod(task, plan.parts)
            sums = place_of(plan.out, box, 0, scratch)
            clear(sums, plan.out_bytes)
            for i in range(part * plan.boxes // plan.parts, (part + 1) * plan.boxes // plan.parts):
                find_box(plan.grid, block * plan.boxes + i, box)
                positions, count = walk(plan.positions, box, scratch)
                image = stage(plan.x, box, x, scratch, 0)
                left = (image, plan.starts, length(plan.starts), positions, count)
                right = (stage(plan.grad, box, grad, scratch, 0), plan.width, plan.panel_pitch)
                columns = word(box, 2 * plan.lane_axis + 1)
                multiply((zero,) + left + right + (columns, ACCUMULATE, sums, plan.targets, 0))
            unstage(plan.out, box, out + part * plan.part_bytes, scratch)

    return kernel


kernel_grad = gradient_kernel(linked("product"))
