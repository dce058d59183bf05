"""Sums of integers in floating point, which the kernels have, wherever that is exact."""

from dataclasses import replace
from math import prod

from transom.lowering import convolution, epilogue, patches, transposed
from transom.lowering.pieces import piece
from transom.lowering.separable import in_slabs, vectors_of
from transom.spec import operations as ops
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.dtypes import WHOLE_32, WHOLE_64, integer_range

OPERATIONS = (ops.CONV, ops.CONV_TRANSPOSE, ops.CONV_KERNEL_GRAD, ops.SEPARABLE, ops.FOLD)
#: No product of two 16-bit integers is larger.
_NARROW_PRODUCT = 2**32


def through_floats(run: Runner, b: Backend, call: Call, x: Array, *others: Array) -> Array:
    """One of `OPERATIONS`, in the narrowest float that holds every partial sum."""
    factors = vectors_of(b, call, *others) if call.op is ops.SEPARABLE else others[:1]
    most = max(map(abs, integer_range(b.dtype(x))))  # For a narrow dtype this saves reading `x`.
    term = (most if most < 2**16 else _largest(b, x)) * prod([_largest(b, f) or 1 for f in factors])
    bound = term * _terms(call)
    bound += sum([_largest(b, added) for added in others[1:] if added is not None])
    written = call.result_dtype or "int64"
    if bound <= WHOLE_64:
        working = "float32" if bound <= WHOLE_32 else "float64"
        exact = replace(call, fast_algorithms=False, working=working, result_dtype=written)
        return run(b, exact, x, *others)
    if call.op is ops.CONV_KERNEL_GRAD and term <= _NARROW_PRODUCT:
        return _by_halves(run, b, call, x, *others)
    if call.op is ops.SEPARABLE:  # The sums of a single axis may be small enough.
        return in_slabs(run, b, replace(call, working="int64", result_dtype=written), x, *others)
    arrays = [None if each is None else b.cast(each, "int64") for each in (x, *others)]
    plain = replace(call, working=None, result_dtype=None, epilogue=None)
    return epilogue.finish(b, call, _in_integers(run, b, plain, *arrays[:3]), *arrays[3:])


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
        half, image = piece(b, call, x, dim, call.every_axis[dim], first, last)
        halves.append(through_floats(run, b, half, image, b.slice(grad, dim, first, last - first)))
    return halves[0] + halves[1]


def _in_integers(run: Runner, b: Backend, call: Call, x: Array, *others: Array) -> Array:
    if call.op is ops.FOLD:
        return patches.fold(b, call, patches.weighted(b, x, *others) if others else x)
    if call.op is ops.CONV_TRANSPOSE:
        return transposed.subkernels(run, b, call, x, *others)
    lowering = convolution.direct if call.op is ops.CONV else convolution.kernel_grad
    return lowering(b, call, x, *others)
