"""Runs a lowering of `reduce` on one piece of the result at a time, which bounds its memory."""

from collections.abc import Callable
from math import prod

import numpy as np

from transom.geometry.sizes import known
from transom.lowering.pieces import piece
from transom.lowering.reduce.presence import with_counted_padding
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call

#: The elements of a piece's largest array: when run, and in a graph, which grows with the pieces.
_ELEMENTS, _TRACED_ELEMENTS = 2**20, 2**24


def in_pieces(
    lowering: Callable[..., Array], gathers: bool, run: Runner, b: Backend, call: Call, x: Array
) -> Array:
    """`lowering(run, b, call, x)` gets calls that have no padding but what is ignored.

    Args:
        gathers: Whether it copies out every tap of every window.
    """
    steps = b.tuning.steps(b.context, call, b.dtype(x))
    taps = prod(call.window) if gathers else 1
    most = _ELEMENTS if b.cpu and not steps.traced else _TRACED_ELEMENTS
    b.check_fits((taps,), b.dtype(x), "A window of {} elements")

    def compute(call: Call, x: Array) -> Array:
        axes = call.every_axis
        sizes = {dim: a.output_size for dim, a in enumerate(axes) if known(a.size, *a.pad)}
        # Without a patch matrix, a piece thinner than the window would be mostly halo.
        least = {dim: 1 if gathers else -(-axes[dim].extent // axes[dim].stride) for dim in sizes}
        excess = -(-prod(sizes.values()) * taps // most)
        cuttable = [dim for dim in call.result_order if dim in sizes and sizes[dim] > least[dim]]
        if excess <= 1 or not cuttable:
            return lowering(run, b, call, x)
        dim = cuttable[0]
        size, parts = sizes[dim], []
        step = max(size // excess, least[dim])
        for first in range(0, size, step):
            last = min(first + step, size)
            parts.append(compute(*piece(b, call, x, dim, axes[dim], first, last)))
        return b.concat(parts, dim)

    call, x = with_counted_padding(b, call, x)
    if not (gathers or (b.cpu and steps.in_place)):
        return lowering(run, b, call, x)
    with np.errstate(invalid="ignore", over="ignore"):  # Infinities are data like any other.
        return compute(call, x)
