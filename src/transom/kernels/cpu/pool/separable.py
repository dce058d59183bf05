"""The schedule for pooling. Its grid is the result's axes, batch and channels included."""

from collections.abc import Sequence
from math import gcd, prod
from typing import Any

from transom.geometry.arrangement import packed_strides
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.pool.dimensions import Dimension, axis_rows, dimensions_of
from transom.kernels.cpu.pool.tables import INPUT, OUTPUT, PoolStep, PoolTable
from transom.kernels.cpu.reduce.dtypes import MOST_ROUNDINGS, exact_float
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.support import STORED
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import (
    TASK_CYCLES,
    Workspace,
    as_grid,
    ceil_div,
    count_tasks,
    cut_with_halos,
    traffic,
)
from transom.kernels.cpu.tiles.regions import conversion
from transom.kernels.cpu.tiles.tables import Loop
from transom.kernels.operand import Operand
from transom.spec.call import Call
from transom.spec.dtypes import is_integer
from transom.spec.reductions import MAX, MEAN, SUM

#: For each reduction: its unit in `separable_code.py`, and whether that divides by the count.
REDUCTIONS: dict[Any, tuple[str, bool]] = {
    MAX: ("maxima", False),
    SUM: ("sums", False),
    MEAN: ("sums", True),
}
#: Sharing partial results pays once each element is read by this many windows.
_SHARED_OVERLAP = 4


def _cut(dimensions: Sequence[Dimension], itemsize: int) -> tuple[list[int], list[int], float]:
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
    return totals, *cut_with_halos(totals, totals, units, measure)


def pool(call: Call, image: Operand, out: Sequence[int]) -> Job:
    reduction = call.statistic.reduction if call.statistic else call.op.reduction
    (unit, divides), every = REDUCTIONS[reduction], dimensions_of(call, image.strides, out)
    order, result = call.memory_order or range(len(every)), call.result_dtype or image.dtype
    dimensions = [every[i] for i in order if every[i].pooled or every[i].size > 1]
    terms = 1 if reduction is MAX else prod([d.taps for d in dimensions])
    working, workspace = exact_float(image.dtype, result, terms), Workspace()
    itemsize = STORED[working]
    totals, blocks, cycles = _cut(dimensions, itemsize)
    conversions = conversion(image.stored, working, True), conversion(result, working, False)
    steps = _steps(dimensions, blocks[1:], itemsize, workspace, *conversions)
    summed = -2 if conversions[1] else -1
    steps[summed] = steps[summed]._replace(divides=divides)
    rounds = unit == "sums" and working == "float32" and not is_integer(image.dtype)
    if rounds and _roundings(dimensions, steps) > MOST_ROUNDINGS:
        unit = "wide_sums"

    inner = len(dimensions) - 1
    while inner > 0 and blocks[inner + 1] == totals[inner + 1] and prod(blocks[inner + 1 :]) < 64:
        inner -= 1
    rows = [Loop(i + 1, steps[summed].target_strides[i]) for i in range(inner)]
    counts = [
        workspace.take(prod(part) * itemsize) for part in (blocks[inner + 1 :], blocks[: inner + 1])
    ]
    grid, axes = as_grid(totals, blocks), axis_rows(dimensions, blocks, workspace)
    row = PoolTable(grid, axes, steps, inner, workspace.walk(rows, blocks), *counts)
    return workspace.job(Unit(unit, working), row, count_tasks(totals, blocks), cycles)


def _roundings(dimensions: Sequence[Dimension], steps: Sequence[PoolStep]) -> int:
    """The most additions between an element and a window's sum. Shared totals go by pairs."""
    reducing = [(dimensions[step.axis].taps, step.shares) for step in steps if step.axis >= 0]
    return sum([taps // 2 + 1 if shares else taps - 1 for taps, shares in reducing])


def _steps(
    dimensions: Sequence[Dimension], blocks: Sequence[int], itemsize: int, workspace: Workspace,
    inward: Any, outward: Any,
) -> list[PoolStep]:  # fmt: skip
    """Reduce the pooled axes from the outermost in, with the copies that give them long runs.

    Any conversion, `inward` or `outward`, is a copy of its own in the natural order of the axes.
    """
    lanes = target().vector // itemsize
    lengths = [d.length(n) for d, n in zip(dimensions, blocks)]
    natural = list(range(len(dimensions)))
    order, steps = natural, []
    place, strides = INPUT, [d.row.x_stride for d in dimensions]

    def add(axis: int, last: bool = False, shares: int = 0, converts: Any = 0) -> None:
        nonlocal place, strides
        to = OUTPUT if last else workspace.take(prod(lengths) * itemsize)
        new = [d.row.out_stride for d in dimensions]
        new = new if last else packed_strides(lengths, order, itemsize)
        steps.append(PoolStep(axis, place, to, strides, new, order, shares, converts))
        place, strides = to, new

    wide = [i for i in natural if dimensions[i].size > 1]
    if inward or (wide and strides[wide[-1]] != itemsize):
        add(-1, converts=inward)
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
        last = i == pooled[-1] and order == natural and not outward
        add(i, last, row.dilation // common if shared else 0)
    if order != natural:
        order = natural
        add(-1, last=not outward)
    if place != OUTPUT:
        add(-1, last=True, converts=outward)
    return steps


def _turning_pays(dimension: Dimension, windows: int, run: int, lanes: int) -> bool:
    """Whether to transpose a tile whose lines along this axis have only `run` elements a step."""
    row, taps = dimension.row, dimension.taps
    turned = (dimension.length(windows) + windows) * (0.7 if run == 1 else 2.5)
    turned += windows * run * min(taps, 12) / lanes
    if row.stride == 1 and not row.bins and taps <= 8 * lanes:
        edges = min(taps - 1, windows) / ceil_div(dimension.windows, windows)
        direct = 1.5 * windows * run * taps / lanes + edges * (20 + taps * run)
    elif run == 1 and taps > 16 and row.dilation == 1:
        direct = windows * (100 + taps / lanes)
    else:
        direct = windows * (1.5 * run * taps + 5)
    return turned < direct + 60
