"""The cost model: about how many cycles each convolution kernel would take for a problem.

Each estimate is the kernel's vector multiply-adds, counting the lanes and rows that it would
waste, plus the cost of copying its arrays into the order that it wants.
"""

from dataclasses import replace
from math import prod

from transom.geometry.axis import Axis
from transom.kernels.cpu.conv.direct import weight_block
from transom.kernels.cpu.conv.problem import Problem
from transom.kernels.cpu.conv.strips import Strips
from transom.kernels.cpu.conv.tables import GEMM_ROWS, KERNEL, SLIDE_ROWS
from transom.kernels.cpu.conv.winograd import INPUT_CYCLES, OUTPUT_CYCLES, WEIGHT_CYCLES, Cells
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import TASK_CYCLES, ceil_div, round_up
from transom.kernels.cpu.tiles.regions import positions_inside

#: Cycles to copy an element in a long run, in a transposed block, and by itself.
_RUN, _BLOCK, _ALONE = 0.2, 0.8, 1.8
#: Cycles to write an element between those of another phase, whose cache line must be fetched.
_SCATTERED = 4
#: Cycles to fetch one group's channels at a position, which lie between those of other groups.
_FETCH = 12
#: Cycles to add up the lanes of a vector.
_LANE_SUM = 4
#: Strips take so much longer than their multiply-adds, since they wait for their loads.
_LOADING = 1.2
#: A group's gradient holds two strips and their sums, which overflow a set of 16 registers.
_SPILLING = 1.8
#: A stride parts the taps that would share each shuffle of the lanes.
_SHUFFLING = 1.25
#: Without diagonals each filter loads every channel again, and with a stride nearly every tap does.
_RELOADING = 2.2, 3.6
#: What it costs to begin a line of strips, and what a job costs besides its tiles.
_LINE, JOB = 100, 10_000
#: Winograd's planes overflow the level 2 cache, where the direct kernel's operands stay inside.
_WINOGRAD_PENALTY = {1: 1.1, 2: 1.3}
#: It transposes each phase of a strided channels-first input by itself.
_PHASE_PENALTY = 1.45
#: Cycles to write an element of its result, which the direct kernel does while it multiplies.
_UNHIDDEN = 1.5


