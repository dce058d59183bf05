"""The cost model that picks a convolution kernel.

Each estimate is the kernel's vector multiply-adds, counting the lanes and rows that it would
waste, plus the cost of copying its input and output into the order that it wants. It depends on
shapes, layout and the CPU's vector width alone, so a call gets the same kernel on every run.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

from transom.geometry.axis import Axis
from transom.kernels.cpu.conv import folding, kernel_grad, planar, winograd
from transom.kernels.cpu.conv.depthwise import depthwise
from transom.kernels.cpu.conv.direct import direct, weight_block
from transom.kernels.cpu.conv.problem import Problem
from transom.kernels.cpu.conv.strips import Strips
from transom.kernels.cpu.conv.tables import GEMM_ROWS, KERNEL, SLIDE_ROWS
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import pieces, round_up
from transom.kernels.cpu.tiles.regions import is_inside, positions_inside

#: Cycles to copy an element in a long run, in a transposed block, and by itself.
_RUN, _BLOCK, _ALONE = 0.2, 0.8, 1.8
#: Winograd rounds differently, so small calls, which it could not speed up much, stay exact.
_WINOGRAD_FROM = 1_000_000
#: A tile has a cell for each phase of the dilation, so with more it would be too large.
_MOST_PHASES = 36
#: What it costs to begin a line of strips.
_LINE = 100
#: What a job costs besides its tiles, and the most that are worth even estimating.
_JOB, _MOST_JOBS = 10_000, 64
#: Its planes overflow the level 2 cache, where the direct kernel's operands stay inside.
_WINOGRAD_PENALTY = 1.3
#: Cycles to write an element of its result, which the direct kernel does while it multiplies.
_UNHIDDEN = 1.5


class Kernel(NamedTuple):
    schedule: Callable[..., Any]
    cycles: Callable[[Problem], float]
    serves: Callable[[Problem], bool] = lambda p: True


def choose(p: Problem, algorithm: str) -> str:
    """The key in `KERNELS` for a value of `algorithm`. "direct" is any kernel but Winograd's."""
    if algorithm == "winograd":
        return algorithm
    costs = _forward_costs(p, algorithm)
    return min(costs, key=costs.__getitem__)


def folds(p: Problem, algorithm: str) -> bool:
    """Whether the adjoint of `p` is best as a product and a fold, and not a phase at a time."""
    if not folding.serves(p):
        return False
    if prod([len(axis.phases()) for axis in p.axes]) > _MOST_JOBS:
        return True
    costs = [_forward_costs(each.trimmed(), algorithm) for each in p.adjoint_phases()]
    return _folding(p) < sum([min(each.values()) + _JOB for each in costs])


def _forward_costs(p: Problem, algorithm: str) -> dict[str, float]:
    costs = _costs(KERNELS, p)
    # Winograd would copy and transform every plane between the taps of a dilated earlier axis.
    suits = all(a.extent == a.window >= a.stride for a in p.axes[:-2])
    suits &= prod([a.dilation for a in p.axes[-2:]]) <= _MOST_PHASES
    if algorithm == "direct" or not suits or costs["direct"] <= _WINOGRAD_FROM:
        costs.pop("winograd", None)
    return costs


def choose_gradient(p: Problem) -> str:
    """The key in `GRADIENT_KERNELS`."""
    costs = _costs(GRADIENT_KERNELS, p)
    return min(costs, key=costs.__getitem__)


def _costs(kernels: dict[str, Kernel], p: Problem) -> dict[str, float]:
    return {name: kernel.cycles(p) for name, kernel in kernels.items() if kernel.serves(p)}


