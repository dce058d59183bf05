"""The schedules for medians and quantiles: a fixed network, the general one, or a histogram."""

from collections.abc import Sequence
from math import lcm, log2, prod

import numpy as np

from transom.kernels.cpu.reduce.dtypes import selecting_dtype
from transom.kernels.cpu.reduce.networks import sorting_pairs
from transom.kernels.cpu.reduce.problem import Problem
from transom.kernels.cpu.reduce.tables import BIN_BLOCK, NETWORKS, HistogramTable, NetworkTable
from transom.kernels.cpu.reduce.tiles import Costs, TileLayout, cut_tiles, job, width
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.support import STORED
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import Workspace, ceil_div
from transom.kernels.cpu.tiles.regions import AxisForm, compact, outer_sum, plain

#: Beyond so many taps, the general network's table and vectors leave the first cache far behind.
_MOST_SORTED = 1024
#: The cycles of the general network for an exchange and a tap in one register, and for a result.
_EXCHANGE, _TAP, _PICK = 2.5, 5, 12
#: The cycles of a histogram for each byte that is sorted, each count that changes, and a search.
_RADIX, _COUNT, _SEARCH = 9, 2.5, 60
#: A tile that is sorted into bins should hold no more than so many windows' worth of elements.
_SPARSEST = 24


def schedule(problem: Problem) -> Job:
    if _paired_axis(problem) is not None:
        return fixed_network(problem)
    return general_network(problem) if _sorts(problem) else histogram(problem)


def _sorts(problem: Problem) -> bool:
    """Whether a network is faster than a histogram."""
    return problem.taps <= _MOST_SORTED and _network_cycles(problem) <= _histogram_cycles(problem)


def gains_from(inside: Problem, whole: Problem) -> bool:
    """Whether the windows that padding leaves whole are faster by themselves."""
    return _paired_axis(inside) is not None or (_selects(inside) and _sorts(inside))


def _paired_axis(problem: Problem) -> int | None:
    """The axis along which one of `NETWORKS` takes two windows at a time, if one applies."""
    if problem.complete and problem.mask is None and problem.statistic.q == 0.5:
        for i, d in enumerate(problem.dimensions):
            if d.axis.window > 1:
                shape = d.axis.window, problem.taps // d.axis.window
                return i if shape in NETWORKS and d.axis.stride == d.axis.dilation == 1 else None
    return None


def _adjacent(problem: Problem) -> list[AxisForm]:
    return [compact(d.axis, d.windows, adjacent=True) for d in problem.dimensions]


def _rows(tile: TileLayout, unit: int, paired: int = -1) -> tuple[np.ndarray, int]:
    """The rows that cover a tile's results in the fewest steps of `unit` bytes, and their size."""
    first = min(
        range(paired + 1, len(tile.blocks)),
        key=lambda i: prod(tile.blocks[:i]) * (ceil_div(tile.run(i), unit) + 0.2),
    )
    starts = [np.arange(0, tile.blocks[i], 1 + (i == paired)) * tile.steps[i] for i in range(first)]
    return outer_sum(starts), tile.run(first)


