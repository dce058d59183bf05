"""GEMM, the matrix product under the dense kernels. Its left side is gathered through two lists.

Element `k` of row `r` is at `starts[r] + offsets[k]`. With positions for rows and taps for elements
that is a convolution of any rank, stride and dilation; the other way round it is its kernel
gradient. A microtile holds six rows by up to four vectors, and the right side is packed so
that it streams through. Long sums go in blocks, for the cache and for accuracy.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.compiler.registers import (
    add_outer,
    add_rows,
    clip_strip,
    filler,
    row_addresses,
    store_rows,
)
from transom.kernels.cpu.compiler.vectors import VECTOR, load, prefetch, size_of, splatter
from transom.kernels.cpu.conv.tables import COLD_LEFT, COLD_OUT, GEMM_ROWS
from transom.kernels.cpu.target import target

#: The most terms that are summed in registers at a stretch.
_BLOCK = 320
#: Fetching ahead is done between stretches of so many terms, which keeps the inner loop bare.
_STRETCH = 16
#: Rows of the right side that are further apart are not packed, and are not fetched ahead.
_WIDEST = target().panel_vectors * VECTOR
#: As `initial`: add to what the output holds.
ACCUMULATE = -1

_fill = filler(GEMM_ROWS)


def _panel(vectors: int, narrower: Any) -> Any:
    """Make the product with one panel of `vectors` vectors; `narrower` takes smaller ones."""
    splat = splatter(vectors)

    @compiled
    def multiply(
        zero: Any, size: int, x: int, starts: int, rows: int, offsets: int, depth: int,
        weights: int, pitch: int, initial: int, out: int, targets: int, cold: int, bounds: int,
    ) -> None:  # fmt: skip
        if narrower is not None and size <= (vectors - 1) * VECTOR:
            left = x, starts, rows, offsets, depth
            narrower(zero, size, *left, weights, pitch, initial, out, targets, cold, bounds)
            return
        wide, r0 = splat(zero), 0
        # The next block of weights is fetched at an even pace while this one is in use.
        ahead = due = weights + depth * pitch
        pace = pitch * GEMM_ROWS // (max(rows, 2 * GEMM_ROWS) - GEMM_ROWS) + 1
        pace = pace if pitch <= _WIDEST else 0
        while r0 < rows:
            r1, r2 = r0 + GEMM_ROWS, min(r0 + 2 * GEMM_ROWS, rows)
            sums = _fill(load(wide, initial) if initial > 0 else wide)
            sources = row_addresses(sums, x, starts + 8 * r0, rows - r0)
            for r in range(r1, r2 if cold & COLD_OUT else 0):
                at = 0
                while at < vectors * VECTOR:
                    prefetch(out + word(targets, r) + at)
                    at += 64
            k = 0
            while k < depth:
                stop = min(k + _STRETCH, depth)
                due += (stop - k) * pace
                while ahead < due:
                    prefetch(ahead)
                    ahead += 64
                for r in range(r1, r2 if cold & COLD_LEFT else 0):
                    prefetch(x + word(starts, r) + word(offsets, k))
                while k < stop:
                    row, at, k = load(wide, weights + k * pitch), word(offsets, k), k + 1
                    sums = add_outer(sums, sources, at, row)
            results = row_addresses(sums, out, targets + 8 * r0, rows - r0)
            if initial == ACCUMULATE:
                sums = add_rows(sums, results)
            if bounds:
                sums = clip_strip(sums, bounds)
            store_rows(results, sums)
            r0 = r1

    return multiply


_multiply: Any = None
for _vectors in range(1, target().panel_vectors + 1):
    _multiply = _panel(_vectors, _multiply)


@compiled
def gemm(
    zero: Any, x: int, starts: int, rows: int, offsets: int, depth: int, weights: int,
    width: int, pitch: int, panel_pitch: int, columns: int, initial: int, out: int,
    targets: int, cold: int, bounds: int,
) -> None:  # fmt: skip
    """Write `columns` sums, in whole vectors, at each `out + targets[r]`.

    `weights` holds panels of (depth, width), whose rows are `pitch` apart. The sums start from
    the row at `initial`, from zero if that is 0, or from the output if it is `ACCUMULATE`. Each
    microtile fetches for the next one what is `cold`, not yet in the cache. Any `bounds` are the
    address of two scalars that the results are clipped to.
    """
    panel, size = width * size_of(zero), columns * size_of(zero)
    blocks = (depth + _BLOCK - 1) // _BLOCK
    block, at = (depth + blocks - 1) // blocks, 0
    while at < size:
        k, start = 0, initial + at if initial > 0 else initial
        while k < depth:
            fetched = cold & (COLD_LEFT * (at == 0) + COLD_OUT * (k == 0))
            _multiply(
                zero, min(panel, size - at), x, starts, rows, offsets + 8 * k,
                min(block, depth - k), weights + k * pitch, pitch, start, out + at, targets,
                fetched, bounds if k + block >= depth else 0,
            )  # fmt: skip
            k, start = k + block, ACCUMULATE
        at, weights = at + panel, weights + panel_pitch