def _turning() -> float:
    """Blocks are transposed no faster where wider vectors do twice the arithmetic."""
    return _BLOCK * max(target().vector // 32, 1)


def _copies(p: Problem, reading: float, writing: float) -> float:
    if p.planar and p.interleaved:
        writing = max(writing, _ALONE)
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


def _packing(p: Problem, turned: bool) -> float:
    """That of the weights, if they are packed in the call."""
    count = p.totals()[KERNEL] * p.groups * p.taps * p.depth * p.filters
    # A phase has every other tap, so those of a channels-first kernel are gathered one by one.
    each = 2 * _RUN if not turned else 2 * _ALONE if p.interleaved else _turning()
    return 0 if p.packed else count * each


def _direct(p: Problem) -> float:
    product = p.groups * _gemm(p, prod(p.positions), p.taps * p.depth)
    return product + _dense_copies(p) + _packing(p, p.planar)


def _folding(p: Problem) -> float:
    columns, rows = p.taps * p.depth, prod(p.positions)
    last = p.axes[-1]
    run = (last.window if last.dilation == 1 else 1) * (1 if p.planar else p.depth)
    adding = p.batch * rows * columns * (_RUN + (_RUN if run >= p.lanes else 2) + 8 / run)
    back = replace(
        p.transposed(), filters=columns, axes=tuple([Axis("", n, 1) for n in p.positions])
    )
    writing = p.batch * prod([axis.size for axis in p.axes]) * p.depth * 2 * _RUN
    product = _gemm(back, rows, p.filters) + _copies(back, _turning() if p.planar else 0, 0)
    return product + _packing(p, not p.planar) + adding + writing + 3 * _JOB


def _skips_padding(p: Problem) -> bool:
    return p.pads_with_zeros and 1 < p.taps <= 128 and not all(map(is_inside, p.axes))


def _inside(p: Problem) -> float:
    """The share of the products that are not with padding."""
    counts = [sum([len(positions_inside(a, tap)) for tap in range(a.window)]) for a in p.axes]
    return prod(counts) / (p.taps * prod(p.positions))


def _tapwise(p: Problem) -> float:
    rows, depth = prod(p.positions) * _inside(p), weight_block(p)[1]
    rows += 2 / (1 if p.per_example else p.batch)
    terms = p.taps * (depth + 6) * p.depth / depth
    product = p.groups * p.batch * rows * terms * max(pieces(p.filters, p.lanes), 1.3)
    return product + _dense_copies(p) + _packing(p, p.planar)


def _planar(p: Problem) -> float:
    positions = prod(p.positions) * (1 if p.per_example else p.batch)
    vectors = max(pieces(positions, p.lanes), 1.3) * (p.batch if p.per_example else 1)
    product = round_up(p.filters, GEMM_ROWS) * (p.taps * p.depth + 4) * vectors
    reading = _reading_rows(p) if p.taps > 1 or p.axes[-1].stride > 1 else _RUN
    patches = p.batch * prod(p.positions) * p.taps * p.depth * reading
    return (
        p.groups * (product + patches) + _copies(p, 0, _RUN) + p.interleaved * _packing(p, True) / 2
    )


def _reading_rows(p: Problem) -> float:
    """The cycles to copy an element of a channels-first input, so that windows are adjacent."""
    stride = p.axes[-1].stride
    return (
        1.5 * stride * _RUN + 12 / p.positions[-1]
        if stride <= 2 and p.positions[-1] >= 8
        else _ALONE
    )


def _winograd(p: Problem) -> float:
    t, vectors = winograd.Cells.of(p), pieces(p.filters, p.lanes)
    cells = prod(p.positions[:-2]) * prod(t.steps) * t.interleaved
    chunks = pieces(p.depth, t.depth)
    inputs = chunks * pieces(t.channels, p.lanes) * pieces(p.filters, t.filters)
    inputs *= prod([min(axis.stride, axis.window) for axis in p.axes[:-2]])
    cycles = p.batch * cells * (inputs * winograd.INPUT_CYCLES + vectors * winograd.OUTPUT_CYCLES)
    weights = winograd.READING_CYCLES if p.packed else winograd.WEIGHT_CYCLES
    cycles += (p.batch if p.per_example else 1) * chunks * t.terms * vectors * weights
    writing = 0 if p.planar else p.batch * prod(p.positions) * p.filters * _UNHIDDEN
    product = 36 * chunks * _gemm(p, cells, t.terms)
    return _WINOGRAD_PENALTY * (
        p.groups * (product + cycles + writing) + _dense_copies(p)
    ) + _packing(p, p.planar)


def _slides(strips: Strips) -> float:
    p = strips.p
    products = prod(map(round_up, p.totals(), strips.units))
    return products / p.lanes * (p.taps + 3 / p.depth) * strips.diagonals


def _across_groups(p: Problem) -> float:
    strips = Strips.of(p, True)
    p = strips.p

    def copy(count: int) -> float:
        if not p.planar and count == 1:
            return _RUN
        return _turning() if p.groups >= 8 and (p.planar or count >= 8) else _ALONE

    permuting = 0 if p.packed or strips.diagonals == 1 else 3 * p.taps * p.groups * strips.diagonals
    return 1.2 * _slides(strips) + _copies(p, copy(p.depth), copy(p.filters)) + permuting


def _along_rows(p: Problem) -> float:
    def copy(count: int) -> float:
        if p.planar or count * p.groups == 1:
            return _RUN + 8 / p.positions[-1]
        return _turning() if count * p.groups >= 8 else _ALONE

    reading = copy(p.depth) if p.axes[-1].stride == 1 else _ALONE
    reading = _reading_rows(p) if p.planar else reading
    lines = prod(p.totals()[:-1]) / p.depth / (1 if len(p.axes) == 1 else p.positions[-2])
    # Each filter reads every channel again, which is slow once a strip's input overflows level 1.
    spills = p.depth * SLIDE_ROWS * 2 * target().vector > 32 << 10
    product = (4 if spills else 1.4) * _slides(Strips.of(p, False)) + _LINE * lines
    return product + _copies(p, reading, copy(p.filters))


def _direct_grad(p: Problem) -> float:
    rows = round_up(p.taps * p.depth, GEMM_ROWS) * max(pieces(p.filters, p.lanes), 1.3)
    return p.groups * p.batch * prod(p.positions) * rows + _dense_copies(p)


def _tapwise_grad(p: Problem) -> float:
    """Each tap copies the input and the gradient again, and scatters a channels-first kernel."""
    copies = (1 if p.planar else 4) * p.taps * _dense_copies(p)
    scattering = 3 * _packing(p, True) if p.planar else 0
    return _inside(p) * (_direct_grad(p) + copies) + scattering + 2 * _JOB * p.taps


KERNELS = {
    "direct": Kernel(direct, _direct),
    "tapwise": Kernel(partial(direct, tapwise=True), _tapwise, _skips_padding),
    "depthwise": Kernel(partial(depthwise, across_groups=True), _across_groups),
    "few channels": Kernel(partial(depthwise, across_groups=False), _along_rows),
    "planar": Kernel(planar.planar, _planar, planar.serves),
    "winograd": Kernel(winograd.winograd, _winograd, lambda p: winograd.serves(p.axes)),
}
GRADIENT_KERNELS = {
    "direct": Kernel(kernel_grad.direct_grad, _direct_grad),
    "tapwise": Kernel(kernel_grad.tapwise_grad, _tapwise_grad, _skips_padding),
    "depthwise": Kernel(kernel_grad.depthwise_grad, _across_groups),
    "few filters": Kernel(
        kernel_grad.few_filters_grad,
        lambda p: _across_groups(kernel_grad.channels_as_groups(p)),
        lambda p: p.groups == 1,
    ),
}
