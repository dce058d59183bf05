"""Sums of integers in floating point, which the kernels have, wherever that is exact."""

from dataclasses import replace
from math import prod

from transom.lowering import convolution, patches, transposed
from transom.lowering.conversion import convert
from transom.lowering.separable import by_axes, vectors_of
from transom.spec import operations as ops
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.dtypes import integer_range

OPERATIONS = (ops.CONV, ops.CONV_TRANSPOSE, ops.CONV_KERNEL_GRAD, ops.SEPARABLE, ops.FOLD)
#: Up to here, `float32` and `float64` hold every integer.
_SINGLE, _DOUBLE = 2**24, 2**53
#: No product of two 16-bit integers is larger.
_NARROW_PRODUCT = 2**32


def through_floats(run: Runner, b: Backend, call: Call, x: Array, *others: Array) -> Array:
    """One of `OPERATIONS`, in the narrowest float that holds every partial sum."""
    factors = vectors_of(b, call, *others) if call.op is ops.SEPARABLE else others[:1]
    most = max(map(abs, integer_range(b.dtype(x))))  # For a narrow dtype this saves reading `x`.
    term = (most if most < 2**16 else _largest(b, x)) * prod([_largest(b, f) or 1 for f in factors])
    bound = term * _terms(call)
    bound += sum([_largest(b, bias) for bias in others[1:] if bias is not None])
    written = call.result_dtype or "int64"
    if bound <= _DOUBLE:
        working = "float32" if bound <= _SINGLE else "float64"
        exact = replace(call, winograd=False, working=working, result_dtype=written)
        return run(b, exact, x, *others)
    if call.op is ops.CONV_KERNEL_GRAD and term <= _NARROW_PRODUCT:
        return _by_halves(run, b, call, x, *others)
    arrays = [None if each is None else b.cast(each, "int64") for each in (x, *others)]
    y = _in_integers(run, b, replace(call, working=None, result_dtype=None), *arrays)
    return convert(b, y, written)


def _largest(b: Backend, x: Array) -> int:
    return max(map(abs, b.bounds(x) or [0]))


def _terms(call: Call) -> int:
    """The most that are added into one element of the result."""
    if call.op is ops.CONV_KERNEL_GRAD:
        return prod(call.positions) * (1 if call.per_example else call.batch)
    taps = prod(call.window)
    if call.op.transposed:  # An element also gets what lands on the padding that repeats it.
        taps *= prod([1 + max(a.pad[0], 0) + max(a.pad[1], 0) for a in call.axes if a.repeats])
    depth = (call.filters if call.op.transposed else call.channels) // call.groups
    return taps * depth if call.op.convolves else taps


def _by_halves(run: Runner, b: Backend, call: Call, x: Array, grad: Array) -> Array:
    """A kernel gradient, as the sum of those of two halves of its examples or windows."""
    counts = [1 if call.per_example else call.batch, *call.positions]
    dim, halves = counts.index(count := max(counts)), []
    for first, last in ((0, count // 2), (count // 2, count)):
        if dim == 0:
            half, image = replace(call, batch=last - first), b.slice(x, 0, first, last - first)
        else:  # Less padding, or a crop, leaves just these windows on the whole image.
            axes = list(call.axes)
            (low, high), stride = axes[dim - 1].pad, axes[dim - 1].stride
            pad = low - first * stride, high - (count - last) * stride
            axes[dim - 1] = replace(axes[dim - 1], pad=pad)
            half, image = replace(call, axes=tuple(axes)), x
        halves.append(through_floats(run, b, half, image, b.slice(grad, dim, first, last - first)))
    return halves[0] + halves[1]


def _in_integers(run: Runner, b: Backend, call: Call, x: Array, *others: Array) -> Array:
    if call.op is ops.FOLD:
        return patches.fold(b, call, patches.weighted(b, x, *others) if others else x)
    if call.op is ops.CONV_TRANSPOSE:
        return transposed.subkernels(run, b, call, x, *others)
    if call.op is ops.SEPARABLE:
        return by_axes(run, b, call, x, *others)
    lowering = convolution.direct if call.op is ops.CONV else convolution.kernel_grad
    return lowering(b, call, x, *others)
