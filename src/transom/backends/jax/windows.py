"""XLA's windowed reductions, and a fold by its general padding, on canonical arrays."""

import itertools
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from transom.backends.jax.context import Context
from transom.geometry.sizes import known
from transom.lowering.pooling import drifts
from transom.spec.backend import Array
from transom.spec.call import Call

#: Up to this many taps, one step for each beats working one axis at a time.
_MOST_PADDED_TAPS = 64


def unsupported_fold(context: Context, call: Call, dtype: str) -> str | None:
    if call.repeats or any(axis.stride > 1 for axis in call.axes):
        return "padded taps suit windows a step apart, and padding with zeros"
    if not 1 < prod(call.window) <= _MOST_PADDED_TAPS:
        return "the window does not suit a step for each tap"
    if reason := _unfit_axes(call):
        return reason
    if any(max(axis.pad) > axis.size for axis in call.axes):
        return "XLA cannot cut more from a tap than it has"
    return None


def unsupported_pool(context: Context, call: Call, dtype: str) -> str | None:
    if call.return_indices:
        return "JAX's windowed reductions give no indices"
    if "float" not in dtype or any(axis.dilation > 1 for axis in call.axes):
        return "JAX differentiates windowed reductions of floats, without dilation"
    return _unfit_axes(call) or (None if call.op.selects else drifts(prod(call.window), dtype))


def _unfit_axes(call: Call) -> str | None:
    if any(not known(*axis.pad, axis.size) or min(axis.pad) < 0 for axis in call.axes):
        return "JAX needs known sizes here, and cannot crop"
    return None


def max_pool(b: Any, call: Call, x: Array) -> Array:
    return _reduce(call, x, -np.inf, lax.max)


def sum_pool(b: Any, call: Call, x: Array) -> Array:
    return _reduce(call, x, 0.0, lax.add)


def _reduce(call: Call, x: Array, start: float, combine: Any) -> Array:
    return lax.reduce_window(
        x,
        np.array(start, x.dtype),
        combine,
        (1, *call.window, 1),
        (1, *[axis.stride for axis in call.axes], 1),
        [(0, 0), *[(a.pad[0], max(a.reach - a.size - a.pad[0], 0)) for a in call.axes], (0, 0)],
    )


def fold(b: Any, call: Call, patches: Array) -> Array:
    """Pad or crop each tap to its place in the image. XLA fuses their sum into one loop."""
    total, positions = None, (slice(None),) * (call.rank + 1)
    for offsets in itertools.product(*[range(size) for size in call.window]):
        starts = [i * axis.dilation - axis.pad[0] for i, axis in zip(offsets, call.axes)]
        pads = [(at, a.size - at - a.output_size, 0) for at, a in zip(starts, call.axes)]
        tap = patches[positions + offsets]
        placed = lax.pad(tap, np.zeros((), tap.dtype), [(0, 0, 0), *pads, (0, 0, 0)])
        total = placed if total is None else total + placed
    return total


def scatter_add(b: Any, call: Call, x: Array, indices: Array) -> Array:
    """A scatter for each example and channel, so that a sharded batch stays so."""

    def plane(values: Array, places: Array) -> Array:
        zeros = jnp.zeros_like(values, shape=prod(call.sizes))
        return zeros.at[places].add(values, mode="drop", wrap_negative_indices=False)

    rows = [b.reshape(a, [call.batch, prod(call.positions), call.channels]) for a in (x, indices)]
    return b.reshape(jax.vmap(jax.vmap(plane, 1, 1))(*rows), call.result_shape)
