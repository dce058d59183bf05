"""Cuts a call into tiles that fit the cache and share out well."""

from collections.abc import Callable, Sequence
from math import inf, log, prod
from typing import Any

from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.runtime.tables import ALIGNMENT
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.tables import Cut, Loop, Walk

#: Work is cut until there are this many tasks, or until they get shorter than `_SHORT`.
_TASKS = 16
_SHORT = 150_000
#: The first cut may leave shorter ones, since it lets a second thread in.
_SHORTEST = 30_000
#: Ctrl-C is heard only between tasks.
LONG = 50_000_000
#: What it costs to begin a task, and to begin reading or writing a new stretch of memory.
TASK_CYCLES = 1500
_STRETCH_CYCLES = 30


class Workspace:
    """Hands out aligned places in a thread's workspace, whose first line is the runtime's."""

    def __init__(self, start: int = ALIGNMENT) -> None:
        self.size = start

    def take(self, size: int) -> int:
        place = self.size
        self.size += round_up(size, ALIGNMENT)
        return place

    def walk(self, loops: Sequence[Loop], blocks: Sequence[int]) -> Walk:
        counts = [((blocks[a] - 1) * grow + halo) // unit + 1 for a, _, unit, grow, halo in loops]
        kept = [loop for loop, count in zip(loops, counts) if count > 1]
        return Walk(kept, self.take(8 * prod(counts)))

    def job(self, unit: Unit, row: tuple[Any, ...], tasks: int, cycles: float) -> Job:
        return Job(unit, row, tasks, int(cycles), self.size)


def ceil_div(total: int, block: int) -> int:
    """The quotient, rounded up."""
    return -(-total // block)


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def odd_lines(size: int) -> int:
    """Round up to an odd number of cache lines, so that rows so far apart use all cache sets."""
    return (ceil_div(size, ALIGNMENT) | 1) * ALIGNMENT


def count_tasks(totals: Sequence[int], blocks: Sequence[int]) -> int:
    return prod(map(ceil_div, totals, blocks))


def as_grid(totals: Sequence[int], blocks: Sequence[int]) -> list[Cut]:
    return list(map(Cut, totals, blocks))


def traffic(
    lengths: Sequence[int], totals: Sequence[int], itemsize: int, order: Sequence[int] = (),
    stretch_cycles: int = _STRETCH_CYCLES,
) -> float:  # fmt: skip
    """The cost of moving a tile of an array whose axes lie in memory in `order`, if given."""
    size, stretch = prod(lengths) * itemsize, itemsize
    for axis in reversed(order or range(len(lengths))):
        stretch *= lengths[axis]
        if lengths[axis] < totals[axis]:
            break
    return size / 16 + stretch_cycles * size / stretch


def cut(
    totals: Sequence[int],
    start: Sequence[int],
    units: dict[int, int],
    measure: Callable[[Sequence[int]], tuple[float, float]],
    budget: float,
) -> tuple[list[int], float]:
    """Shrink the tile `start` along the axes of `units`, in multiples of those, cheapest cut first.

    `measure(blocks)` gives the bytes that one tile touches and the cycles that all of them take.
    Returns the blocks and those cycles.
    """
    blocks = list(start)
    size, cycles = measure(blocks)
    if size > budget:
        # A tile must be a good deal larger than its halo, even if that overflows the cache.
        least = [min(block, units.get(axis, block)) for axis, block in enumerate(blocks)]
        budget = max(budget, 4 * measure(least)[0])
    while True:
        tasks = count_tasks(totals, blocks)
        shrink, needed = size > budget, size > budget or cycles > tasks * LONG
        short = (
            cycles < 2 * (tasks * _SHORT if tasks > 1 else _SHORTEST) and _unevenness(tasks) == 1
        )
        if not needed and (tasks >= _TASKS or short):
            return blocks, cycles
        options: list[tuple[float, int, list[int], float, float]] = []
        for axis, unit in units.items():
            for block in _smaller(totals[axis], blocks[axis], unit):
                trial = [*blocks[:axis], block, *blocks[axis + 1 :]]
                new_size, new_cycles = measure(trial)
                gain = size / new_size if shrink else count_tasks(totals, trial) / tasks
                if gain > 1:
                    uneven = _unevenness(count_tasks(totals, trial)) / _unevenness(tasks)
                    price = round(
                        log(new_cycles / cycles * (1 if shrink else uneven)) / log(gain), 3
                    )
                    options.append((price, len(options), trial, new_size, new_cycles))
        # More tasks help only as far as they even out the threads' shares, or get shorter.
        if not options or (not shrink and min(options)[0] > (0.8 if needed else 0.5 / tasks)):
            return blocks, cycles
        blocks, size, cycles = min(options)[2:]


def cut_with_halos(
    totals: Sequence[int],
    start: Sequence[int],
    units: dict[int, int],
    measure: Callable[[Sequence[int]], tuple[float, float]],
) -> tuple[list[int], float]:
    """`cut` for half the cache, or more where wide windows would make such tiles mostly halo."""
    uncut = measure(start)[1]
    for caches, tolerated in ((0.5, 1.3), (1, 1.7), (2, 2.2), (4, inf)):
        blocks, cycles = cut(totals, start, units, measure, caches * target().cache)
        if cycles <= tolerated * uncut:
            break
    return blocks, cycles


def _unevenness(tasks: int) -> float:
    """Threads mostly come in even numbers, and then an odd task leaves the others idle."""
    return round_up(tasks, 2) / tasks if tasks > 1 else 1


def _smaller(total: int, block: int, unit: int) -> list[int]:
    """Blocks of about a half and three quarters of `block` that cut `total` evenly."""
    count = ceil_div(total, block)
    blocks = {round_up(ceil_div(total, n), unit) for n in (2 * count, count + ceil_div(count, 3))}
    return sorted([smaller for smaller in blocks if smaller < block])
