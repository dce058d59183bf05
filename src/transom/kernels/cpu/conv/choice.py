"""The cost model that picks a convolution kernel.

Each estimate is the kernel's vector multiply-adds, counting the lanes and rows that it would
waste, plus the cost of copying its input and output into the order that it wants. It depends on
shapes, layout and the CPU's vector width alone, so a call gets the same kernel on every run.
"""

from collections.abc import Callable
from functools import partial
from math import prod

from transom.kernels.cpu.conv import planar, winograd
from transom.kernels.cpu.conv.depthwise import depthwise, lanes_and_strips
from transom.kernels.cpu.conv.direct import direct
from transom.kernels.cpu.conv.problem import Problem
from transom.kernels.cpu.conv.tables import GEMM_ROWS, SLIDE_ROWS
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import pieces, round_up

SCHEDULES: dict[str, Callable[[Problem], Job]] = {
    "direct": direct,
    "depthwise": partial(depthwise, across_groups=True),
    "few channels": partial(depthwise, across_groups=False),
    "planar": planar.planar,
    "winograd": winograd.winograd,
}
#: Cycles to copy an element in a long run, in a transposed block, and by itself.
_RUN, _BLOCK, _ALONE = 0.2, 0.8, 1.8
#: Winograd rounds differently, so small calls, which it could not speed up much, stay exact.
_WINOGRAD_FROM = 1_000_000
#: Its planes overflow the level 2 cache, where the direct kernel's operands stay inside.
_WINOGRAD_PENALTY = 1.3
#: Cycles to write an element of its result, which the direct kernel does while it multiplies.
_UNHIDDEN = 1.5


def choose(p: Problem, algorithm: str) -> str:
    """The key in `SCHEDULES` for a value of `algorithm`. "direct" is any kernel but Winograd's."""
    if algorithm == "winograd":
        return algorithm
    costs = {"direct": _direct(p), "depthwise": _across_groups(p), "few channels": _along_rows(p)}
    if planar.serves(p):
        costs["planar"] = _planar(p)
    # Winograd would copy and transform every plane between the taps of a dilated earlier axis.
    suits = winograd.serves(p.axes) and all(a.extent == a.window >= a.stride for a in p.axes)
    if algorithm != "direct" and suits and costs["direct"] > _WINOGRAD_FROM:
        costs["winograd"] = _WINOGRAD_PENALTY * _winograd(p)
    return min(costs, key=costs.__getitem__)


def _turning() -> float:
    """Blocks are transposed no faster where wider vectors do twice the arithmetic."""
    return _BLOCK * max(target().vector // 32, 1)


def _copies(p: Problem, reading: float, writing: float) -> float:
    inputs = prod([min(axis.reach, axis.output_size * axis.window) for axis in p.axes]) * p.depth
    return p.batch * p.groups * (inputs * reading + prod(p.positions) * p.filters * writing)


def _dense_copies(p: Problem) -> float:
    def copy(count: int) -> float:
        if p.planar and count > 1:
            return _turning() if count >= 8 else _ALONE
        return _RUN if p.planar or p.groups == 1 else max(_RUN, 4 / count)

    return _copies(p, copy(p.depth), copy(p.filters))


def _gemm(p: Problem, rows: int, terms: int) -> float:
    """One group's matrix product. A microtile that is one vector wide waits for its own results."""
    vectors = pieces(p.filters, p.lanes)
    kernels, rows = (p.batch, rows) if p.per_example else (1, p.batch * rows)
    return kernels * round_up(rows, GEMM_ROWS) * (terms + 4) * max(vectors, 1.3)


def _direct(p: Problem) -> float:
    return p.groups * _gemm(p, prod(p.positions), p.taps * p.depth) + _dense_copies(p)


def _planar(p: Problem) -> float:
    positions = prod(p.positions) * (1 if p.per_example else p.batch)
    vectors = max(pieces(positions, p.lanes), 1.3) * (p.batch if p.per_example else 1)
    product = round_up(p.filters, GEMM_ROWS) * (p.depth + 4) * vectors
    strided = any(axis.stride > 1 for axis in p.axes)
    return p.groups * product + _copies(p, _ALONE if strided else _RUN, _RUN)


def _winograd(p: Problem) -> float:
    t, vectors = winograd.Cells.of(p), pieces(p.filters, p.lanes)
    cells = prod(p.positions[:-2]) * prod(t.cells)
    inputs = pieces(t.channels, p.lanes) * pieces(p.filters, t.filters)
    inputs *= prod([min(axis.stride, axis.window) for axis in p.axes[:-2]])
    cycles = p.batch * cells * (inputs * winograd.INPUT_CYCLES + vectors * winograd.OUTPUT_CYCLES)
    weights = winograd.READING_CYCLES if p.packed else winograd.WEIGHT_CYCLES
    cycles += (p.batch if p.per_example else 1) * t.terms * vectors * weights
    writing = 0 if p.planar else p.batch * prod(p.positions) * p.filters * _UNHIDDEN
    return p.groups * (36 * _gemm(p, cells, t.terms) + cycles + writing) + _dense_copies(p)


def _slides(p: Problem, across_groups: bool) -> float:
    products = prod(map(round_up, p.totals(), lanes_and_strips(p, across_groups)[2]))
    return products / p.lanes * (p.taps + 3 / p.depth)


def _across_groups(p: Problem) -> float:
    def copy(count: int) -> float:
        if not p.planar and count == 1:
            return _RUN
        return _turning() if p.groups >= 8 and (p.planar or count >= 8) else _ALONE

    return 1.2 * _slides(p, True) + _copies(p, copy(p.depth), copy(p.filters))


def _along_rows(p: Problem) -> float:
    def copy(count: int) -> float:
        if p.planar or count * p.groups == 1:
            return _RUN + 8 / p.positions[-1]
        return _turning() if count * p.groups >= 8 else _ALONE

    reading = copy(p.depth) if p.axes[-1].stride == 1 else _ALONE
    # Each filter reads every channel again, which is slow once a strip's input overflows level 1.
    spills = p.depth * SLIDE_ROWS * 2 * target().vector > 32 << 10
    return (4 if spills else 1.4) * _slides(p, False) + _copies(p, reading, copy(p.filters))
