"""GEMM, the matrix product under the dense kernels. Its left side is gathered through two lists.

Element `k` of row `r` is at `starts[r] + offsets[k]`. With positions for rows and taps for elements
that is a convolution of any rank, stride and dilation; the other way round it is its kernel
gradient. A microtile holds six rows by up to four vectors, and the right side is packed so
that it streams through. Long sums go in blocks, for the cache and for accuracy.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.compiler.vectors import (
    VECTOR,
    broadcast,
    load,
    prefetch,
    size_of,
    splatter,
    store,
)
from transom.kernels.cpu.conv.tables import GEMM_ROWS
from transom.kernels.cpu.target import target

#: The most terms that are summed in registers at a stretch.
_BLOCK = 320
#: Fetching ahead is done between stretches of so many terms, which keeps the inner loop bare.
_STRETCH = 16
#: Rows of the right side that are further apart are not packed, and are not fetched ahead.
_WIDEST = target().panel_vectors * VECTOR
#: As `initial`: add to what the output holds.
ACCUMULATE = -1


def _panel(vectors: int, narrower: Any) -> Any:
    """Make the product with one panel of `vectors` vectors; `narrower` takes smaller ones."""
    splat = splatter(vectors)

    @compiled
    def multiply(
        zero: Any, size: int, x: int, starts: int, rows: int, offsets: int, depth: int,
        weights: int, pitch: int, initial: int, out: int, targets: int, cold: int,
    ) -> None:  # fmt: skip
        if narrower is not None and size <= (vectors - 1) * VECTOR:
            left = x, starts, rows, offsets, depth
            narrower(zero, size, *left, weights, pitch, initial, out, targets, cold)
            return
        wide, r0 = splat(zero), 0
        # The next block of weights is fetched at an even pace while this one is in use.
        ahead = due = weights + depth * pitch
        pace = pitch * GEMM_ROWS // max(rows - 5, 6) + 1 if pitch <= _WIDEST else 0
        while r0 < rows:
            # A short last microtile repeats its last row.
            r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
            r4, r5 = min(r0 + 4, rows - 1), min(r0 + 5, rows - 1)
            x0, x1, x2 = x + word(starts, r0), x + word(starts, r1), x + word(starts, r2)
            x3, x4, x5 = x + word(starts, r3), x + word(starts, r4), x + word(starts, r5)
            a0 = a1 = a2 = a3 = a4 = a5 = load(wide, initial) if initial > 0 else wide
            k = 0
            while k < depth:
                stop = min(k + _STRETCH, depth)
                due += (stop - k) * pace
                while ahead < due:
                    prefetch(ahead)
                    ahead += 64
                for r in range(r0 + GEMM_ROWS, min(r0 + 2 * GEMM_ROWS, rows) if cold else 0):
                    prefetch(x + word(starts, r) + word(offsets, k))
                while k < stop:
                    row, at, k = load(wide, weights + k * pitch), word(offsets, k), k + 1
                    a0 = a0 + broadcast(wide, x0 + at) * row
                    a1 = a1 + broadcast(wide, x1 + at) * row
                    a2 = a2 + broadcast(wide, x2 + at) * row
                    a3 = a3 + broadcast(wide, x3 + at) * row
                    a4 = a4 + broadcast(wide, x4 + at) * row
                    a5 = a5 + broadcast(wide, x5 + at) * row
            y0, y1, y2 = out + word(targets, r0), out + word(targets, r1), out + word(targets, r2)
            y3, y4, y5 = out + word(targets, r3), out + word(targets, r4), out + word(targets, r5)
            if initial == ACCUMULATE:
                a0, a1, a2 = a0 + load(wide, y0), a1 + load(wide, y1), a2 + load(wide, y2)
                a3, a4, a5 = a3 + load(wide, y3), a4 + load(wide, y4), a5 + load(wide, y5)
            store(y0, a0)
            store(y1, a1)
            store(y2, a2)
            store(y3, a3)
            store(y4, a4)
            store(y5, a5)
            r0 += GEMM_ROWS

    return multiply


_multiply: Any = None
for _vectors in range(1, target().panel_vectors + 1):
    _multiply = _panel(_vectors, _multiply)


@compiled
def gemm(
    zero: Any, x: int, starts: int, rows: int, offsets: int, depth: int, weights: int,
    width: int, pitch: int, panel_pitch: int, columns: int, initial: int, out: int,
    targets: int, cold: int,
) -> None:  # fmt: skip
    """Write `columns` sums, in whole vectors, at each `out + targets[r]`.

    `weights` holds panels of (depth, width), whose rows are `pitch` apart. The sums start from
    the row at `initial`, from zero if that is 0, or from the output if it is `ACCUMULATE`. If
    the left side is `cold`, not yet in the cache, each microtile fetches the next one's.
    """
    panel, size = width * size_of(zero), columns * size_of(zero)
    blocks = (depth + _BLOCK - 1) // _BLOCK
    block, at = (depth + blocks - 1) // blocks, 0
    while at < size:
        k, start = 0, initial + at if initial > 0 else initial
        while k < depth:
            _multiply(
                zero, min(panel, size - at), x, starts, rows, offsets + 8 * k,
                min(block, depth - k), weights + k * pitch, pitch, start, out + at, targets,
                cold and at == 0,
            )  # fmt: skip
            k, start = k + block, ACCUMULATE
        at, weights = at + panel, weights + panel_pitch
