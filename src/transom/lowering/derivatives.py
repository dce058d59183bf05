"""The derivatives of a call that a kernel computes, as further calls, for a framework's autodiff.

Convolutions, patches and fold have their adjoints in their definitions. This has the rest.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from transom.geometry.axis import Axis
from transom.geometry.sizes import known, product
from transom.lowering.axes import along, resplit
from transom.lowering.overflow import of_bins
from transom.lowering.pooling import divide_by_count
from transom.spec import operations as ops
from transom.spec.backend import Array, Backend, Runner
from transom.spec.cache import recall
from transom.spec.call import BIAS, PATCHES, Call
from transom.spec.dtypes import WHOLE_32


def unsupported(call: Call) -> str | None:
    """Why `gradient` and `tangent` cannot serve a call, or `None` if they can."""
    if call.repeats:
        return "its gradient is a kernel for constant padding only"
    if call.op in (ops.SUM_POOL, ops.AVG_POOL) and any(min(a.pad) < 0 for a in call.axes):
        return "its gradient cannot crop"
    if call.op is ops.MAX_UNPOOL and prod(call.positions) >= WHOLE_32:
        return "its gradient numbers the values in float32"
    differentiable = call.op.adjoints or call.op.selects or call.op.name in _GRADIENTS
    return None if differentiable else "it has no gradient on the kernels"


def gradient(
    run: Runner, b: Backend, call: Call, operand: int, operands: Sequence[Array], grad: Array,
    indices: Array = None, order: tuple[int, ...] = (),
) -> Array:  # fmt: skip
    """The gradient by one of the canonical operands, from that by the result.

    Args:
        operands: Those of the call. The one in question is not read, and may be `None`.
        indices: Where the results of a pooling that selects came from.
        order: How the gradient's axes had best lie in memory.
    """
    name = call.op.names[operand]
    if call.op.operands[name] is BIAS:
        rows = product(call.result_shape[:-1])
        return b.sum(b.reshape(grad, [rows, call.result_shape[-1]]), 0)
    if name in call.op.adjoints:
        facts = ops.adjoint, call, name, order
        adjoint, forms = recall(*facts) if b.eager else ops.adjoint(call, name, order)
        given = {**dict(zip(call.op.operands.values(), operands)), call.op.result: grad}
        return run(b, adjoint, *[given[form] for form in forms])
    call = replace(call, return_indices=False, memory_order=order)
    if call.op.selects:
        return run(b, replace(call, op=ops.SCATTER_ADD), grad, indices)
    return _GRADIENTS[call.op.name](run, b, call, grad, *operands[1:])


def tangent(
    run: Runner, b: Backend, call: Call, operands: Sequence[Array], tangents: Sequence[Array],
    indices: Array = None,
) -> Array:  # fmt: skip
    """The result's tangent, from those of the operands. Some may be `None`, for zeros."""
    if call.op.selects:
        return gather(b, call, tangents[0], indices)
    forms = list(call.op.operands.values())
    factors = [x for x, form in zip(operands, forms) if form is not BIAS]
    terms = [
        b.broadcast(own, call.result_shape)
        if form is BIAS
        else run(b, call, *factors[:i], own, *factors[i + 1 :])
        for i, (own, form) in enumerate(zip(tangents, forms))
        if own is not None
    ]
    return sum(terms[1:], terms[0])


def gather(b: Backend, call: Call, image: Array, indices: Array) -> Array:
    """The elements of an image at some indices, and 0 for an index that is out of range."""
    size, features = product(call.sizes), b.shape(indices)
    indices = resplit(b, indices, 1, call.rank, [product(call.positions)])
    inside = (indices >= 0) & (indices < size)
    taken = b.take_along(resplit(b, image, 1, call.rank, [size]), b.where(inside, indices, 0), 1)
    return b.reshape(b.where(inside, taken, 0), features)


def _of_scatter_add(run: Runner, b: Backend, call: Call, grad: Array, indices: Array) -> Array:
    return gather(b, call, grad, indices)


def _of_unpooling(run: Runner, b: Backend, call: Call, grad: Array, indices: Array) -> Array:
    """Of equal indices only the last one won, which unpooling their numbers shows."""
    count = prod(call.positions)
    numbers = b.reshape(b.cast(b.arange(count) + 1, b.dtype(grad)), [1, *call.positions, 1])
    numbers = b.broadcast(numbers, b.shape(indices))
    won = gather(b, call, run(b, call, numbers, indices), indices) == numbers
    return b.where(won, gather(b, call, grad, indices), 0)


def _of_sums(run: Runner, b: Backend, call: Call, grad: Array) -> Array:
    """Each element gets the sum over the windows that hold it."""
    if all(axis.stride == 1 for axis in call.axes):
        pads = [(a.extent - 1 - a.pad[0], a.size - a.output_size + a.pad[0]) for a in call.axes]
        axes = [
            Axis(axis.name, axis.output_size, axis.window, 1, axis.dilation, pad)
            for axis, pad in zip(call.axes, pads)
        ]
        return run(b, replace(call, op=ops.SUM_POOL, axes=tuple(axes), count_padding=False), grad)
    axes = list(map(_without_ceil, call.axes))
    if b.spreads_by_fold:
        fold = replace(call, op=ops.FOLD, axes=tuple(axes), count_padding=False)
        taps = resplit(b, grad, call.rank + 1, 0, [1] * call.rank)
        return run(b, fold, b.broadcast(taps, PATCHES.shape(fold)))
    spread = replace(call, op=ops.CONV_TRANSPOSE, axes=tuple(axes), groups=call.channels)
    ones = b.broadcast(b.cast(b.arange(1) + 1, b.dtype(grad)), spread.kernel_shape)
    return run(b, replace(spread, count_padding=False, fast_algorithms=False), grad, ones)


def _without_ceil(axis: Axis) -> Axis:
    """The same windows by padding alone. `ceil` may have added one, or dropped one."""
    low, high = axis.pad
    if axis.ceil and known(axis.size):
        return replace(axis, pad=(low, max(axis.reach - low - axis.size, 0)), ceil=False)
    return replace(axis, pad=(low, high + axis.overhang), ceil=False)


def _of_means(run: Runner, b: Backend, call: Call, grad: Array) -> Array:
    return _of_sums(run, b, call, divide_by_count(b, call, grad))


def _of_adaptive_means(run: Runner, b: Backend, call: Call, grad: Array) -> Array:
    """Along each axis, an element gets a share of the few bins that touch it."""
    for dim, bins in enumerate(call.bins, 1):
        start, stop = of_bins(b, bins, bins.output_size, bins.bounds)
        shares = grad / along(b, b.cast(stop - start, b.dtype(grad)), dim, call.rank + 2)
        first, last = of_bins(b, bins, bins.size, lambda i, bins=bins: bins.touching(i, i + 1))  # type: ignore[misc]
        grad = b.take(shares, first, dim)
        most = 1 if bins.size % bins.output_size == 0 else bins.output_size // bins.size + 2
        for i in range(1, most):
            inside = first + i < last
            more = b.take(shares, b.where(inside, first + i, 0), dim)
            grad = grad + b.where(along(b, inside, dim, call.rank + 2), more, 0)
    return grad


#: By name, since torch.compile cannot hash a definition.
_GRADIENTS: dict[str, Any] = {
    ops.SUM_POOL.name: _of_sums,
    ops.AVG_POOL.name: _of_means,
    ops.ADAPTIVE_AVG_POOL.name: _of_adaptive_means,
    ops.MAX_UNPOOL.name: _of_unpooling,
    ops.SCATTER_ADD.name: _of_scatter_add,
}
