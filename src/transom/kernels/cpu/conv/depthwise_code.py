"""Convolution, and its kernel gradient, for groups with too few filters to fill a vector.

The lanes are neighbouring groups (depthwise convolution), or neighbouring positions along the last
spatial axis (few channels, or channels first). A strip is eight such vectors in a line, and taps
that follow one another along that line share their loads.

For a few filters over many channels, the lanes are channels, which are added up at the end.

A small group may have a lane for each of its channels. Its matrix of weights is then applied one
diagonal at a time, as a depthwise convolution, and in between the strip's lanes change places. In
the order of a Gray code that takes one shuffle, and the last one brings every lane home.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import (
    clear,
    length,
    linked,
    reader,
    set_word,
    stack,
    word,
)
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.compiler.registers import (
    clip_strip,
    filler,
    prefetch_strip,
    slider,
    store_strip,
    strip_loader,
    sum_lanes,
)
from transom.kernels.cpu.compiler.vectors import (
    VECTOR,
    broadcast,
    load,
    size_of,
    splat,
    splatter,
    store,
)
from transom.kernels.cpu.conv.tables import (
    SLIDE_ROWS,
    SLIDE_TAPS,
    Border,
    DepthwiseTable,
    Permutation,
    TapRun,
)
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid_code import walk
from transom.kernels.cpu.tiles.tables import Walk

_depthwise, _run, _border, _permutation = map(reader, (DepthwiseTable, TapRun, Border, Permutation))
_fill_strip, _permute, _walk = filler(SLIDE_ROWS), linked("permute"), reader(Walk)


@compiled
def _list_runs(table: int, tile: int, line: int, workspace: int) -> int:
    """List the runs that meet more than padding in this line. Returns the end of the list."""
    plan = _depthwise(table, 0)
    end = workspace + plan.needed
    for i in range(length(plan.runs)):
        inside = True
        for j in range(length(plan.borders)):
            axis, indices, limits = _border(plan.borders, j)
            position = word(tile, 2 * axis) + word(workspace + _walk(indices, 0).place, line)
            inside &= word(limits, 2 * i) <= position < word(limits, 2 * i + 1)
        set_word(end, 0, i)
        end += 8 * inside
    return end


def _strips(
    across_groups: bool, gradient: bool, lanewise: bool, grouped: bool = False,
    summed: bool = False, narrower: Any = None,
) -> Any:  # fmt: skip
    """Make the loop over strips that lie side by side, in pairs if `narrower` takes the odd one.

    Unless it is `lanewise`, all lanes share their weights, or for a gradient their strip.
    Lanes that are `summed` give one scalar for each row.
    """
    slide, load_strip = slider(SLIDE_TAPS, lanewise, gradient, grouped), strip_loader(lanewise)
    fetch, width = load if lanewise else broadcast, 1 if narrower is None else 2
    splat, step = splatter(width), width * VECTOR
    weight_step, out_step = step * across_groups, step * (lanewise or not gradient)

    @compiled
    def strips(
        zero: Any, table: int, runs: int, end: int, x: int, weights: int, bias: int, out: int,
        vectors: int, position: int, rows: int,
    ) -> None:  # fmt: skip
        plan, zeros = _depthwise(table, 0), splat(zero)
        while vectors >= width:
            strip, at = _fill_strip(zeros if gradient else fetch(zeros, bias)), runs
            if gradient:
                strip = load_strip(out, plan.out_pitch, strip, rows)
            if across_groups:
                for i in range(length(plan.x_ahead)):
                    prefetch_strip(x + word(plan.x_ahead, i), plan.x_pitch, strip)
                if plan.out_ahead:
                    prefetch_strip(out + plan.out_ahead, plan.out_pitch, strip)
            while at < end:
                run, at = _run(plan.runs, word(at, 0)), at + 8
                given = (
                    x + run.offset, plan.x_pitch, weights + run.weight, plan.tap_pitch, run.taps,
                    plan.diagonals, plan.diagonal_pitch,
                )  # fmt: skip
                first, stop = run.first - position, min(run.stop - position, rows + run.taps - 1)
                if not across_groups or (first <= 0 and stop >= SLIDE_ROWS + run.taps - 1):
                    strip = slide(strip, given)
                elif first < stop:
                    strip = slide(strip, given + (rows, first, stop))
            if summed:
                store_strip(out, plan.out_pitch, sum_lanes(strip), rows)
            elif not gradient:
                if plan.bounds:
                    strip = clip_strip(strip, plan.bounds)
                store_strip(out, plan.out_pitch, strip, rows)
            x, out, vectors = x + step, out + out_step, vectors - width
            weights, bias = weights + weight_step, bias + weight_step
        if narrower is not None and vectors:
            narrower(zero, table, runs, end, x, weights, bias, out, vectors, position, rows)

    return strips


def _paired(**kind: bool) -> Any:
    """Two strips at once halve the work on tables and addresses, where the registers hold them."""
    single = _strips(**kind)
    return _strips(**kind, narrower=single) if target().panel_vectors > 2 else single


def _convolution(strips: Any) -> Any:
    """Make the loop over a tile's lines of strips."""

    @compiled
    def lines(
        zero: Any, table: int, tile: int, x: int, weights: int, bias: int, out: int, workspace: int,
        _failed: int,
    ) -> None:  # fmt: skip
        plan, end = _depthwise(table, 0), 0
        starts, count = walk(plan.starts, tile, workspace)
        shifts = walk(plan.weights, tile, workspace)[0]
        targets = walk(plan.targets, tile, workspace)[0]
        for i in range(length(plan.borders)):
            walk(_border(plan.borders, i).indices, tile, workspace)
        vectors = (word(tile, 2 * plan.lane_axis + 1) * size_of(zero) + VECTOR - 1) // VECTOR
        rows = (word(tile, 2 * plan.strip_axis + 1) + plan.strip_unit - 1) // plan.strip_unit
        for line in range(count):
            if line == 0 or length(plan.borders):
                end = _list_runs(table, tile, line, workspace)
            shift, row = word(shifts, line), 0
            while row < rows:
                strips(
                    zero, table, workspace + plan.needed, end,
                    x + word(starts, line) + row * plan.x_pitch, weights + shift, bias + shift,
                    out + word(targets, line) + row * plan.out_pitch, vectors,
                    word(tile, 2 * plan.strip_axis) + row, rows - row,
                )  # fmt: skip
                row += SLIDE_ROWS

    return lines


