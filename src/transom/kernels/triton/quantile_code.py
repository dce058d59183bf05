"""Small quantiles. Each thread sorts its window in registers, with a network of exchanges.

Triton drops the exchanges that lead to no rank that is wanted.
"""

from typing import Any

import triton
import triton.language as tl

from transom.kernels.triton.grid_code import dtype_of, lanes_at, locate
from transom.kernels.triton.windows_code import tap_at


@triton.jit
def _exchanged(values: tl.tuple, LOW: tl.constexpr, HIGH: tl.constexpr) -> Any:
    less, more = tl.minimum(values[LOW], values[HIGH]), tl.maximum(values[LOW], values[HIGH])
    values = values[:LOW] + (less,) + values[LOW + 1 :]
    return values[:HIGH] + (more,) + values[HIGH + 1 :]


@triton.jit
def _between(low: tl.tensor, high: tl.tensor, weight: tl.tensor) -> Any:
    """As NumPy interpolates, but an infinity stays one, and a weight of 0 gives just `low`."""
    gap = high - low
    near = tl.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    far = low * (1 - weight) + high * weight
    return tl.where(weight > 0, tl.where(tl.abs(gap) < float("inf"), near, far), low)


@triton.jit
def quantile(
    addresses: tl.tuple,
    count: tl.tensor,
    dims: tl.tuple,
    spans: tl.tuple,
    lane_strides: tl.tuple,
    V: tl.constexpr,
) -> None:
    """The addresses are those of the source and the target."""
    exists, coordinates, source, target = locate(count, dims, V)
    counts = tl.full([V.block, V.lanes], 0, tl.int32)
    spoiled = counts < 0
    values: tl.tuple = ()
    for nth in tl.static_range(len(V.picked)):
        offset, inside = tap_at(V.picked[nth], coordinates, spans, source, exists, V)
        pointers = lanes_at(addresses[0], dtype_of(V.source), offset[:, None], lane_strides[0], V)
        value = tl.load(pointers, inside[:, None], 0).to(dtype_of(V.partial))
        present = inside[:, None] & (value == value)
        counts += present.to(tl.int32)
        if not V.skips:
            spoiled |= value != value
        # Whatever takes no part sorts last.
        values = values + (tl.where(present, value, float("inf")),)
    for nth in tl.static_range(len(V.network)):
        values = _exchanged(values, V.network[nth][0], V.network[nth][1])
    low = tl.full([V.block, V.lanes], float("nan"), dtype_of(V.partial))
    high, weight = low, tl.zeros_like(low)
    for nth in tl.static_range(len(V.ranks)):
        chosen = (counts == V.ranks[nth][0]) & ~spoiled
        low = tl.where(chosen, values[V.ranks[nth][1]], low)
        if V.ranks[nth][2] > 0:
            high = tl.where(chosen, values[V.ranks[nth][1] + 1], high)
            weight = tl.where(chosen, tl.full(low.shape, V.ranks[nth][2], low.dtype), weight)
    pointers = lanes_at(addresses[1], dtype_of(V.target), target[:, None], lane_strides[1], V)
    tl.store(pointers, _between(low, high, weight).to(dtype_of(V.target)), exists[:, None])
