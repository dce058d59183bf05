"""The Triton kernel that `gram` schedules."""

from typing import Any

import triton
import triton.language as tl

from transom.kernels.triton.grid_code import dtype_of, unravel


@triton.jit
def _load(patches: tl.tensor, elements: tl.tensor, exists: tl.tensor, V: tl.constexpr) -> Any:
    """Some elements of some patches, in whole vectors."""
    lanes: tl.constexpr = V.lanes
    width: tl.constexpr = V.lanes * dtype_of(V.source).primitive_bitwidth // 8
    pointers = tl.multiple_of(patches[:, None] + elements[None, :], [width, width])
    return tl.load(tl.max_contiguous(pointers, [1, lanes]), exists[:, None], 0)


@triton.jit
def gram(
    addresses: tl.tuple, sizes: tl.tuple, rows: tl.tuple, columns: tl.tuple, V: tl.constexpr
) -> None:
    """Write one part of the sum for a tile on or below the diagonal, and its mirror image."""
    program = tl.program_id(0).to(dtype_of(V.offset))
    tile, matrix = program % sizes.tiles, program // sizes.tiles
    down = ((tl.sqrt(8 * tile.to(tl.float64) + 1) - 1) / 2).to(program.dtype)
    i = down * V.side + tl.arange(0, V.side)
    j = (tile - down * (down + 1) // 2) * V.side + tl.arange(0, V.side)
    # Past the edge of the matrix, other elements are read, and their sums are not stored.
    left = unravel(i % sizes.length, columns, V)[1]
    right = unravel(j % sizes.length, columns, V)[1]
    x = addresses[0].to(tl.int64).to(tl.pointer_type(dtype_of(V.source)))
    x += matrix % sizes.groups * sizes.group_stride
    begin = matrix // sizes.groups * sizes.rows_in_part
    last = tl.minimum(begin + sizes.rows_in_part, sizes.rows)
    total = tl.full([V.side, V.side], 0, tl.float32)
    while begin < last:
        partial = tl.full([V.side, V.side], 0, tl.float32)
        for step in tl.range(V.steps, num_stages=V.stages):
            numbers = begin + step * V.depth + tl.arange(0, V.depth)
            patches, exists = x + unravel(numbers, rows, V)[1], numbers < last
            a, b = _load(patches, left, exists, V), _load(patches, right, exists, V)
            partial = tl.dot(tl.trans(a), b, partial, V.precision)
        total += partial
        begin += V.steps * V.depth
    y = addresses[1].to(tl.int64).to(tl.pointer_type(tl.float32))
    y += matrix * sizes.length * sizes.length
    i, j = i[:, None], j[None, :]
    tl.store(y + i * sizes.length + j, total, (j <= i) & (i < sizes.length))
    tl.store(y + j * sizes.length + i, total, (j < i) & (i < sizes.length))
