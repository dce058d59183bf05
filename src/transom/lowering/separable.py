"""A separable filter as a depthwise convolution along each axis in turn."""

from dataclasses import replace
from functools import partial

from transom.geometry.axis import Axis
from transom.lowering.pieces import cut, fill
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.operations import CONV

#: A slab reads at most so many elements, unless it is already no thicker than so many halos.
_ELEMENTS, _HALOS = 2**22, 0.5


def vectors_of(b: Backend, call: Call, taps: Array) -> list[Array]:
    """The taps of each axis."""
    return [b.slice(taps, 0, sum(call.window[:i]), n) for i, n in enumerate(call.window)]


def by_axes(run: Runner, b: Backend, call: Call, x: Array, taps: Array) -> Array:
    vectors, groups = vectors_of(b, call, taps), max(call.channels, 1)
    passes = _passes(call)
    # An axis with a single tap only scales, pads and strides, so it rides on the first pass.
    riders = [i for i in range(call.rank) if i not in passes]
    for i in passes:
        kernel, sizes = vectors[i], b.shape(x)[1:-1]
        for rider in riders:
            kernel = kernel * vectors[rider]
        axes = [
            axis if j == i or j in riders else Axis(axis.name, sizes[j], 1)
            for j, axis in enumerate(call.axes)
        ]
        step = replace(call, op=CONV, axes=tuple(axes), groups=groups, fast_algorithms=False)
        step = step if i == passes[-1] else replace(step, result_dtype=call.working)
        kernel = b.broadcast(b.reshape(kernel, [*step.window, 1, 1]), step.kernel_shape)
        x, riders = run(b, step, x, kernel), []
    return x


def in_slabs(run: Runner, b: Backend, call: Call, x: Array, taps: Array) -> Array:
    """`by_axes` in bounded memory, where arrays can be written to.

    Of the filtered axes only that of the first pass is cut, so no sum is computed twice.
    """
    compute = partial(by_axes, run, b, taps=b.cast(taps, call.working or b.dtype(x)))
    later = [i + 1 for i in _passes(call)[1:]]
    slabs = list(cut(call.every_axis, call.result_order, _ELEMENTS, _HALOS, whole=later))
    if len(slabs) == 1:
        return compute(call, x)
    return fill(compute, b, call, x, call.result_dtype or b.dtype(x), slabs)


def _passes(call: Call) -> list[int]:
    return [i for i, count in enumerate(call.window) if count > 1] or [0]
