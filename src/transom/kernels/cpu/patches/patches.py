"""Schedules for `patches` and `fold`, whose grid has the batch and the channels among its axes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, product
from math import prod

from transom.geometry.arrangement import memory_order
from transom.geometry.axis import Axis
from transom.geometry.runs import padded_runs
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.patches.tables import FoldAxis, FoldTable, PaddedRun, PatchesTable
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.support import STORED
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import (
    TASK_CYCLES,
    Workspace,
    as_grid,
    ceil_div,
    count_tasks,
    cut,
    traffic,
)
from transom.kernels.cpu.tiles.regions import (
    as_is,
    compact,
    conversion,
    converted,
    is_inside,
    lay_out,
    plain,
    region,
    whole,
)
from transom.kernels.cpu.tiles.tables import Span
from transom.kernels.operand import Operand
from transom.spec.call import Call

#: So much of the patches is converted at a time, which stays in the first cache until it is added.
_CONVERTED_BYTES = 16 << 10


def _by_axis(call: Call, strides: Sequence[int]) -> tuple[list[int], list[int]]:
    """The strides of canonical patches, as those of each axis's positions and taps."""
    cut_at = call.rank + 1
    return [*strides[:cut_at], strides[-1]], [0, *strides[cut_at:-1], 0]


def patches(call: Call, image: Operand, out: Sequence[int], filled: bool) -> list[Job]:
    """The jobs, on the image, an element to pad with if that is `filled`, and the result."""
    jobs = []
    for parts in product(*[axis.evenly_spaced() for axis in call.axes]):
        firsts, axes = zip(*parts)
        base = sum([first * stride for first, stride in zip(firsts, out[1:])])
        jobs.append(_even_patches(replace(call, axes=axes), image, out, base, filled))
    return jobs


def _even_patches(call: Call, image: Operand, out: Sequence[int], base: int, filled: bool) -> Job:
    x, itemsize = image.strides, image.itemsize
    axes, (position_strides, tap_strides) = call.every_axis, _by_axis(call, out)
    sizes, counts = [axis.size for axis in axes], [axis.output_size for axis in axes]
    totals, shape, workspace = [1, *counts], call.result_shape, Workspace()
    x_order, out_order = memory_order(sizes, x), memory_order(shape, out)
    # In the workspace, the axis that the result runs along is innermost, so that runs stay long.
    innermost = [*range(call.rank + 1), *range(1, call.rank + 2)][out_order[-1]]
    order = [i for i in x_order if i != innermost] + [innermost]
    in_place = order == x_order and all(map(is_inside, axes))

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        lengths = [compact(axis, n, even_taps=True).length(n) for axis, n in zip(axes, blocks[1:])]
        cycles = traffic(lengths, sizes, itemsize, x_order) + TASK_CYCLES
        cycles += 2 * traffic([*blocks[1:-1], *call.window, blocks[-1]], shape, itemsize, out_order)
        return prod(lengths) * itemsize, count_tasks(totals, blocks) * cycles

    blocks, cycles = cut(totals, totals, {i + 1: 1 for i in order}, measure, target().cache / 4)
    forms = [
        plain(axis) if in_place else compact(axis, n, even_taps=True)
        for axis, n in zip(axes, blocks[1:])
    ]
    spans = [forms[i].span(i + 1, x[i]) for i in order]
    spans, size = (as_is(spans), 0) if in_place else lay_out(spans, blocks, itemsize)
    written = []
    for i, span in zip(order, spans):
        written.append(Span(i + 1, counts[i], position_strides[i], forms[i].grow * span.pitch))
        if axes[i].window > 1:
            pitch = span.run_pitch if forms[i].runs > 1 else axes[i].dilation * span.pitch
            written.append(whole(axes[i].window, tap_strides[i], pitch))
    source = region(spans, 0, None if in_place else workspace.take(size), itemsize)
    row = PatchesTable(as_grid(totals, blocks), source, region(written, base, 0, itemsize), filled)
    return workspace.job(Unit("patches"), row, count_tasks(totals, blocks), cycles)


