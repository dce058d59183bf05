"""Patches as one gather from the flattened image, and their adjoint as one scatter.

Where a library runs its operations one at a time, this touches the large array only once, in the
gradient too. It moves a position's channels as one run. If those are few, the windows of the
last axis are cut by slices and become part of the run.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from transom.geometry.axis import Axis
from transom.geometry.sizes import Size, is_one, known, product
from transom.lowering.axes import resplit
from transom.lowering.padding import pad_image, unpad
from transom.lowering.patches import overlap_add, windows
from transom.spec.backend import Array, Backend
from transom.spec.call import Call

#: With fewer channels than this, an index costs more than the run that it moves.
_LEAST_RUN = 8


def patches(b: Backend, call: Call, x: Array, pad_value: object = 0) -> Array:
    x = pad_image(b, call, x, pad_value)
    axes, run = list(call.prepadded().axes), call.channels
    if _slices_last_axis(call):
        last = axes[-1]
        x = b.slice(x, call.rank, 0, last.reach) if _tiles(last) else windows(b, x, call.rank, last)
        axes[-1], run = Axis(last.name, last.output_size, 1), last.window * run
    if not all(axis.window == axis.stride == 1 for axis in axes):
        runs = b.reshape(x, [call.batch * product([axis.size for axis in axes]), run])
        x = b.take(runs, _sources(b, call.batch, axes), 0)
    else:
        x = b.concat([x], 0)  # A copy: the result must not alias the input.
    return b.reshape(x, call.result_shape)


def fold(b: Backend, call: Call, x: Array) -> Array:
    axes, run = [replace(axis, size=axis.reach) for axis in call.prepadded().axes], call.channels
    last, sliced = axes[-1], _slices_last_axis(call)
    if sliced:
        axes[-1], run = Axis(last.name, last.output_size, 1), last.window * run
    sizes = [axis.size for axis in axes]
    if not all(axis.window == axis.stride == 1 for axis in axes):
        count = call.batch * product(call.positions) * prod([axis.window for axis in axes])
        targets = _sources(b, call.batch, axes)
        x = b.segment_sum(b.reshape(x, [count, run]), targets, call.batch * product(sizes))
    else:
        x = b.concat([x], 0)  # A copy, as for the patches.
    x = b.reshape(x, [call.batch, *sizes, run])
    if sliced and _tiles(last):
        x = resplit(b, x, call.rank, 2, [last.reach, call.channels])
    elif sliced:
        x = resplit(b, x, call.rank + 1, 1, [last.window, call.channels])
        x = overlap_add(b, x, call.rank, last)
    return unpad(b, x, call.axes)


def _tiles(axis: Axis) -> bool:
    """Whether the windows lie end to end, so that cutting them is a reshape."""
    return axis.window == axis.extent == axis.stride


def _slices_last_axis(call: Call) -> bool:
    return _tiles(call.axes[-1]) or (known(call.channels) and call.channels < _LEAST_RUN)


def _sources(b: Backend, batch: Size, axes: Sequence[Axis]) -> Array:
    """For each of (batch, *positions, *window), its index in the flattened (batch, *sizes)."""
    steps = [product([axis.size for axis in axes[i + 1 :]]) for i in range(len(axes))]
    terms = [
        (batch, steps[0] * axes[0].size),
        *[(axis.output_size, axis.stride * step) for axis, step in zip(axes, steps)],
        *[(axis.window, axis.dilation * step) for axis, step in zip(axes, steps)],
    ]
    # From the inside out, so that the last and largest sum runs along long rows.
    total, length = b.arange(1), 1
    for count, step in reversed(terms):
        if not is_one(count):
            length = count * length
            total = b.reshape(b.reshape(b.arange(count) * step, [count, 1]) + total, [length])
    return total