def fixed_network(problem: Problem) -> Job:
    working, paired = selecting_dtype(problem.dtype, problem.result), _paired_axis(problem)
    assert paired is not None
    cycles = problem.taps**1.5 * STORED[working] / target().vector
    tile = cut_tiles(problem, working, _adjacent(problem), Costs(2 * STORED[working], 0, cycles))
    pitch, workspace = tile.steps[paired], Workspace()
    # The last of an odd number of rows is paired with what follows it.
    source, to = [workspace.take(tile.size + pitch + width()) for _ in range(2)]
    taps = tile.tap_offsets()[: problem.taps // problem.dimensions[paired].axis.window]
    table = NetworkTable(source, to, *_rows(tile, target().vector, paired), taps, pitch=pitch)
    return job(tile, "medians", table, workspace, (source, to), counts=False)


def _selects(problem: Problem) -> bool:
    """Whether every result is the element of one rank."""
    return problem.complete and not problem.statistic.rank(problem.taps)[1]


def _network_dtype(problem: Problem) -> str:
    return selecting_dtype(problem.dtype, problem.result) if _selects(problem) else problem.floats


def _network_cycles(problem: Problem) -> float:
    """The cycles of the general network for each result."""
    taps, itemsize = problem.taps, STORED[_network_dtype(problem)]
    lanes = min(target().vector // itemsize, prod([d.windows for d in problem.dimensions]))
    picking = 0 if _selects(problem) else _PICK
    return taps * (log2(taps) ** 2 / 4 * _EXCHANGE + _TAP) / lanes + picking


def general_network(problem: Problem) -> Job:
    working, selects = _network_dtype(problem), _selects(problem)
    costs = Costs(2 * STORED[working], 0, _network_cycles(problem))
    tile, workspace = cut_tiles(problem, working, _adjacent(problem), costs), Workspace()
    source, to = [workspace.take(tile.size + width()) for _ in range(2)]
    # Missing elements are sorted last, so a window that has some wants a lower rank.
    rank = problem.statistic.rank(problem.taps)[0]
    wanted = range(rank * problem.complete, min(rank + 2 - selects, problem.taps))
    pairs, places = sorting_pairs(problem.taps, wanted).ravel() * width(), problem.taps * width()
    rows, taps = _rows(tile, width()), tile.tap_offsets()
    table = NetworkTable(source, to, *rows, taps, pairs, workspace.take(places), rank)
    name = "selections" if selects else "quantiles"
    return job(tile, name, table, workspace, (source, to), counts=not selects)


def _slide(problem: Problem) -> tuple[float, int, int]:
    """The best way to slide: the counts that a step changes, its axis, and its windows.

    A step is the shortest that lands on the same lattice of taps.
    """
    options = []
    for i, d in enumerate(problem.dimensions):
        move = lcm(d.axis.stride, d.axis.dilation)
        shift, step = move // d.axis.dilation, move // d.axis.stride
        kept = max(d.axis.window - shift, 0) * problem.taps // d.axis.window
        if problem.mask is not None:
            rows = np.moveaxis(problem.mask, i, 0)
            kept = int((rows[shift:] & rows[: max(len(rows) - shift, 0)]).sum())
        options.append((2 * (problem.taps - kept + kept / ceil_div(d.windows, step)), i, step))
    return min(options)


def _histogram_costs(problem: Problem) -> Costs:
    itemsize, result = STORED[problem.floats], _SEARCH + _COUNT * _slide(problem)[0]
    if STORED[problem.dtype] == 1:
        return Costs(2 * itemsize, 4, result)
    # The more values a tile has beside a window's, the more empty bins a search must pass.
    size = max(3 * itemsize + 12, target().cache / 2 / (_SPARSEST * problem.taps))
    return Costs(size, _RADIX * itemsize, result)


def _histogram_cycles(problem: Problem) -> float:
    """The cycles of a histogram for each result, in tiles of which a third is halo."""
    costs = _histogram_costs(problem)
    return costs.result + 1.5 * costs.element * prod([d.axis.stride for d in problem.dimensions])


def _lines(tile: TileLayout, axis: int, step: int) -> Sequence[int]:
    """The offset and the number of windows of each line, one after the other."""
    blocks = [min(n, step) if i == axis else n for i, n in enumerate(tile.blocks)]
    firsts = np.indices(blocks).reshape(len(blocks), -1)
    counts = ceil_div(tile.blocks[axis] - firsts[axis], step)
    return np.column_stack([np.dot(tile.steps, firsts), counts]).ravel().tolist()


def histogram(problem: Problem) -> Job:
    axes = [d.axis for d in problem.dimensions]
    forms = [plain(axis) if axis.window > 1 else compact(axis, axis.output_size) for axis in axes]
    tile = cut_tiles(problem, problem.floats, forms, _histogram_costs(problem), vectors=False)
    (_, axis, step), taps, workspace = _slide(problem), tile.tap_offsets(), Workspace()
    elements, sorts = tile.size // tile.itemsize, STORED[problem.dtype] > 1
    bins, move = elements if sorts else 256, min(step, tile.blocks[axis]) * tile.steps[axis]
    source, to = workspace.take(tile.size), workspace.take(tile.size)
    table = HistogramTable(
        source, to, _lines(tile, axis, step), move, taps, np.setdiff1d(taps + move, taps),
        np.setdiff1d(taps, taps + move), elements, bins, workspace.take(4 * (bins + BIN_BLOCK)),
        workspace.take(bins * tile.itemsize), workspace.take(8 * elements) if sorts else 0,
        -128 if problem.dtype == "int8" else 0,
    )  # fmt: skip
    return job(tile, "histograms", table, workspace, (source, to), counts=True)
