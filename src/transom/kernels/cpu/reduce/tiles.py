"""What the schedules of the reductions share: the cut into tiles, their layout, and the job."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from transom.geometry.padding import IGNORE
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.reduce.problem import Problem
from transom.kernels.cpu.reduce.tables import MARKS, REGISTERS, ReduceTable, Rule
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.support import STORED
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import (
    TASK_CYCLES,
    Workspace,
    as_grid,
    count_tasks,
    cut_with_halos,
    round_up,
    traffic,
)
from transom.kernels.cpu.tiles.regions import AxisForm, converted, outer_sum, region
from transom.kernels.cpu.tiles.tables import Span
from transom.spec.reductions import MEAN, MIN, STD, VAR

#: Rows a multiple of this apart would share a few sets of the cache.
_CONFLICT = 1024
#: Beginning a stretch of memory costs more here, with so little arithmetic to hide the wait.
_STRETCH_CYCLES = 60


def width() -> int:
    """The bytes that a pass takes at a time."""
    return REGISTERS * target().vector


class Costs(NamedTuple):
    #: The bytes of workspace and the cycles for each packed element, and the cycles for a result.
    size: float
    element: float
    result: float = 0
    #: Further bytes and cycles for each element that is left once the outermost axis is reduced.
    later_size: float = 0
    later: float = 0


class TileLayout(NamedTuple):
    """The packed form of the largest tile. A result lies at the offset of its window."""

    problem: Problem
    working: str
    forms: Sequence[AxisForm]
    blocks: list[int]
    spans: list[Span]
    size: int
    #: The cycles of all tiles together.
    cycles: float

    @property
    def itemsize(self) -> int:
        return STORED[self.working]

    @property
    def steps(self) -> list[int]:
        """How far apart the windows lie along each axis."""
        return [span.grow * span.pitch for span in self.spans]

    def run(self, first: int = 0) -> int:
        """The bytes from the first result to the end of the last, over the axes from `first` on."""
        lasts = [(n - 1) * step for n, step in zip(self.blocks, self.steps)]
        return sum(lasts[first:]) + self.itemsize

    def tap_offsets(self) -> np.ndarray:
        """The offsets of the first window's taps, in row-major order."""
        offsets = outer_sum([form.tap_offsets(s) for form, s in zip(self.forms, self.spans)])
        return offsets if self.problem.mask is None else offsets[self.problem.mask.ravel()]


def cut_tiles(
    problem: Problem,
    working: str,
    forms: Sequence[AxisForm],
    costs: Costs,
    vectors: bool = True,
    fixed: Sequence[int] = (),
) -> TileLayout:
    """Choose the tiles' size, and lay one out in the dtype `working`.

    Without `vectors`, a tile has no gaps between its rows, and one element of a passive axis.
    `fixed` has its size along the first few axes.
    """
    dimensions, itemsize = problem.dimensions, STORED[working]
    totals, sizes = [1, *problem.windows], [d.axis.size for d in dimensions]
    outermost = problem.outermost

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        lengths = list(map(AxisForm.length, forms, blocks[1:]))
        cycles = traffic(lengths, sizes, itemsize, (), _STRETCH_CYCLES)
        cycles += traffic(blocks[1:], totals[1:], itemsize, (), _STRETCH_CYCLES)
        cycles += prod(lengths) * costs.element + prod(blocks) * costs.result + TASK_CYCLES
        left = prod(lengths) // lengths[outermost] * blocks[outermost + 1]
        size = prod(lengths) * costs.size + left * costs.later_size
        return size, count_tasks(totals, blocks) * (cycles + left * costs.later)

    units = {i: 1 for i, d in enumerate(dimensions, 1) if vectors or d.axis.window > 1}
    if vectors:
        units[len(dimensions)] = width() // itemsize if dimensions[-1].axis.window == 1 else 1
    start = [total if i in units else 1 for i, total in enumerate(totals)]
    for i, block in enumerate(fixed, 1):
        start[i] = block
        del units[i]
    (_, *blocks), cycles = cut_with_halos(totals, start, units, measure)
    spans: list[Span] = []
    size = itemsize
    for i, (d, form, block) in reversed([*enumerate(zip(dimensions, forms, blocks))]):
        if vectors and d.axis.window > 1 and size >= width():
            size = round_up(size, width())
            size += width() * (size % _CONFLICT == 0)
        run = size * form.length(block) // form.runs
        span, ignored = form.span(i + 1, d.x_stride), d.axis.pad_mode == IGNORE
        spans.insert(0, span._replace(pitch=size, run_pitch=run, second_fill=ignored))
        size = run * form.runs
    return TileLayout(problem, working, forms, blocks, spans, size, cycles)


