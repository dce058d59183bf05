"""GEMM, the matrix product under the dense kernels. Its left side is gathered through two lists.

Element `k` of row `r` is at `starts[r] + offsets[k]`. With positions for rows and taps for elements
that is a convolution of any rank, stride and dilation; the other way round it is its kernel
gradient. A microtile holds six rows by up to four vectors, and the right side is packed so
that it streams through. Long sums go in blocks, for the cache and for accuracy.

Each shape of microtile has a microkernel, which is a unit, so a call compiles only those it uses.
A narrow microtile has too few sums to keep the processor busy. So where rows are neighbours in
memory, as a kernel gradient's are, it takes a group of them at each of its six addresses.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import call_at, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.compiler.microtile import (
    add_outer,
    add_rows,
    address_lister,
    move_addresses,
    prefetch_rows,
    store_rows,
)
from transom.kernels.cpu.compiler.registers import clip_strip, filler
from transom.kernels.cpu.compiler.vectors import VECTOR, load, prefetch, size_of, splatter
from transom.kernels.cpu.conv.tables import COLD_LEFT, COLD_OUT, GEMM_ROWS, Gemm
from transom.kernels.cpu.target import target

#: Fetching ahead is done between stretches of so many terms, which keeps the inner loop bare.
_STRETCH = 16
#: So many bytes can be asked for at once, and then the whole block is one stretch.
_BURST = 512
#: Rows of the right side that are further apart are not packed, and are not fetched ahead.
_WIDEST = target().panel_vectors * VECTOR
#: As `initial`: add to what the output holds.
ACCUMULATE = -1

_gemm = reader(Gemm)


@compiled
def _filled_up(entries: int, count: int, group: int, room: int, size: int) -> int:
    """Copy a list to `room`, and repeat its last `group` of entries until it has `size`."""
    for i in range(size):
        set_word(room, i, word(entries, i) if i < count else word(room, i - group))
    return room


def _microkernel(vectors: int, group: int = 1) -> Any:
    """Make the product with one panel of so many vectors."""
    height, splat = GEMM_ROWS * group, splatter(vectors)
    fill, list_sources = filler(height), address_lister(GEMM_ROWS, group)
    list_results = address_lister(height, 1)
    moves = vectors == 1 < group

    @compiled
    def multiply(
        zero: Any, x: int, starts: int, rows: int, offsets: int, depth: int, weights: int,
        pitch: int, initial: int, out: int, targets: int, cold: int, bounds: int,
    ) -> None:  # fmt: skip
        wide = splat(zero)
        # The next block of weights is fetched at an even pace while this one is in use.
        ahead = due = weights + depth * pitch
        pace = pitch * height // (max(rows, 2 * height) - height) + 1 if pitch <= _WIDEST else 0
        stretch = _STRETCH if cold & COLD_LEFT or pace * depth > _BURST else depth
        while rows > 0:
            if rows < height:
                starts = _filled_up(starts, rows, group, stack(), height)
                targets = _filled_up(targets, rows, group, stack(), height)
            sums = fill(load(wide, initial) if initial > 0 else wide)
            sources, last, k = list_sources(x, starts), 0, 0
            cold = cold if rows >= 2 * height else 0
            if cold & COLD_OUT:
                prefetch_rows(list_results(out, targets + 8 * height), wide)
            while k < depth:
                stop = min(k + stretch, depth)
                due += (stop - k) * pace
                while ahead < due:
                    prefetch(ahead)
                    ahead += 64
                if cold & COLD_LEFT:
                    prefetch_rows(list_sources(x + word(offsets, k), starts + 8 * height), zero)
                while k < stop:
                    at = word(offsets, k)
                    if moves:
                        sources, last, at = move_addresses(sources, at - last), at, 0
                    sums = add_outer(sums, sources, at, load(wide, weights + k * pitch))
                    k += 1
            results = list_results(out, targets)
            if initial == ACCUMULATE:
                sums = add_rows(sums, results)
            if bounds:
                sums = clip_strip(sums, bounds)
            store_rows(results, sums)
            starts, targets, rows = starts + 8 * height, targets + 8 * height, rows - height

    return multiply


gemm_1, gemm_2, gemm_3, gemm_4 = [_microkernel(vectors) for vectors in (1, 2, 3, 4)]
gemm_rows_1, gemm_rows_2 = [
    _microkernel(vectors, group=target().panel_vectors // vectors) for vectors in (1, 2)
]


@compiled
def gemm(
    zero: Any, table: int, x: int, starts: int, rows: int, offsets: int, depth: int, weights: int,
    columns: int, initial: int, out: int, targets: int, cold: int, bounds: int,
) -> None:  # fmt: skip
    """Write `columns` sums, in whole vectors, at each `out + targets[r]`.

    The sums start from the row at `initial`, from zero if that is 0, or from the output if it is
    `ACCUMULATE`. Each microtile fetches for the next one what is `cold`, not yet in the cache.
    Any `bounds` are the address of two scalars that the results are clipped to.
    """
    panel, pitch, panel_pitch, most, microkernels = _gemm(table, 0)
    size, blocks = columns * size_of(zero), (depth + most - 1) // most
    block, at = (depth + blocks - 1) // blocks, 0
    while at < size:
        multiply = word(microkernels, (min(panel, size - at) - 1) // VECTOR)
        k, start = 0, initial + at if initial > 0 else initial
        while k < depth:
            fetched = cold & (COLD_LEFT * (at == 0) + COLD_OUT * (k == 0))
            call_at(multiply, (
                x, starts, rows, offsets + 8 * k, min(block, depth - k), weights + k * pitch, pitch,
                start, out + at, targets, fetched, bounds if k + block >= depth else 0,
            ))  # fmt: skip
            k, start = k + block, ACCUMULATE
        at, weights = at + panel, weights + panel_pitch
