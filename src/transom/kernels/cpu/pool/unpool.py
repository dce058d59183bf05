"""The schedule for unpooling."""

from collections.abc import Sequence
from math import prod

from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.pool.tables import UnpoolAxis, UnpoolTable
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.runtime.tables import ALIGNMENT
from transom.kernels.cpu.tiles.grid import Workspace, as_grid, ceil_div, count_tasks, round_up
from transom.kernels.operand import Operand
from transom.spec.call import Call


def unpool(call: Call, values: Operand, indices: Operand, out: Sequence[int]) -> Job:
    x, itemsize = values.strides, values.itemsize
    totals, size = [1, call.batch, call.channels], prod(call.sizes)
    # Channels that lie side by side go together, in whole cache lines if a batch is too few tasks.
    together = round_up(ceil_div(call.channels, ceil_div(4, call.batch)), ALIGNMENT // itemsize)
    blocks = [1, 1, together if out[-1] == itemsize else 1]
    axes = list(
        map(UnpoolAxis, (call.batch, *call.positions, call.channels), x, indices.strides, out)
    )
    cycles = prod(totals) * (3 * prod(call.positions) + size * itemsize / 16)
    row = UnpoolTable(as_grid(totals, blocks), axes, size)
    return Workspace().job(
        Unit(call.op.name, values.dtype), row, count_tasks(totals, blocks), cycles
    )
