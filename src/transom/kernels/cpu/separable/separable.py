"""The schedule of `conv_separable`, whose grid has the batch and the channels among its axes."""

from collections.abc import Sequence
from itertools import accumulate
from math import gcd, prod

from transom.geometry.arrangement import memory_order
from transom.geometry.axis import Axis
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.depthwise import tap_runs
from transom.kernels.cpu.conv.tables import SLIDE_TAPS
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.runtime.tables import ALIGNMENT
from transom.kernels.cpu.separable.tables import STRIP_ROWS, Pass, SeparableTable, TapRun
from transom.kernels.cpu.support import STORED
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import (
    TASK_CYCLES,
    Workspace,
    as_grid,
    count_tasks,
    cut_with_halos,
    odd_lines,
    round_up,
    traffic,
)
from transom.kernels.cpu.tiles.regions import AxisForm, compact, converted, region, whole
from transom.kernels.cpu.tiles.tables import Loop, Span
from transom.kernels.operand import Operand
from transom.spec.call import Call


def separable(call: Call, x: Operand, taps: Operand, out: Sequence[int]) -> Job:
    """The job, on the input, the taps and the result."""
    dtype, workspace = call.working or x.dtype, Workspace()
    axes, size = call.every_axis, STORED[dtype]
    totals = [1, *[axis.output_size for axis in axes]]
    order = memory_order([axis.size for axis in axes], x.strides)
    blocks, cycles = _cut(axes, order, size)

    forms = [compact(axes[i], blocks[i + 1], adjacent=True) for i in order]
    spans = [form.span(i + 1, x.strides[i]) for i, form in zip(order, forms)]
    spans, length = _lay_out(spans, blocks, size)
    firsts = [0, *accumulate(call.window, initial=0)]
    passes = [
        _pass(forms[at], spans[: at + 1], blocks, firsts[i] * size, size, workspace)
        for at, i in enumerate(order)
        if 0 < i <= call.rank
    ]
    # A strip reads all its vectors, even those that lie past the end.
    length += max([(STRIP_ROWS + SLIDE_TAPS) * p.strip_pitch + p.runs[-1].offset for p in passes])
    place = workspace.take(length)
    written = [Span(s.axis, totals[s.axis], out[s.axis - 1], s.pitch) for s in spans]
    weights = [whole(firsts[-1], taps.strides[0], size)]
    row = SeparableTable(
        as_grid(totals, blocks),
        converted(region(spans, 0, place, size), x.stored, dtype, True),
        converted(region(written, 0, place, size), call.result_dtype or dtype, dtype, False),
        length,
        converted(
            region(weights, 0, workspace.take(firsts[-1] * size), size), taps.stored, dtype, True
        ),
        passes,
    )
    return workspace.job(Unit("separable", dtype), row, count_tasks(totals, blocks), cycles)


def _cut(axes: Sequence[Axis], order: Sequence[int], size: int) -> tuple[list[int], float]:
    sizes, counts = [axis.size for axis in axes], [axis.output_size for axis in axes]
    totals, lanes = [1, *counts], target().vector // size

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        lengths = [compact(axis, n, adjacent=True).length(n) for axis, n in zip(axes, blocks[1:])]
        cycles = traffic(lengths, sizes, size, order) + traffic(blocks[1:], counts, size, order)
        elements = prod(lengths)
        for i in order:
            elements = elements // lengths[i] * blocks[i + 1]
            cycles += elements * (axes[i].window - 1) / lanes
        return prod(lengths) * size, count_tasks(totals, blocks) * (cycles + TASK_CYCLES)

    return cut_with_halos(totals, totals, {i + 1: 1 for i in order}, measure)


def _lay_out(spans: Sequence[Span], blocks: Sequence[int], size: int) -> tuple[list[Span], int]:
    """Short axes lie densely, and share vectors. A long row has an odd number of cache lines."""
    packed = []
    for span in reversed(spans):
        run = size * (blocks[span.axis] + span.halo)
        packed.append(span._replace(pitch=size, run_pitch=run))
        size, inner = run * span.runs, size
        if size >= 4 * ALIGNMENT > inner:
            size = odd_lines(size)
    return packed[::-1], size


def _pass(
    form: AxisForm, spans: Sequence[Span], blocks: Sequence[int], weight: int, size: int,
    workspace: Workspace,
) -> Pass:  # fmt: skip
    """The pass along the last of `spans`. The others lie outside it, and are filtered already."""
    vector, offsets = target().vector, form.tap_offsets(spans[-1])
    # Where taps lie whole vectors apart, a strip runs along their axis and shares their loads.
    spacing, length = gcd(*offsets.tolist()), blocks[spans[-1].axis] * spans[-1].pitch
    pitch = spacing if 0 < STRIP_ROWS * spacing <= length and spacing % vector == 0 else vector

    def work(depth: int) -> int:
        counts = [blocks[span.axis] for span in spans[: depth + 1]]
        return prod(counts[:-1]) * round_up(counts[-1] * spans[depth].pitch, STRIP_ROWS * pitch)

    # A line may take in outer axes and the halos between, but share no vector with the next line.
    depths = [i for i in range(len(spans)) if i == 0 or spans[i - 1].pitch % vector == 0]
    depth = min(reversed(depths), key=work)
    lines = workspace.walk([Loop(span.axis, span.pitch) for span in spans[:depth]], blocks)
    (taps,), counts, skip = tap_runs([offsets], 0, pitch)
    runs = list(
        map(TapRun, offsets[taps].tolist(), (weight + taps * size).tolist(), counts.tolist())
    )
    return Pass(lines, spans[depth].axis, spans[depth].pitch, pitch, skip * size, sorted(runs))