def _turning() -> float:
    """Blocks are transposed no faster where wider vectors do twice the arithmetic."""
    return _BLOCK * max(target().vector // 32, 1)


def _copies(p: Problem, reading: float, writing: float) -> float:
    if p.planar and p.interleaved:
        writing = max(writing, _SCATTERED)
    inputs = prod([min(axis.reach, axis.output_size * axis.window) for axis in p.axes]) * p.depth
    results = prod(p.positions) * p.phases * p.filters
    return p.batch * p.groups * (inputs * reading + results * writing)


def _dense_copies(p: Problem) -> float:
    def copy(count: int) -> float:
        if p.planar and count > 1:
            return _turning() if count >= 8 else _ALONE
        return _RUN if p.planar or p.groups == 1 else max(_RUN, _FETCH / count)

    # No tile of a dense kernel has more than one group.
    return _copies(p, copy(p.depth), copy(p.filters)) + (p.groups - 1) * TASK_CYCLES


def _gemm(p: Problem, rows: int, terms: int) -> float:
    """One group's matrix product. A microtile that is one vector wide waits for its own results."""
    vectors = ceil_div(p.filters, p.lanes)
    kernels, rows = (p.batch, rows) if p.per_example else (1, p.batch * rows)
    return kernels * round_up(rows, GEMM_ROWS) * (terms + 4) * max(vectors, 1.3)


def packing(p: Problem, turned: bool) -> float:
    """That of the weights, if they are packed in the call."""
    count = p.totals()[KERNEL] * p.groups * p.taps * p.depth * p.filters
    # A phase has every other tap, so those of a channels-first kernel are gathered one by one.
    each = 2 * _RUN if not turned else 2 * _ALONE if p.interleaved else _turning()
    return 0 if p.packed else count * each


def direct(p: Problem) -> float:
    product = p.groups * _gemm(p, prod(p.positions), p.taps * p.depth)
    return product + _dense_copies(p) + packing(p, p.planar)


def folding(p: Problem) -> float:
    """For the adjoint of `p`."""
    columns, rows = p.taps * p.depth, prod(p.positions)
    last = p.axes[-1]
    run = (last.window if last.dilation == 1 else 1) * (1 if p.planar else p.depth)
    elements = p.batch * rows * columns
    writing = _RUN if elements * p.itemsize < target().cache else _ALONE
    adding = elements * (writing + (_RUN if run >= p.lanes else 2) + 8 / run)
    points = tuple([Axis("", count, 1) for count in p.positions])
    back = replace(p.transposed(), filters=columns, axes=points)
    result = p.batch * prod([axis.size for axis in p.axes]) * p.depth * 2 * _RUN
    product = _gemm(back, rows, p.filters) + _copies(back, _turning() if p.planar else 0, 0)
    return product + packing(p, not p.planar) + adding + result + 3 * JOB


def _inside(p: Problem) -> float:
    """The share of the products that are not with padding."""
    counts = [sum([len(positions_inside(a, tap)) for tap in range(a.window)]) for a in p.axes]
    return prod(counts) / (p.taps * prod(p.positions))


def tapwise(p: Problem) -> float:
    rows, depth = prod(p.positions) * _inside(p), weight_block(p)[1]
    rows += 2 / (1 if p.per_example else p.batch)
    terms = p.taps * (depth + 6) * p.depth / depth
    product = p.groups * p.batch * rows * terms * max(ceil_div(p.filters, p.lanes), 1.3)
    return product + _dense_copies(p) + packing(p, p.planar)


def planar(p: Problem) -> float:
    positions = prod(p.positions) * (1 if p.per_example else p.batch)
    vectors = max(ceil_div(positions, p.lanes), 1.3) * (p.batch if p.per_example else 1)
    product = round_up(p.filters, GEMM_ROWS) * (p.taps * p.depth + 4) * vectors
    reading = _reading_rows(p) if p.taps > 1 or p.axes[-1].stride > 1 else _RUN
    reading *= 2 if p.taps > 1 and p.axes[-1].stride == 2 else 1  # Lines are fetched for each tap.
    patches = p.batch * prod(p.positions) * p.taps * p.depth * reading
    weights = packing(p, True) / 2 if p.interleaved else 0
    return p.groups * (product + patches) + _copies(p, 0, _RUN) + weights


def _reading_rows(p: Problem) -> float:
    """The cycles to copy an element of a channels-first input, so that windows are adjacent."""
    stride, row = p.axes[-1].stride, p.positions[-1]
    return 1.5 * stride * _RUN + 12 / row if stride <= 2 and row >= 8 else _ALONE


def _planes(axis: Axis) -> float:
    """Those that Winograd transforms along an earlier axis. A dilation makes its tiles overlap."""
    return axis.reach + (axis.extent - axis.window) * (axis.output_size // 16)


def winograd(p: Problem, rank: int) -> float:
    cells, vectors = Cells.of(p, rank), ceil_div(p.filters, p.lanes)
    in_plane, chunks = prod(cells.steps) * cells.interleaved, ceil_div(p.depth, cells.depth)
    count = prod(p.positions[:-rank]) * in_plane
    inputs = prod(map(_planes, p.axes[:-rank])) * in_plane
    inputs *= chunks * ceil_div(cells.channels, p.lanes) * ceil_div(p.filters, cells.filters)
    cycles = p.batch * (inputs * INPUT_CYCLES[rank] + count * vectors * OUTPUT_CYCLES[rank])
    cycles += p.totals()[KERNEL] * chunks * cells.terms * vectors * WEIGHT_CYCLES[rank]
    writing = 0 if p.planar else p.batch * prod(p.positions) * p.filters * _UNHIDDEN
    product = cells.points * chunks * _gemm(p, count, cells.terms)
    work = p.groups * (product + cycles + writing) + _dense_copies(p)
    work *= _PHASE_PENALTY if p.planar and p.axes[-1].stride > 1 else 1
    return _WINOGRAD_PENALTY[rank] * work + packing(p, p.planar)


def _slides(strips: Strips) -> float:
    p = strips.p
    products = prod(map(round_up, p.totals(), strips.units))
    return products / p.lanes * (p.taps + 3 * p.phases / p.depth) * strips.diagonals


def _waiting(strips: Strips, gradient: bool) -> float:
    """How much longer strips with groups in their lanes take than their multiply-adds."""
    p = strips.p
    strided = p.axes[-1].stride > 1
    if strips.diagonals > 1:  # All diagonals share their loads, and so keep the multipliers busy.
        spills = target().panel_vectors <= 2
        waiting = 1 if not gradient else _SPILLING if spills else _LOADING
        return waiting * _SHUFFLING if strided else waiting
    return _LOADING if p.depth == 1 else _RELOADING[strided or bool(p.upsampling)]


def across_groups(p: Problem, gradient: bool = False) -> float:
    return _across_groups(Strips.of(p, True), gradient)


def few_filters(p: Problem) -> float:
    strips = Strips.across_channels(p, gradient=False)
    sums = p.batch * prod(p.positions) * p.filters * _LANE_SUM
    return _LOADING * _slides(strips) + sums + _copies(p, _turning() if p.planar else _RUN, 0)


def _across_groups(strips: Strips, gradient: bool) -> float:
    p = strips.p

    def copy(count: int) -> float:
        if not p.planar and count == 1:
            return _RUN
        return _turning() if p.groups >= 8 and (p.planar or count >= 8) else _ALONE

    permuting = 0 if p.packed or strips.diagonals == 1 else 3 * p.taps * p.groups * strips.diagonals
    product = _waiting(strips, gradient) * _slides(strips)
    return product + _copies(p, copy(p.depth), copy(p.filters)) + permuting


def along_rows(p: Problem) -> float:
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


def direct_grad(p: Problem) -> float:
    rows = round_up(p.taps * p.depth, GEMM_ROWS) * max(ceil_div(p.filters, p.lanes), 1.3)
    return p.groups * p.batch * prod(p.positions) * rows + _dense_copies(p)


def tapwise_grad(p: Problem) -> float:
    """Each tap copies the input and the gradient again, and scatters a channels-first kernel."""
    copies = (1 if p.planar else 4) * p.taps * _dense_copies(p)
    scattering = 3 * packing(p, True) if p.planar else 0
    return _inside(p) * (direct_grad(p) + copies) + scattering + 2 * JOB * p.taps


def few_filters_grad(p: Problem) -> float:
    return _across_groups(Strips.across_channels(p, gradient=True), gradient=True)
