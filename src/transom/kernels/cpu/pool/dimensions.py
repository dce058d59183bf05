"""The axes of a pooling call, batch and channels included, as its schedules see them."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from transom.geometry.axis import Axis, Bins
from transom.kernels.cpu.pool.tables import PoolAxis
from transom.kernels.cpu.tiles.grid import Workspace
from transom.spec.call import Call


class Dimension(NamedTuple):
    size: int
    windows: int
    row: PoolAxis

    @property
    def pooled(self) -> bool:
        return self.row.index_step > 0

    @property
    def taps(self) -> int:
        """The most taps that a window has inside the input."""
        row = self.row
        return Bins("", self.size, row.bins).longest if row.bins else min(row.window, self.size)

    def length(self, windows: int) -> int:
        """The most elements that so many windows span."""
        row = self.row
        if row.bins:
            return min(self.size, windows * self.size // self.windows + 2)
        return min(self.size, (windows - 1) * row.stride + (row.window - 1) * row.dilation + 1)


def dimensions_of(call: Call, x: Sequence[int], out: Sequence[int]) -> list[Dimension]:
    *outer, channels = call.every_axis
    axes: list[Axis | Bins] = [*outer, *call.bins, channels]
    dimensions = []
    for i, axis in enumerate(axes):
        index_step = prod(call.sizes[i:]) if 1 <= i <= call.rank else 0
        if isinstance(axis, Bins):
            limits, window, bins = (0, axis.size, 0, axis.size), (1, 1, 1, 0), axis.output_size
        else:
            limits, bins = (*axis.kept, *axis.counted(call.count_padding)), 0
            window = axis.window, axis.stride, axis.dilation, axis.pad[0]
        row = PoolAxis(x[i], out[i], 0, *limits, *window, bins, index_step)
        dimensions.append(Dimension(axis.size, axis.output_size, row))
    return dimensions


def axis_rows(
    dimensions: Sequence[Dimension], blocks: Sequence[int], workspace: Workspace
) -> list[PoolAxis]:
    return [d.row._replace(windows=workspace.take(16 * n)) for d, n in zip(dimensions, blocks[1:])]
