"""Winograd's F(4x4, 3x3) on the last two spatial axes: 36 products for each tile in place of 144.

Inputs (v) and weights (u) are transformed to 6x6 planes, each plane is one matrix product (m), and
the products are transformed back. Taps on any earlier axes join the channels in that product.

The interpolation points are 0, +-A, +-B and infinity. With A = 1 / B = 2 / 3 the rounding error is
a few times smaller than with the usual 1 and 2, at the same cost.
"""

from typing import Any

from transom.kernels.code.boxes import walk
from transom.kernels.code.convolution import convolution_kernel
from transom.kernels.code.jit import compiled, inlined
from transom.kernels.code.machine import length, linked, reader, stack, word
from transom.kernels.code.vectors import VECTOR, any_nan, load, size_of, splat, store
from transom.kernels.tables import Product, Winograd

A, B = 2 / 3, 3 / 2
_A2, _B2, _A3, _B3, _SQUARES = A**2, B**2, A**3, B**3, A**2 + B**2
_A_SCALE, _B_SCALE = 1 / (2 * _A2 * (_A2 - _B2)), 1 / (2 * _B2 * (_B2 - _A2))

_multiply = linked("product")
_winograd, _product = reader(Winograd), reader(Product)


@inlined
def _expand_weights(like: Any, to: int, pitch: int, source: int, step: int) -> None:
    g0, g1, g2 = load(like, source), load(like, source + step), load(like, source + 2 * step)
    even_a, odd_a = (g0 + g2 * _A2) * _A_SCALE, g1 * (A * _A_SCALE)
    even_b, odd_b = (g0 + g2 * _B2) * _B_SCALE, g1 * (B * _B_SCALE)
    store(to, g0)
    store(to + pitch, even_a + odd_a)
    store(to + 2 * pitch, even_a - odd_a)
    store(to + 3 * pitch, even_b + odd_b)
    store(to + 4 * pitch, even_b - odd_b)
    store(to + 5 * pitch, g2)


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
def _contract(bias: Any, to: int, pitch: int, source: int, step: int) -> Any:
    """Six products to four outputs. Returns their sum."""
    m0, m1, m2 = load(bias, source), load(bias, source + step), load(bias, source + 2 * step)
    source += 3 * step
    m3, m4, m5 = load(bias, source), load(bias, source + step), load(bias, source + 2 * step)
    even_a, odd_a, even_b, odd_b = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    y0, y1 = bias + m0 + even_a + even_b, bias + odd_a * A + odd_b * B
    y2, y3 = bias + even_a * _A2 + even_b * _B2, bias + m5 + odd_a * _A3 + odd_b * _B3
    store(to, y0)
    store(to + pitch, y1)
    store(to + 2 * pitch, y2)
    store(to + 3 * pitch, y3)
    return y0 + y1 + y2 + y3


@compiled
def _compute(
    zero: Any, table: int, box: int, x: int, weights: int, bias: int, out: int, scratch: int,
    new_slab: bool,
) -> bool:  # fmt: skip
    plan, half, wide = _winograd(table, 0), stack(), splat(zero)
    u, v, m = scratch + plan.u, scratch + plan.v, scratch + plan.m
    if new_slab:
        for at in range(0, plan.tap_bytes, VECTOR):
            for j in range(3):
                source = weights + at + j * plan.u_plane
                _expand_weights(wide, half + j * VECTOR, 3 * VECTOR, source, 3 * plan.u_plane)
            for i in range(6):
                to = u + at + 6 * i * plan.u_plane
                _expand_weights(wide, to, plan.u_plane, half + 3 * i * VECTOR, VECTOR)

    sources, tiles = walk(plan.x_tiles, box, scratch)
    targets = walk(plan.v_tiles, box, scratch)[0]
    for tile in range(tiles):
        for at in range(0, plan.channel_bytes, VECTOR):
            source, to = x + word(sources, tile) + at, v + word(targets, tile) + at
            for j in range(6):
                _expand_input(
                    wide, half + j * VECTOR, 6 * VECTOR, source + j * plan.x_column, plan.x_row
                )
            for i in range(6):
                _expand_input(
                    wide, to + 6 * i * plan.v_plane, plan.v_plane, half + 6 * i * VECTOR, VECTOR
                )

    offsets, width, panel_pitch = _product(plan.product, 0)
    starts, tiles = walk(plan.starts, box, scratch)
    sources, filters = walk(plan.m_tiles, box, scratch)[0], word(box, 2 * plan.filter_axis + 1)
    for i in range(36):
        left = (v + i * plan.v_plane, starts, tiles, offsets, length(offsets))
        right = (u + i * plan.u_plane, width, panel_pitch, filters)
        _multiply((zero,) + left + right + (0, m + i * plan.m_plane, sources))

    # An inf or NaN spreads over its whole tile, so any at all hands the call to the direct kernel.
    targets, suspect = walk(plan.out_tiles, box, scratch)[0], wide
    for tile in range(tiles):
        for at in range(0, filters * size_of(zero), VECTOR):
            source, to = m + word(sources, tile) + at, out + word(targets, tile) + at
            for j in range(6):
                _contract(
                    wide, half + j * VECTOR, 6 * VECTOR, source + j * plan.m_plane, 6 * plan.m_plane
                )
            for i in range(4):
                row = half + 6 * i * VECTOR
                total = _contract(
                    load(wide, bias + at), to + i * plan.out_row, plan.out_column, row, VECTOR
                )
                suspect = suspect + total * 0.0
    return not any_nan(suspect)


winograd = convolution_kernel(_compute)
