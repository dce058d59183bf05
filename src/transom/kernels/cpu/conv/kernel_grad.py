"""The kernel gradient's schedule. The problem's `out` is the gradient, its `weights` the result."""

from collections.abc import Sequence
from math import prod

import numpy as np

from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.direct import panels, windows
from transom.kernels.cpu.conv.problem import CHANNEL, EXAMPLE, FILTER, GROUP, KERNEL, SPACE, Problem
from transom.kernels.cpu.conv.tables import KernelGradTable, PartialSums
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import LONG, Workspace, as_grid, count_tasks, pieces, round_up
from transom.kernels.cpu.tiles.regions import lay_out, outer_sum, packing, region, window_starts
from transom.kernels.cpu.tiles.tables import Span

#: The partial sums take at most this many bytes.
_PARTIAL_BYTES = 8 << 20
#: One task adds up this much of each.
_SUMMED_BYTES = 16 << 10


def across_groups(p: Problem) -> bool:
    """Whether the lanes hold groups, since the filters of one would leave them empty."""
    return p.depth * p.filters <= min(2, p.groups // 4)


def _blocks(p: Problem) -> list[int]:
    blocks, size, cache = p.totals(), p.itemsize, target().cache
    if across_groups(p):
        blocks[KERNEL:EXAMPLE] = 1, p.lanes, 1, 1
        width = target().vector
    else:
        blocks[KERNEL:CHANNEL] = 1, 1, p.block_filters(1, 128)
        width = round_up(blocks[FILTER], p.panel) * size
        blocks[CHANNEL] = pieces(p.depth, pieces(p.depth, max(cache // (2 * p.taps * width), 1)))

    def touched() -> int:
        lengths = [packing(axis, n).length(n) for axis, n in zip(p.axes, blocks[SPACE:])]
        image = blocks[EXAMPLE] * prod(lengths) * blocks[GROUP] * blocks[CHANNEL] * size
        return image + prod(blocks[EXAMPLE:]) * (width + 8)

    # Only the outermost axis that is left may be cut short: the packed gradient has no gaps.
    for axis in range(EXAMPLE, len(blocks)):
        while blocks[axis] > 1 and touched() > cache / 2 and prod(blocks[EXAMPLE:]) > 64:
            blocks[axis] = pieces(blocks[axis], 2)
        if blocks[axis] > 1:
            break
    return blocks


def add_parts(dtype: str, parts: int, result_bytes: int) -> Job:
    """The job that sums so many partial results."""
    row = PartialSums(parts, result_bytes, _SUMMED_BYTES)
    tasks, cycles = pieces(result_bytes, _SUMMED_BYTES), (parts + 1) * result_bytes / 16
    return Workspace().job(Unit("add_parts", dtype), row, tasks, cycles)


def kernel_grad(p: Problem, result_bytes: int) -> tuple[Job, int]:
    """The job, and the number of partial results, each of `result_bytes`, that it writes."""
    totals, blocks, size, workspace = p.totals(), _blocks(p), p.itemsize, Workspace()
    if across_groups(p):
        kernel, lane_axis, width, panel_pitch = "depthwise_grad", GROUP, p.lanes, 0
        forms = [packing(axis, n) for axis, n in zip(p.axes, blocks[SPACE:])]
        spans, length = _in_lanes(p, p.x_spans(forms, 1), blocks)
        x = region(spans, 0, workspace.take(length), size)
        starts = outer_sum([form.tap_offsets(span) for form, span in zip(forms, spans[2:])])
        positions = window_starts(spans[:-2])
        spans, length = _in_lanes(p, p.out_spans(), blocks)
        grad = region(spans, 0, workspace.take(length), size)
        spans, out_bytes = _in_lanes(p, p.weight_spans(), blocks)
    else:
        kernel, lane_axis, width = "kernel_grad", FILTER, p.panel
        x, starts, positions = windows(p, blocks, workspace)
        grad, panel_pitch = panels(p, p.out_spans(), 0, blocks, workspace)
        spans, out_bytes = lay_out(p.weight_spans(), blocks, size, target().vector)
    out = region(spans, 0, workspace.take(out_bytes), size)
    targets = np.arange(len(starts)) * spans[-3].pitch

    tiles = count_tasks(totals[EXAMPLE:], blocks[EXAMPLE:])
    weight_blocks = count_tasks(totals[:EXAMPLE], blocks[:EXAMPLE])
    cycles = prod(totals[EXAMPLE:]) * (len(starts) + 8) * pieces(blocks[FILTER], p.lanes)
    wanted = max(pieces(16, weight_blocks), cycles // LONG)
    parts = max(min(tiles, wanted, _PARTIAL_BYTES // result_bytes), 1)
    # Where there is no room for more parts, tasks take turns at one, so that each stays short.
    waves, wave = min(pieces(cycles, 4 * LONG * parts), tiles // parts), weight_blocks * parts
    row = KernelGradTable(
        as_grid(totals, blocks), tiles, parts, waves, wave, result_bytes, x, grad, out, out_bytes,
        lane_axis, workspace.walk(positions, blocks), starts, targets, width, panel_pitch,
    )  # fmt: skip
    job = workspace.job(Unit(kernel, p.dtype), row, waves * wave, weight_blocks * cycles)
    return job._replace(wave=wave), parts


def _in_lanes(p: Problem, spans: Sequence[Span], blocks: Sequence[int]) -> tuple[list[Span], int]:
    """Lay out spans whose last but one is the group, with a whole vector of groups innermost."""
    *rest, group, last = spans
    return lay_out([*rest, last, group._replace(grow=0, halo=p.lanes - 1)], blocks, p.itemsize)
