"""Patches and their adjoint at stride 1, for few channels, where an index per run costs too much.

Each step sees the array as a matrix, in which a tap along one axis is a range of whole columns.
"""

from transom.geometry.sizes import Size, product
from transom.lowering.axes import pad_axes
from transom.lowering.padding import pad_image, unpad
from transom.spec.backend import Array, Backend
from transom.spec.call import Call

#: Runs of fewer elements than this are interleaved faster by a transpose than by joining them.
_LEAST_JOINED = 3


def patches(b: Backend, call: Call, x: Array, pad_value: object = 0) -> Array:
    x, run = pad_image(b, call, x, pad_value), call.channels
    for i, axis in reversed(list(enumerate(call.axes))):
        rows, later = _matrix(call, i)
        step, count = later * run, rows * axis.output_size * later
        x = b.reshape(x, [rows, axis.padded_size * step])
        taps = [
            b.slice(x, 1, tap * axis.dilation * step, axis.output_size * step)
            for tap in range(axis.window)
        ]
        if run < _LEAST_JOINED:
            x = b.permute(b.reshape(b.concat(taps, 0), [axis.window, count, run]), [1, 0, 2])
        else:
            x = b.concat([b.reshape(tap, [count, run]) for tap in taps], 1)
        run *= axis.window
    return b.reshape(x, call.result_shape)


def fold(b: Backend, call: Call, x: Array) -> Array:
    run = product(call.window) * call.channels
    for i, axis in enumerate(call.axes):
        run //= axis.window
        rows, later = _matrix(call, i)
        step, count = later * run, rows * axis.output_size * later
        if run < _LEAST_JOINED:
            x = b.permute(b.reshape(x, [count, axis.window, run]), [1, 0, 2])
            taps = [b.slice(x, 0, tap, 1) for tap in range(axis.window)]
        else:
            taps = list(b.split(b.reshape(x, [count, axis.window * run]), axis.window))
        x = None
        for tap, plane in enumerate(taps):
            before = tap * axis.dilation
            pads = {1: (before * step, (axis.extent - 1 - before) * step)}
            placed = pad_axes(b, b.reshape(plane, [rows, axis.output_size * step]), pads)
            x = placed if x is None else x + placed
    if product(call.window) == 1:
        x = b.concat([x], 0)  # Nothing was added, and the result must not alias the input.
    sizes = [axis.padded_size for axis in call.axes]
    return unpad(b, b.reshape(x, [call.batch, *sizes, call.channels]), call.axes)


def _matrix(call: Call, i: int) -> tuple[Size, Size]:
    """The padded elements before axis `i`, and the positions after it."""
    before = product([axis.padded_size for axis in call.axes[:i]])
    return call.batch * before, product(call.positions[i + 1 :])
