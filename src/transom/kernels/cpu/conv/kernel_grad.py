"""The kernel gradient's schedules. A problem's `out` is the gradient, its `weights` the result."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.depthwise import lay_out_tile, to_diagonals
from transom.kernels.cpu.conv.direct import panels, windows
from transom.kernels.cpu.conv.gemm import gemm
from transom.kernels.cpu.conv.problem import WIDE, Problem
from transom.kernels.cpu.conv.strips import Strips
from transom.kernels.cpu.conv.tables import (
    CHANNEL,
    EXAMPLE,
    FILTER,
    GEMM_ROWS,
    SPACE,
    DirectGradTable,
    KernelGradTable,
    PartialSums,
    Permutation,
)
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import (
    LONG,
    TASK_CYCLES,
    Workspace,
    as_grid,
    ceil_div,
    count_tasks,
    cut,
    round_up,
)
from transom.kernels.cpu.tiles.regions import as_is, compact, converted, lay_out, outer_sum, region
from transom.kernels.cpu.tiles.tables import Region

#: The partial sums take at most this many bytes.
_PARTIAL_BYTES = 8 << 20
#: One task adds up this much of each.
_SUMMED_BYTES = 16 << 10
#: A product of so few rows reads the gradient where it lies, if its positions are so many bytes
#: apart at most. Further apart, they would crowd into a few sets of the level 1 cache.
_FEW_ROWS, _SHORT_PITCH = 96, 512


def direct_grad(p: Problem, room: int) -> list[Job]:
    if p.is_pointwise and p.filters < min(p.depth, WIDE):  # Fill the microtile's vectors.
        return [job.on(1, 0) for job in direct_grad(p.transposed(), room)]
    (blocks, cycles), size, workspace = _cut(p), p.itemsize, Workspace()
    x, taps, channels, positions = windows(p, blocks, workspace)
    starts, spans = outer_sum([taps, channels]), p.out_spans()
    pitch = p.panel * size
    if _reads_gradient_in_place(p, len(starts)):
        grad = region(as_is(spans), p.out.base, None, size)
        pitch, panel_pitch = p.groups * p.filters * size, pitch
    else:
        grad, panel_pitch = panels(p, spans, p.out.base, blocks, workspace)
    spans = p.weight_spans(blocks[CHANNEL], p.taps_last)
    spans, length = lay_out(spans, blocks, size, target().vector)
    out = region(spans, p.weights.base, workspace.take(length), size)
    rows = np.arange(len(starts))
    targets = (rows.reshape(-1, p.taps).T.ravel() if p.taps_last else rows) * spans[-3].pitch
    product = gemm(p, pitch, panel_pitch, starts=starts)
    own = DirectGradTable(product, workspace.walk(positions, blocks), starts, targets)
    return _job(p, blocks, cycles, room, workspace, x, grad, out, length, "direct_grad", own)


def _reads_gradient_in_place(p: Problem, rows: int) -> bool:
    """Whether it is one panel as it is, or so few `rows` read it that packing would not pay."""
    spans, filters = p.out_spans(), p.groups * p.filters
    packed = lay_out(spans, p.totals(), p.itemsize)[0]
    if p.out.stored or not all(a.stride == b.pitch or a.size == 1 for a, b in zip(spans, packed)):
        return False
    seldom = rows <= _FEW_ROWS and filters * p.itemsize <= _SHORT_PITCH
    return p.filters % p.lanes == 0 and (filters == p.panel or seldom)


def _cut(p: Problem) -> tuple[list[int], float]:
    totals, size, cache = p.totals(), p.itemsize, target().cache
    filters = p.least_filters
    channel_bytes = p.taps * round_up(filters, p.panel) * size
    channels = min(p.block_channels(channel_bytes, cache / 4), max(cache // channel_bytes, 1))
    blocks = [1, 1, 1, filters, channels, *totals[EXAMPLE:]]

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        examples, space, channels = blocks[EXAMPLE], blocks[SPACE:], blocks[CHANNEL]
        lengths = [compact(axis, n).length(n) for axis, n in zip(p.axes, space)]
        positions, vectors = examples * prod(space), ceil_div(blocks[FILTER], p.lanes)
        task: float = round_up(p.taps * channels, GEMM_ROWS) * (positions + 16) * vectors
        task += p.traffic(examples, lengths, channels, False) + TASK_CYCLES
        task += p.traffic(examples, space, blocks[FILTER], True)
        touched = examples * prod(lengths) * channels * size
        touched += positions * (vectors * target().vector + 8)
        return touched, count_tasks(totals, blocks) * task

    # Only the outermost axis that is left may be cut short: the packed gradient has no gaps.
    for axis in range(EXAMPLE, len(blocks)):
        while blocks[axis] > 1 and measure(blocks)[0] > cache / 2 and prod(blocks[EXAMPLE:]) > 64:
            blocks[axis] = ceil_div(blocks[axis], 2)
        if blocks[axis] > 1:
            break
    return cut(totals, blocks, {axis: 1, CHANNEL: 16, FILTER: p.panel}, measure, inf)


def tapwise_grad(p: Problem, _room: int) -> list[Job]:
    """A job for each tap that meets more than padding, which writes that tap of the result."""
    return [job for each in p.each_tap() for job in direct_grad(each, 0)]


def depthwise_grad(p: Problem, room: int) -> list[Job]:
    strips = Strips.of(p, True)
    return _in_strips(strips, room, "grouped_grad" if strips.diagonals > 1 else "depthwise_grad")


def few_filters_grad(p: Problem, room: int) -> list[Job]:
    return _in_strips(Strips.across_channels(p, gradient=True), room, "few_filters_grad")


def _in_strips(strips: Strips, room: int, unit: str) -> list[Job]:
    (blocks, cycles), workspace = strips.cut(gradient=True), Workspace()
    tile = lay_out_tile(strips, blocks, workspace, workspace)
    length = tile.table.weight_bytes
    own = tile.table._replace(sums=workspace.take(length))
    if strips.diagonals > 1:
        places, rows, diagonals = to_diagonals(strips, own)
        own = own._replace(permutation=Permutation(places, diagonals, rows))
    parts = tile.x.region, tile.out.region, tile.weights.region, length, unit, own
    return _job(strips.p, blocks, cycles, room, workspace, *parts)


def _job(
    p: Problem, blocks: Sequence[int], cycles: float, room: int, workspace: Workspace,
    x: Region, grad: Region, out: Region, out_bytes: int, unit: str, own: Any,
) -> list[Job]:  # fmt: skip
    """The job in which `unit` adds up tiles. It writes `row.parts` results, `room` apart.

    With no `room` there is just one. The job's slots are those of the input and the gradient.
    """
    totals = p.totals()
    tiles = count_tasks(totals[EXAMPLE:], blocks[EXAMPLE:])
    weight_blocks = count_tasks(totals[:EXAMPLE], blocks[:EXAMPLE])
    each = int(cycles) // weight_blocks + 1
    wanted = max(16 // weight_blocks, each // LONG)
    parts = max(min(tiles, wanted, room and _PARTIAL_BYTES // room), 1)
    # Where there is no room for more parts, tasks take turns at one, so that each stays short.
    waves, wave = min(ceil_div(each, 4 * LONG * parts), tiles // parts), weight_blocks * parts
    x = converted(x, p.x.stored or p.dtype, p.dtype, inward=True)
    grad = converted(grad, p.out.stored or p.dtype, p.dtype, inward=True)
    row = KernelGradTable(
        as_grid(totals, blocks), tiles, parts, waves, wave, room, x, grad, out, out_bytes,
        Unit(unit, p.dtype), own,
    )  # fmt: skip
    job = workspace.job(Unit("kernel_grad"), row, waves * wave, cycles)
    return [job._replace(wave=wave if waves > 1 else 0).on(0, 1)]


def add_parts(dtype: str, parts: int, result_bytes: int) -> Job:
    """The job that sums so many partial results."""
    row = PartialSums(parts, result_bytes, _SUMMED_BYTES)
    tasks, cycles = ceil_div(result_bytes, _SUMMED_BYTES), (parts + 1) * result_bytes / 16
    return Workspace().job(Unit("add_parts", dtype), row, tasks, cycles)
