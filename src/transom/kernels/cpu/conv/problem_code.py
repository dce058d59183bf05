"""The loop over tasks that the three convolution kernels share.

Each thread packs the slab of weights that its tasks need into its own scratch, and keeps it while
they stay the same. So no packed copy of a whole kernel exists, and a batch of kernels costs
nothing more than its packing.
"""

from typing import Any

from transom.kernels.code.tasks import SLAB
from transom.kernels.cpu.compiler.intrinsics import reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.tiles.grid_code import find_box, place_of, stage, unstage
from transom.kernels.tables import Convolution

_convolution = reader(Convolution)


def convolution_kernel(compute: Any) -> Any:
    """Make a kernel from `compute(zero, table, box, x, weights, bias, out, scratch, new_slab)`.

    `compute` returns whether its result can be trusted; if not, `failed` is set.
    """

    @compiled
    def kernel(
        zero: Any, table: int, x: int, weights: int, bias: int, out: int, failed: int, scratch: int,
        first: int, last: int,
    ) -> None:  # fmt: skip
        plan, box = _convolution(table, 0), stack()
        held = word(scratch, SLAB)
        for task in range(first, last):
            find_box(plan.grid, task, box)
            slab = task // plan.tasks_per_slab
            if slab != held:
                stage(plan.weights, box, weights, scratch, 0)
                stage(plan.bias, box, bias, scratch, 0)
            trusted = compute(
                zero,
                plan.own,
                box,
                stage(plan.x, box, x, scratch, 0),
                place_of(plan.weights, box, 0, scratch),
                place_of(plan.bias, box, 0, scratch),
                place_of(plan.out, box, out, scratch),
                scratch,
                slab != held,
            )
            if not trusted:
                set_word(failed, 0, 1)
            unstage(plan.out, box, out, scratch)
            held = slab
        set_word(scratch, SLAB, held)

    return kernel
