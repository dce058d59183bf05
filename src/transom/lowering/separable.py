"""A separable filter as a depthwise convolution along each axis in turn."""

from dataclasses import replace

from transom.geometry.axis import Axis
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.operations import CONV


def vectors_of(b: Backend, call: Call, taps: Array) -> list[Array]:
    """The taps of each axis."""
    return [b.slice(taps, 0, sum(call.window[:i]), n) for i, n in enumerate(call.window)]


def by_axes(run: Runner, b: Backend, call: Call, x: Array, taps: Array) -> Array:
    vectors, groups = vectors_of(b, call, taps), max(call.channels, 1)
    passes = [i for i, count in enumerate(call.window) if count > 1] or [0]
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
        step = replace(call, op=CONV, axes=tuple(axes), groups=groups, winograd=False)
        kernel = b.broadcast(b.reshape(kernel, [*step.window, 1, 1]), step.kernel_shape)
        x, riders = run(b, step, x, kernel), []
    return x
