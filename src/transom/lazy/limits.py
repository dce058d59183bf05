"""Refusals of mistyped settings, which would otherwise build a graph without end."""

from collections.abc import Mapping, Sequence
from math import prod

import dask.array as da

from transom.geometry.arguments import show
from transom.geometry.axis import Axis
from transom.kernels.cpu.runtime.memory import TooLargeError, check_fits
from transom.spec.call import Call

#: A graph may always have so many parts, and beyond that so many for each chunk of its input.
_FEW_PARTS, _MOST_GROWTH = 2**16, 32


def check_count(call: Call, chunks: Mapping[str, Sequence[int]], merge: bool) -> None:
    """Refuse a call that would cut its input, which has `chunks` by label, into far more parts."""
    counts = {label: len(sizes) for label, sizes in chunks.items()}
    given = prod(counts.values())
    for axis in call.axes:
        counts[axis.name] *= _growth(call, axis, merge)
    if (count := prod(counts.values())) > max(_FEW_PARTS, _MOST_GROWTH * given):
        raise TooLargeError(
            f"padding={show([axis.pad for axis in call.axes])} around spatial sizes of "
            f"{show(call.sizes)} would turn {given:,} chunks into some {show(count)}. "
            "Check window, dilation and padding, or use larger chunks."
        )


def _growth(call: Call, axis: Axis, merge: bool) -> int:
    """How many parts each chunk becomes along an axis: chunks of the result, or reads by those."""
    size, covered = max(axis.size, 1), axis.output_size * axis.stride
    if call.op.transposed:
        padded = axis.padded_size if axis.repeats else 0
        return max(size // covered, padded // size, 1)
    made = max(min(covered // size, axis.output_size), 1)
    # Under the other modes, a window that is longer than the axis reads it again and again.
    laps = max(axis.extent // size, 1) if axis.repeats and axis.pad_mode != "edge" else 1
    return max(made, laps) if merge and axis.stride == 1 else made * laps


def check_chunk(what: str, shape: Sequence[int], itemsize: int, inputs: Sequence[da.Array]) -> None:
    """Refuse a chunk that this machine could not hold, unless the inputs' are that large too."""
    try:
        for x in inputs:
            check_fits(list(map(max, x.chunks)), x.dtype.itemsize, "A chunk")
    except TooLargeError:
        return  # They are meant for larger machines.
    remedy = "Check window, stride, dilation, padding and output_size, or use smaller chunks."
    check_fits(shape, itemsize, what, remedy)