def job(
    tile: TileLayout,
    name: str,
    table: Any,
    workspace: Workspace,
    places: tuple[int, int],
    counts: bool,
) -> Job:
    """The job that follows `tile_table`."""
    row = tile_table(tile, name, table, places, counts)
    tasks = count_tasks(tile.problem.windows, tile.blocks)
    return workspace.job(Unit("reduce_tiles"), row, tasks, tile.cycles)


def tile_table(
    tile: TileLayout, name: str, table: Any, places: tuple[int, int], counts: bool
) -> ReduceTable:
    """The table that has the unit `name` take tiles from the first of `places` to the second.

    A unit that `counts` the elements of a window finds ignored padding marked.
    """
    problem, working, itemsize = tile.problem, tile.working, tile.itemsize
    results = [
        Span(i, d.windows, d.out_stride, step)
        for i, (d, step) in enumerate(zip(problem.dimensions, tile.steps), 1)
    ]
    x = region(tile.spans, 0, places[0], itemsize)
    out = region(results, problem.base, places[1], itemsize)
    if working.startswith("float") or problem.stored != problem.dtype:
        x = converted(x, problem.stored, working, inward=True)
    if working.startswith("float"):
        out = converted(out, problem.result, working, inward=False)
    totals, blocks = [1, *problem.windows], [1, *tile.blocks]
    rule = _rule(problem, working, counts)
    return ReduceTable(as_grid(totals, blocks), x, out, Unit(name, working), table, rule)


def _rule(problem: Problem, working: str, counts: bool) -> Rule:
    own, itemsize = problem.statistic, STORED[working]
    floats, bits, kind = working.startswith("float"), f"uint{8 * itemsize}", own.reduction
    ones, sign = 256**itemsize - 1, 256**itemsize // 2
    if floats:
        flip, lowest = sign * (kind is MIN), np.inf if kind is MIN else -np.inf
    else:
        flip = lowest = sign * problem.dtype.startswith("int") ^ ones * (kind is MIN)
    fill = _lane(_stored(own.pad_value, problem.dtype), working if floats else problem.dtype)
    ignored = (
        _lane(MARKS[itemsize], bits) if counts else _lane(lowest if kind.selects else 0, working)
    )
    count = own.ddof if kind in (VAR, STD) else problem.taps
    least, count = [min(n, problem.taps + 2) for n in (own.min_count, count)] if floats else [0, 0]
    return Rule(
        np.r_[fill, ignored], _lane(flip, bits), _lane(0 if own.skip_nan else ones, bits),
        _lane(least, working), _lane(count, working), kind is MEAN, kind is STD,
        _lane(own.q, "float64"),
    )  # fmt: skip


def _stored(value: Any, dtype: str) -> Any:
    """A number as an array of `dtype` would hold it."""
    with np.errstate(over="ignore"):
        if dtype != "bfloat16":
            return np.array(value).astype(dtype)
        fraction, exponent = np.frexp(value)
        return np.float32(np.ldexp(np.round(fraction * 256) / 256, exponent))


def _lane(value: Any, dtype: str) -> np.ndarray:
    """A table's list of one word, which starts with `value`."""
    return np.full(8 // STORED[dtype], value, dtype).view(np.int64)