def _gradient(strips: Any) -> Any:
    lines = _convolution(strips)

    @compiled
    def add_tile(
        zero: Any, table: int, tile: int, x: int, grad: int, sums: int, workspace: int
    ) -> None:
        """A tile is summed apart, because one long sum would lose digits."""
        plan, zeros = _depthwise(table, 0), splat(zero)
        own = workspace + plan.sums
        clear(own, plan.weight_bytes)
        lines(zero, table, tile, x, own, 0, grad, workspace, 0)
        if plan.permutation:
            _permute((zero, plan.permutation, own, own))
        for at in range(0, plan.weight_bytes, VECTOR):
            store(sums + at, load(zeros, sums + at) + load(zeros, own + at))

    return add_tile


depthwise = _convolution(_paired(across_groups=True, gradient=False, lanewise=True))
grouped = _convolution(_strips(across_groups=True, gradient=False, lanewise=True, grouped=True))
few_channels = _convolution(_paired(across_groups=False, gradient=False, lanewise=False))
few_filters = _convolution(_paired(across_groups=True, gradient=False, lanewise=True, summed=True))
depthwise_grad = _gradient(_paired(across_groups=True, gradient=True, lanewise=True))
grouped_grad = _gradient(_strips(across_groups=True, gradient=True, lanewise=True, grouped=True))
#: With the channels of one group in the lanes, which share the gradient of each of its few filters.
few_filters_grad = _gradient(_paired(across_groups=True, gradient=True, lanewise=False))


@compiled
def permute(zero: Any, table: int, source: int, to: int) -> None:
    (places, sources, targets), held, size = _permutation(table, 0), stack(), size_of(zero)
    for i in range(length(places)):
        for j in range(length(sources)):
            store(held + j * size, load(zero, source + word(places, i) + word(sources, j)))
        for j in range(length(sources)):
            store(to + word(places, i) + word(targets, j), load(zero, held + j * size))
