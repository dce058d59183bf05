"""Schedules for pooling. Their grid is the result's axes, batch and channels included."""

from collections.abc import Sequence
from math import gcd, inf, prod
from typing import NamedTuple

from transom.geometry.axis import Axis, Bins
from transom.geometry.call import Call
from transom.kernels.memory import ALIGNMENT
from transom.kernels.schedule.grid import (
    TASK_CYCLES,
    Job,
    Scratch,
    as_grid,
    count_tasks,
    cut,
    pieces,
    round_up,
    traffic,
)
from transom.kernels.schedule.regions import packed_strides
from transom.kernels.tables import (
    INPUT,
    MAXIMUM,
    MEAN,
    OUTPUT,
    SUM,
    Locate,
    Loop,
    Pool,
    PoolAxis,
    PoolStep,
    Staged,
    Unpool,
    UnpoolAxis,
)
from transom.kernels.target import target

_REDUCTIONS = {
    "max_pool": MAXIMUM,
    "adaptive_max_pool": MAXIMUM,
    "sum_pool": SUM,
    "avg_pool": MEAN,
    "adaptive_avg_pool": MEAN,
}
#: Sharing partial results pays once each element is read by this many windows.
_SHARED_OVERLAP = 4


class _Dimension(NamedTuple):
    size: int
    windows: int
    row: PoolAxis

    @property
    def pooled(self) -> bool:
        return self.row.index_step > 0

    @property
    def taps(self) -> int:
        """The most that a window has inside the input."""
        row = self.row
        return Bins("", self.size, row.bins).longest if row.bins else min(row.window, self.size)

    def length(self, windows: int) -> int:
        """The most elements that so many windows span."""
        row = self.row
        if row.bins:
            return min(self.size, windows * self.size // self.windows + 2)
        return min(self.size, (windows - 1) * row.stride + (row.window - 1) * row.dilation + 1)


def _dimensions(call: Call, x: Sequence[int], out: Sequence[int]) -> list[_Dimension]:
    axes: list[Axis | Bins] = [Axis("N", call.batch, 1), *call.axes, *call.bins]
    dimensions = []
    for i, axis in enumerate([*axes, Axis("C", call.channels, 1)]):
        index_step = prod(call.sizes[i:]) if 1 <= i <= call.rank else 0
        if isinstance(axis, Bins):
            limits, window, bins = (0, axis.size, 0, axis.size), (1, 1, 1, 0), axis.output_size
        else:
            limits, bins = (*axis.kept, *axis.counted(call.count_padding)), 0
            window = axis.window, axis.stride, axis.dilation, axis.pad[0]
        row = PoolAxis(x[i], out[i], 0, *limits, *window, bins, index_step)
        dimensions.append(_Dimension(axis.size, axis.output_size, row))
    return dimensions


def _cut(dimensions: Sequence[_Dimension], itemsize: int) -> tuple[list[int], list[int], float]:
    """The grid's totals and blocks, and the cycles of one pass over each pooled axis."""
    sizes, counts = [d.size for d in dimensions], [d.windows for d in dimensions]
    totals = [1, *counts]

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        lengths = [d.length(n) for d, n in zip(dimensions, blocks[1:])]
        size = prod(lengths) * itemsize / 2 + 16 * sum(blocks)
        cycles = traffic(lengths, sizes, itemsize) + traffic(blocks[1:], counts, itemsize)
        for i, d in enumerate(dimensions):
            if d.pooled:
                read = min(blocks[i + 1] * d.taps, 2 * lengths[i] + 2 * blocks[i + 1])
                cycles += prod(lengths) // lengths[i] * read * itemsize / 24
                lengths[i] = blocks[i + 1]
                size += prod(lengths) * itemsize / 2
        return size, count_tasks(totals, blocks) * (cycles + TASK_CYCLES + 8 * sum(blocks))

    units = {i + 1: 1 for i in range(len(dimensions))}
    # Wide windows make small boxes mostly halo, which costs more than overflowing the cache does.
    for caches, tolerated in ((0.5, 1.3), (1, 1.7), (2, 2.2), (4, inf)):
        blocks, cycles = cut(totals, totals, units, measure, caches * target().cache)
        if cycles <= tolerated * measure(totals)[1]:
            break
    return totals, blocks, cycles


def _axes(
    dimensions: Sequence[_Dimension], blocks: Sequence[int], scratch: Scratch
) -> list[PoolAxis]:
    return [d.row._replace(windows=scratch.take(16 * n)) for d, n in zip(dimensions, blocks[1:])]


def pool(call: Call, itemsize: int, x: Sequence[int], out: Sequence[int]) -> Job:
    every = _dimensions(call, x, out)
    order = call.memory_order or range(len(every))
    dimensions = [every[i] for i in order if every[i].pooled or every[i].size > 1]
    totals, blocks, cycles = _cut(dimensions, itemsize)
    scratch = Scratch()
    steps = _steps(dimensions, blocks[1:], itemsize, scratch)

    inner = len(dimensions) - 1
    while inner > 0 and blocks[inner + 1] == totals[inner + 1] and prod(blocks[inner + 1 :]) < 64:
        inner -= 1
    rows = [Loop(i + 1, d.row.out_stride) for i, d in enumerate(dimensions[:inner])]
    counts = [
        scratch.take(prod(part) * itemsize) for part in (blocks[inner + 1 :], blocks[: inner + 1])
    ]
    grid, axes = as_grid(totals, blocks), _axes(dimensions, blocks, scratch)
    row = Pool(grid, axes, steps, _REDUCTIONS[call.op], inner, scratch.walk(rows, blocks), *counts)
    return scratch.job("pool", row, count_tasks(totals, blocks), cycles)


def _steps(
    dimensions: Sequence[_Dimension], blocks: Sequence[int], itemsize: int, scratch: Scratch
) -> list[PoolStep]:
    """Reduce the pooled axes from the outermost in, with the copies that give them long runs."""
    lanes = target().vector // itemsize
    lengths = [d.length(n) for d, n in zip(dimensions, blocks)]
    natural = list(range(len(dimensions)))
    order, steps = natural, []
    place, strides = INPUT, [d.row.x_stride for d in dimensions]

    def add(axis: int, last: bool = False, shares: int = 0) -> None:
        nonlocal place, strides
        to = OUTPUT if last else scratch.take(prod(lengths) * itemsize)
        new = [d.row.out_stride for d in dimensions]
        new = new if last else packed_strides(lengths, order, itemsize)
        steps.append(PoolStep(axis, place, to, strides, new, order, shares))
        place, strides = to, new

    wide = [i for i in natural if dimensions[i].size > 1]
    if wide and strides[wide[-1]] != itemsize:
        add(-1)
    pooled = [i for i in natural if dimensions[i].pooled]
    for i in pooled:
        row, run = dimensions[i].row, prod([lengths[j] for j in order[order.index(i) + 1 :]])
        rest = prod(lengths) // lengths[i]
        if run < lanes <= rest and _turning_pays(dimensions[i], blocks[i], run, lanes):
            order, run = [i, *[j for j in order if j != i]], rest
            add(-1)
        common = gcd(row.stride, row.dilation)
        overlap = min(dimensions[i].taps * common // row.stride, blocks[i] * common // row.dilation)
        shared = not row.bins and overlap >= _SHARED_OVERLAP * (1 if run >= lanes else 6)
        lengths[i] = blocks[i]
        add(i, i == pooled[-1] and order == natural, row.dilation // common if shared else 0)
    if place != OUTPUT:
        order = natural
        add(-1, last=True)
    return steps


def _turning_pays(dimension: _Dimension, windows: int, run: int, lanes: int) -> bool:
    """Whether to transpose a box whose lines along this axis have only `run` elements a step."""
    row, taps = dimension.row, dimension.taps
    turned = (dimension.length(windows) + windows) * (0.7 if run == 1 else 2.5)
    turned += windows * run * min(taps, 12) / lanes
    if row.stride == 1 and not row.bins and taps <= 8 * lanes:
        edges = min(taps - 1, windows) / pieces(dimension.windows, windows)
        direct = 1.5 * windows * run * taps / lanes + edges * (20 + taps * run)
    elif run == 1 and taps > 16 and row.dilation == 1:
        direct = windows * (100 + taps / lanes)
    else:
        direct = windows * (1.5 * run * taps + 5)
    return turned < direct + 60


def locate(call: Call, itemsize: int, x: Sequence[int], out: Sequence[int]) -> Job:
    dimensions, scratch, lanes = _dimensions(call, x, out), Scratch(), target().vector // itemsize
    sizes, counts = [d.size for d in dimensions], [d.windows for d in dimensions]
    totals, natural = [1, *counts], range(len(dimensions))
    order, taps = call.memory_order or natural, [d.taps for d in dimensions]
    # The lanes are channels, so a box of any other layout is transposed, if it has enough of them.
    staged = call.channels >= 4 and not x[-1] == out[-1] == itemsize

    def shapes(blocks: Sequence[int]) -> list[list[int]]:
        """A box of the input, and one of the results."""
        lengths = [d.length(n) for d, n in zip(dimensions, blocks[1:])]
        return [[*box[:-1], round_up(box[-1], lanes)] for box in (lengths, blocks[1:])]

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        read, written = shapes(blocks)
        cycles = traffic(read, sizes, itemsize, order) + 3 * traffic(
            written, counts, itemsize, order
        )
        cycles += prod(written) / lanes * (2 * prod(taps) + 10) + TASK_CYCLES + 8 * sum(blocks)
        size = prod(read) * itemsize + prod(written) * (itemsize + 8)
        return size, count_tasks(totals, blocks) * cycles

    units = {i + 1: 1 for i in natural} | {len(dimensions): lanes}
    blocks, cycles = cut(totals, totals, units, measure, target().cache / 2)

    def staging(shape: Sequence[int], size: int, strides: Sequence[int]) -> Staged:
        if not staged:
            return Staged(0, list(strides), list(strides), size)
        pitches = packed_strides(shape, natural, size)
        return Staged(scratch.take(prod(shape) * size), list(strides), pitches, size)

    read, written = shapes(blocks)
    arrays = [
        staging(read, itemsize, x),
        staging(written, itemsize, out),
        staging(written, 8, [stride * 8 // itemsize for stride in out]),
    ]
    grid, axes = as_grid(totals, blocks), _axes(dimensions, blocks, scratch)
    row = Locate(grid, axes, arrays, scratch.take(16 * prod(taps[:-2])))
    return scratch.job("locate", row, count_tasks(totals, blocks), cycles)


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