def fold(
    call: Call, patches: Operand, out: Sequence[int], base: int = 0, weights: Operand | None = None
) -> Job:
    """The job, on the patches, the result from `base` bytes into its array on, and any weights."""
    x, working = patches.strides, call.working or patches.dtype
    itemsize, written = STORED[working], call.result_dtype or working
    axes, (position_strides, tap_strides) = call.every_axis, _by_axis(call, x)
    sizes, counts = [axis.size for axis in axes], [axis.output_size for axis in axes]
    totals, workspace, out_order = [1, *sizes], Workspace(), memory_order(sizes, out)
    # The loops, positions then taps, go in the order in which the patches lie in memory.
    loops = [*counts, *[axis.window for axis in axes]]
    if weights is None and written == patches.stored and all(map(_is_tiled, axes)):
        starts = [axis.stride * stride for axis, stride in zip(axes, out)]
        return _copy(loops, position_strides + tap_strides, [*starts, *out], base, patches.itemsize)
    nest = memory_order(loops, position_strides + tap_strides)
    slots = [(nest.index(i), nest.index(i + len(axes))) for i in range(len(axes))]
    order = sorted(range(len(axes)), key=lambda i: max(slots[i]))
    rectangles = prod([_rectangles(axis, tap < at) for axis, (at, tap) in zip(axes, slots)])

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        read = [ceil_div(count * n, size) for count, n, size in zip(counts, blocks[1:], sizes)]
        cycles = 2 * traffic(read + loops[len(axes) :], loops, itemsize, nest)
        cycles += traffic(blocks[1:], sizes, itemsize, out_order)
        cycles += TASK_CYCLES + 200 * rectangles
        return prod(blocks) * itemsize, count_tasks(totals, blocks) * cycles

    blocks, cycles = cut(totals, totals, {i + 1: 1 for i in order}, measure, target().cache / 4)
    spans, size = lay_out([Span(i + 1, sizes[i], out[i]) for i in order], blocks, itemsize)
    weight_strides = [0, *(weights.strides if weights else [0] * call.rank), 0]
    rows = [
        FoldAxis(
            axis.window, axis.stride, axis.dilation, _sources(axis), position_strides[i],
            tap_strides[i], weight_strides[i], spans[order.index(i)].pitch, *slots[i],
        )
        for i, axis in enumerate(axes)
    ]  # fmt: skip
    sums = converted(region(spans, base, workspace.take(size), itemsize), written, working, False)
    inward = conversion(patches.stored, working, True)
    room = _CONVERTED_BYTES if inward else 0
    row = FoldTable(
        as_grid(totals, blocks), rows, sums, size, weights is not None, inward,
        workspace.take(room), room,
    )  # fmt: skip
    return workspace.job(Unit("fold", working), row, count_tasks(totals, blocks), cycles)


def _rectangles(axis: Axis, by_tap: bool) -> int:
    """About how many rectangles a tile has: one for each tap, or each window at its edges."""
    return axis.window if by_tap else min(axis.output_size, 2 * axis.extent // axis.stride + 1)


def _sources(axis: Axis) -> list[PaddedRun]:
    """The runs of the image that the padded axis holds, for each set of evenly spaced windows."""
    sources = []
    for first, even in axis.evenly_spaced():
        low, windows = even.pad[0], (first, even.output_size)
        if axis.repeats:
            runs = padded_runs(-low, even.reach - low, axis.size, axis.pad_mode)
            starts = accumulate([run.length for run in runs], initial=0)
            sources += [PaddedRun(*run, start, *windows) for run, start in zip(runs, starts)]
        else:
            sources.append(PaddedRun(0, axis.size, 1, low, *windows))
    return sources


def _is_tiled(axis: Axis) -> bool:
    """Whether every element is in just one window."""
    apart = axis.extent == axis.window and (axis.stride == axis.window or axis.output_size == 1)
    return apart and axis.pad[0] == 0 and axis.reach == axis.size and not axis.shifted


def _copy(
    shape: Sequence[int], x: Sequence[int], out: Sequence[int], base: int, itemsize: int
) -> Job:
    """The job that copies one strided array to another."""
    totals, orders = [1, *shape], [memory_order(shape, strides) for strides in (x, out)]

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        cycles = sum([traffic(blocks[1:], shape, itemsize, order) for order in orders])
        return prod(blocks) * itemsize, count_tasks(totals, blocks) * (2 * cycles + TASK_CYCLES)

    blocks, cycles = cut(totals, totals, {i + 1: 1 for i in orders[1]}, measure, target().cache / 4)
    source = as_is([Span(i + 1, size, x[i]) for i, size in enumerate(shape)])
    written = [span._replace(stride=stride) for span, stride in zip(source, out)]
    regions = region(source, 0, None, itemsize), region(written, base, 0, itemsize)
    row = PatchesTable(as_grid(totals, blocks), *regions, False)
    return Workspace().job(Unit("copy"), row, count_tasks(totals, blocks), cycles)
