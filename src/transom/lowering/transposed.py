"""Transposed convolution in terms of forward convolutions."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from transom.geometry.axis import Axis
from transom.lowering.axes import dilate, pad_axes, resplit, stack
from transom.lowering.convolution import add_bias
from transom.lowering.padding import unpad
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.operations import CONV


def dilation(
    run: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None
) -> Array:
    """Interleave the input with zeros, then convolve."""
    check_uncropped(b, call, x)
    kernel, lead = _swap_channels(b, call, kernel), int(call.per_example)
    axes = []
    for i, axis in enumerate(call.axes):
        x, kernel = dilate(b, x, i + 1, axis.stride), b.flip(kernel, lead + i)
        pad = (axis.extent - 1, axis.extent - 1)
        axes.append(Axis(axis.name, b.shape(x)[i + 1], axis.window, 1, axis.dilation, pad))
    return add_bias(unpad(b, run(b, _forward(call, axes), x, kernel), call.axes), bias)


def subkernels(
    run: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None
) -> Array:
    """One small convolution for each phase of the output, interleaved."""
    check_uncropped(b, call, x)
    sizes, lead = b.shape(x)[1:-1], int(call.per_example)

    def interleave(kernel: Array, chosen: list[Axis]) -> Array:
        i = len(chosen)
        if i == call.rank:
            return run(b, _forward(call, chosen), x, kernel)
        axis = call.axes[i]
        last_row = (axis.extent - 1) // axis.stride
        parts = {}
        for phase in axis.phases():
            count = len(phase.taps)
            taps = b.slice(kernel, lead + i, phase.taps.start, count, phase.taps.step)
            pad = (phase.last_shift, last_row - phase.shift)
            part = Axis(axis.name, sizes[i], count, 1, phase.dilation, pad)
            parts[phase.residue] = interleave(b.flip(taps, lead + i), [*chosen, part])
        if axis.stride == 1:
            return parts[0]
        if len(parts) == axis.stride:
            rows = stack(b, [parts[residue] for residue in range(axis.stride)], i + 2)
        else:
            residues = sorted(parts)
            columns = [
                pad_axes(b, resplit(b, parts[at], i + 2, 0, [1]), {i + 2: (0, stop - at - 1)})
                for at, stop in zip(residues, [*residues[1:], axis.stride])
            ]
            rows = b.concat(columns, i + 2)
        return resplit(b, rows, i + 1, 2, [(sizes[i] + last_row) * axis.stride])

    return add_bias(unpad(b, interleave(_swap_channels(b, call, kernel), []), call.axes), bias)


def direct(
    run: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None
) -> Array:
    """`subkernels`, each as a plain sum of products."""

    def directly(b: Backend, phase: Call, *arrays: Array) -> Array:
        return run(b, replace(phase, algorithm="direct"), *arrays)

    return subkernels(directly, b, call, x, kernel, bias)


def subkernel_matrix(
    run: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None
) -> Array:
    """One convolution with every phase among its output channels, then depth to space."""
    check_uncropped(b, call, x)
    rank, lead, sizes = call.rank, int(call.per_example), b.shape(x)[1:-1]
    strides = [axis.stride for axis in call.axes]
    channels = [call.groups, call.channels // call.groups]
    kernel, axes = _swap_channels(b, call, kernel), []
    for i, axis in enumerate(call.axes):
        dim, rows = lead + 2 * i, (axis.extent - 1) // axis.stride + 1
        kernel = dilate(b, kernel, dim, axis.dilation)
        kernel = pad_axes(b, kernel, {dim: (0, rows * axis.stride - axis.extent)})
        kernel = b.flip(resplit(b, kernel, dim, 1, [rows, axis.stride]), dim)
        axes.append(Axis(axis.name, sizes[i], rows, pad=(rows - 1, rows - 1)))

    # (*(rows, phase), depth, groups, width) to (*rows, depth, (groups, *phases, width))
    depth = lead + 2 * rank
    kernel = resplit(b, kernel, depth + 1, 1, channels)
    taps, phases = range(lead, depth, 2), range(lead + 1, depth, 2)
    kernel = b.permute(kernel, [*range(lead), *taps, depth, depth + 1, *phases, depth + 2])
    forward = replace(_forward(call, axes), filters=call.channels * prod(strides))
    y = run(b, forward, x, b.reshape(kernel, forward.kernel_shape))

    # (batch, *rows, groups, *phases, width) to (batch, *(rows, phase), groups, width)
    y = resplit(b, y, rank + 1, 1, [channels[0], *strides, channels[1]])
    pairs = [dim for i in range(rank) for dim in (1 + i, rank + 2 + i)]
    y = b.permute(y, [0, *pairs, rank + 1, 2 * rank + 2])
    full = [count * stride for count, stride in zip(forward.positions, strides)]
    return add_bias(unpad(b, b.reshape(y, [call.batch, *full, call.channels]), call.axes), bias)


def check_uncropped(b: Backend, call: Call, x: Array) -> None:
    shape = (call.batch, *[axis.reach for axis in call.axes], call.channels)
    b.check_fits(shape, b.dtype(x), "The result before padding crops it")


def _swap_channels(b: Backend, call: Call, kernel: Array) -> Array:
    """Transpose each group's matrix of channels."""
    dim = int(call.per_example) + call.rank
    if call.groups == 1:
        return b.permute(kernel, [*range(dim), dim + 1, dim])
    width = call.filters // call.groups
    kernel = resplit(b, kernel, dim + 1, 1, [call.groups, width])
    kernel = b.permute(kernel, [*range(dim), dim + 2, dim + 1, dim])
    return resplit(b, kernel, dim + 1, 2, [call.channels])


def _forward(call: Call, axes: Sequence[Axis]) -> Call:
    return replace(
        call,
        op=CONV,
        channels=call.filters,
        filters=call.channels,
        axes=tuple(axes),
        algorithm="auto",
    )
