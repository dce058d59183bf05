"""JAX's window reductions, and the derivatives of its maxima, as Transom's poolings."""

from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from jax import lax
from jax.extend.core import primitives

from transom.geometry.arrangement import inverse_order
from transom.geometry.axis import Axis
from transom.lowering import derivatives
from transom.models.jax.calls import backend_for, goes_to_kernels
from transom.models.options import Options
from transom.ops.choice import run
from transom.spec.backend import Array
from transom.spec.call import FEATURES, IMAGE, Call, Operation
from transom.spec.operations import MAX_POOL, SUM_POOL


class _Pooling(NamedTuple):
    """A reduction whose windows slide along some neighbouring axes of JAX's array."""

    b: Any
    call: Call
    dtype: str
    #: Those of JAX's operand and result.
    shape: tuple[int, ...]
    pooled: tuple[int, ...]

    def canonical(self, x: Array, pooled: bool = False) -> Array:
        shape, order = (FEATURES if pooled else IMAGE).shape(self.call), self.call.memory_order
        x = x.astype(self.dtype).reshape([shape[i] for i in order])
        return lax.transpose(x, inverse_order(order))

    def restored(self, y: Array, shape: tuple[int, ...], like: Array) -> Array:
        return lax.transpose(y, self.call.memory_order).reshape(shape).astype(like.dtype)

    def indices(self, x: Array) -> Array:
        # They have no derivative, so none is traced for the maxima that come with them.
        return run(self.b, self.call, self.canonical(lax.stop_gradient(x)))[1]


def _pooling(
    options: Options, op: Operation, x: Array, *, window_dimensions: Any, window_strides: Any,
    padding: Any, base_dilation: Any = (), window_dilation: Any = None, select_prim: Any = None,
) -> _Pooling | None:  # fmt: skip
    found = backend_for(options, x)
    if found is None or select_prim not in (None, primitives.ge_p) or prod(base_dilation) > 1:
        return None
    columns = x.shape, window_dimensions, window_strides, window_dilation or [1] * x.ndim, padding
    axes = [
        Axis("", size, int(window), int(stride), int(dilation), (int(low), int(high)))
        for size, window, stride, dilation, (low, high) in zip(*columns)
    ]
    sliding = [i for i, a in enumerate(axes) if (a.window, a.stride, a.pad) != (1, 1, (0, 0))]
    if not sliding:
        return None
    first, last = sliding[0], sliding[-1] + 1
    before, after, rank = x.shape[:first], x.shape[last:], last - first
    batch, channels, order = prod(before), prod(after), tuple(range(rank + 2))
    if before and not after:  # The kernels fill their lanes with channels, wherever those lie.
        batch, channels, order = prod(before[:-1]), before[-1], (0, rank + 1, *range(1, rank + 1))
    call = Call(op, batch, channels, channels, tuple(axes[first:last]), memory_order=order)
    call = replace(call, return_indices=select_prim is not None)
    if not goes_to_kernels(found[0], call, found[1]):
        return None
    return _Pooling(found[0], call, found[1], x.shape, (*before, *call.positions, *after))


def _reduce(options: Options, op: Operation, x: Array, **parameters: Any) -> Array:
    p = _pooling(options, op, x, **parameters)
    return p and p.restored(run(p.b, p.call, p.canonical(x)), p.pooled, x)


def maxima(options: Options, x: Array, **parameters: Any) -> Array:
    return _reduce(options, MAX_POOL, x, **parameters)


def sums(options: Options, x: Array, **parameters: Any) -> Array:
    return _reduce(options, SUM_POOL, x, **parameters)


def gradient_of_maxima(options: Options, grad: Array, x: Array, **parameters: Any) -> Array:
    if (p := _pooling(options, MAX_POOL, x, **parameters)) is None:
        return None
    given = p.canonical(grad, pooled=True), p.indices(x), p.call.memory_order
    return p.restored(derivatives.gradient(run, p.b, p.call, 0, [None], *given), p.shape, x)


def tangent_of_maxima(options: Options, tangent: Array, x: Array, **parameters: Any) -> Array:
    if (p := _pooling(options, MAX_POOL, x, **parameters)) is None:
        return None
    y = derivatives.gather(p.b, p.call, p.canonical(tangent), p.indices(x))
    return p.restored(y, p.pooled, tangent)
