"""Winograd's minimal filtering on the last two spatial axes: 36 products for a cell of 6x6 inputs.

A 3x3 window gets 4x4 outputs from them, where the direct kernel needs 144 products: that is
F(4x4, 3x3). The same six points serve any side from 2 to 5, with `7 - side` outputs along it.
A cell may also be a single row of six, which saves less but has far less to transform.

Inputs (v) and weights (u) are transformed to a plane for each element of a cell, each plane is one
matrix product (m), and the products are transformed back. The phases of a stride, the pieces of a
long window, and taps on any earlier axes join the channels in that product. A dilated axis has a
cell for each phase of the dilation.

The interpolation points are 0, +-A, +-B and infinity. With A = 1 / B = 2 / 3 the rounding error is
smaller than with the usual 1 and 2, at the same cost.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import length, linked, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import VECTOR, any_nan, load, size_of, splat, store
from transom.kernels.cpu.conv.gemm_code import ACCUMULATE
from transom.kernels.cpu.conv.tables import CHANNEL, FILTER, WinogradTable, WinogradWeights
from transom.kernels.cpu.tiles.grid_code import walk

A, B = 2 / 3, 3 / 2
_A2, _B2, _SQUARES = A**2, B**2, A**2 + B**2
_A_SCALE, _B_SCALE = 1 / (2 * _A2 * (_A2 - _B2)), 1 / (2 * _B2 * (_B2 - _A2))
#: The pitch of the rows of a half-transformed cell.
_ROW = 6 * VECTOR

_multiply, _transform = linked("gemm"), linked("winograd_weights")
_winograd, _weights = reader(WinogradTable), reader(WinogradWeights)


@inlined
def _expand_weights(zeros: Any, taps: int, to: int, pitch: int, source: int, step: int) -> None:
    """Evaluate the polynomial whose coefficients are the taps at the six points."""
    g0, g1 = load(zeros, source), load(zeros, source + step)
    g2 = load(zeros, source + 2 * step) if taps > 2 else zeros
    last = load(zeros, source + (taps - 1) * step)
    even_a, odd_a, even_b, odd_b = g2, g1, g2, g1
    if taps > 3:
        g3 = load(zeros, source + 3 * step)
        g4 = load(zeros, source + 4 * step) if taps > 4 else zeros
        even_a, odd_a, even_b, odd_b = g2 + g4 * _A2, g1 + g3 * _A2, g2 + g4 * _B2, g1 + g3 * _B2
    even_a, odd_a = (g0 + even_a * _A2) * _A_SCALE, odd_a * (A * _A_SCALE)
    even_b, odd_b = (g0 + even_b * _B2) * _B_SCALE, odd_b * (B * _B_SCALE)
    store(to, g0)
    store(to + pitch, even_a + odd_a)
    store(to + 2 * pitch, even_a - odd_a)
    store(to + 3 * pitch, even_b + odd_b)
    store(to + 4 * pitch, even_b - odd_b)
    store(to + 5 * pitch, last)


@inlined
def _expand_input(like: Any, to: int, pitch: int, source: int, step: int) -> None:
    d0, d1, d2 = load(like, source), load(like, source + step), load(like, source + 2 * step)
    source += 3 * step
    d3, d4, d5 = load(like, source), load(like, source + step), load(like, source + 2 * step)
    even_a, odd_a, even_b, odd_b = d4 - d2 * _B2, d3 - d1 * _B2, d4 - d2 * _A2, d3 - d1 * _A2
    store(to, d0 + d4 - d2 * _SQUARES)
    store(to + pitch, even_a + odd_a * A)
    store(to + 2 * pitch, even_a - odd_a * A)
    store(to + 3 * pitch, even_b + odd_b * B)
    store(to + 4 * pitch, even_b - odd_b * B)
    store(to + 5 * pitch, d1 + d5 - d3 * _SQUARES)


@inlined
def _contract(bias: Any, outputs: int, to: int, pitch: int, source: int, step: int) -> Any:
    """Six products to some outputs. Returns a sum that is finite only if they all are."""
    m0, m1, m2 = load(bias, source), load(bias, source + step), load(bias, source + 2 * step)
    source += 3 * step
    m3, m4, m5 = load(bias, source), load(bias, source + step), load(bias, source + 2 * step)
    even_a, odd_a, even_b, odd_b = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    total = bias + m0 + even_a + even_b
    store(to, total)
    last = bias + odd_a * A + odd_b * B
    if outputs > 2:
        store(to + pitch, last)
        total, last = total + last, bias + even_a * _A2 + even_b * _B2
        if outputs > 3:
            store(to + 2 * pitch, last)
            total, last = total + last, bias + odd_a * (A * _A2) + odd_b * (B * _B2)
            if outputs > 4:
                store(to + 3 * pitch, last)
                total, last = total + last, bias + even_a * (_A2 * _A2) + even_b * (_B2 * _B2)
    last = last + m5
    store(to + (outputs - 1) * pitch, last)
    return total + last


@compiled
def winograd_weights(zero: Any, table: int, taps: int, u: int) -> None:
    """Transform the planes at `taps` to those at `u`, which may be the same place."""
    (rows, columns, tap_bytes, plane), half, zeros = _weights(table, 0), stack(), splat(zero)
    for at in range(0, tap_bytes, VECTOR):
        if rows == 1:
            _expand_weights(zeros, columns, u + at, plane, taps + at, plane)
            continue
        for j in range(columns):
            source = taps + at + j * plane
            _expand_weights(zeros, rows, half + j * VECTOR, _ROW, source, columns * plane)
        for i in range(6):
            _expand_weights(zeros, columns, u + at + 6 * i * plane, plane, half + i * _ROW, VECTOR)


@compiled
def winograd(
    zero: Any, table: int, tile: int, x: int, weights: int, bias: int, out: int, workspace: int,
    failed: int,
) -> None:  # fmt: skip
    plan, half, zeros = _winograd(table, 0), stack(), splat(zero)
    u, v, m = weights, workspace + plan.v, workspace + plan.m
    rows, columns, _, u_plane = _weights(plan.weights, 0)
    v_plane, m_plane, channel = plan.v_plane, plan.m_plane, word(tile, 2 * CHANNEL)

    sources, cells = walk(plan.x_cells, tile, workspace)
    targets = walk(plan.v_cells, tile, workspace)[0]
    for cell in range(cells):
        for at in range(0, plan.channel_bytes, VECTOR):
            source, to = x + word(sources, cell) + at, v + word(targets, cell) + at
            if rows == 1:
                _expand_input(zeros, to, v_plane, source, plan.x_column)
                continue
            for j in range(6):
                column = source + j * plan.x_column
                _expand_input(zeros, half + j * VECTOR, _ROW, column, plan.x_row)
            for i in range(6):
                _expand_input(zeros, to + 6 * i * v_plane, v_plane, half + i * _ROW, VECTOR)

    starts, cells = walk(plan.starts, tile, workspace)
    sources, filters = walk(plan.m_cells, tile, workspace)[0], word(tile, 2 * FILTER + 1)
    if plan.u:
        u = workspace + plan.u
        _transform((zero, plan.weights, weights, u))
    for i in range(6 if rows == 1 else 36):
        _multiply((
            zero, plan.gemm, v + i * v_plane, starts, cells, plan.offsets, length(plan.offsets),
            u + i * u_plane, filters, ACCUMULATE if channel else 0, m + i * m_plane, sources, 0, 0,
        ))  # fmt: skip
    if channel + word(tile, 2 * CHANNEL + 1) < plan.depth:
        return

    # An inf or NaN spreads over its whole cell, so any at all hands the call to the direct kernel.
    targets, suspect = walk(plan.out_cells, tile, workspace)[0], zeros
    for cell in range(cells):
        for at in range(0, filters * size_of(zero), VECTOR):
            source, to = m + word(sources, cell) + at, out + word(targets, cell) + at
            start = load(zeros, bias + at)
            if rows == 1:
                total = _contract(start, 7 - columns, to, plan.out_column, source, m_plane)
                suspect = suspect + total * 0.0
                continue
            for j in range(6):
                _contract(
                    zeros, 7 - rows, half + j * VECTOR, _ROW, source + j * m_plane, 6 * m_plane
                )
            for i in range(7 - rows):
                there, row = to + i * plan.out_row, half + i * _ROW
                total = _contract(start, 7 - columns, there, plan.out_column, row, VECTOR)
                suspect = suspect + total * 0.0
    if any_nan(suspect):
        set_word(failed, 0, 1)
