"""Integer convolutions in floating point, which the kernels have, wherever that is exact."""

from dataclasses import replace
from math import prod

from transom.lowering.conversion import convert
from transom.lowering.convolution import direct
from transom.lowering.separable import by_axes, vectors_of
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.dtypes import integer_range


def through_floats(run: Runner, b: Backend, call: Call, x: Array, *weights: Array) -> Array:
    """`conv` or a separable filter, in the narrowest float that holds every partial sum."""
    written, (kernel, *bias) = call.result_dtype or "int64", weights
    if call.op.convolves:
        gain = _largest(b, kernel) * prod(call.window) * call.channels // call.groups
    else:
        gain = prod(call.window) * prod([_largest(b, v) or 1 for v in vectors_of(b, call, kernel)])
    most = max(map(abs, integer_range(b.dtype(x))))  # For a narrow dtype this saves reading `x`.
    bound = gain * (most if most < 2**16 else _largest(b, x))
    bound += sum([_largest(b, each) for each in bias if each is not None])
    if bound <= 2**53:
        working = "float32" if bound <= 2**24 else "float64"
        exact = replace(call, winograd=False, working=working, result_dtype=written)
        return run(b, exact, x, *weights)
    plain = replace(call, working=None, result_dtype=None)
    arrays = [None if each is None else b.cast(each, "int64") for each in (x, *weights)]
    y = direct(b, plain, *arrays) if call.op.convolves else by_axes(run, b, plain, *arrays)
    return convert(b, y, written)


def _largest(b: Backend, x: Array) -> int:
    return max(map(abs, b.bounds(x) or [0]))
