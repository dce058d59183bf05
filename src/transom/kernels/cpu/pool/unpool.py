"""The schedule for unpooling."""

from collections.abc import Sequence
from math import prod

from transom.kernels.cpu.runtime.memory import ALIGNMENT
from transom.kernels.cpu.tiles.grid import Job, Scratch, as_grid, count_tasks, pieces, round_up
from transom.kernels.tables import Unpool, UnpoolAxis
from transom.spec.call import Call


def unpool(
    call: Call, itemsize: int, x: Sequence[int], out: Sequence[int], indices: Sequence[int]
) -> Job:
    totals, size = [1, call.batch, call.channels], prod(call.sizes)
    # Channels that lie side by side go together, in whole cache lines if a batch is too few tasks.
    together = round_up(pieces(call.channels, pieces(4, call.batch)), ALIGNMENT // itemsize)
    blocks = [1, 1, together if out[-1] == itemsize else 1]
    axes = list(map(UnpoolAxis, (call.batch, *call.positions, call.channels), x, indices, out))
    cycles = prod(totals) * (3 * prod(call.positions) + size * itemsize / 16)
    row = Unpool(as_grid(totals, blocks), axes, size)
    return Scratch().job("unpool", row, count_tasks(totals, blocks), cycles)
