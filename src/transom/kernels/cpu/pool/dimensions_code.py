"""The taps that pooling reads: padding is never stored, it is only left out of each window."""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import length, reader, set_word, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.pool.tables import PoolAxis

read_axis = reader(PoolAxis)


@inlined
def taps_between(axis: Any, index: int, start: int, stop: int) -> tuple[int, int]:
    """The first tap of window or bin `index` that lies in `[start, stop)`, and how many do."""
    if axis.bins:
        first = index * stop // axis.bins
        return first, ((index + 1) * stop + axis.bins - 1) // axis.bins - first
    first, count = index * axis.stride - axis.pad, axis.window
    if first < start:
        skipped = (start - first + axis.dilation - 1) // axis.dilation
        first, count = first + skipped * axis.dilation, count - skipped
    if first + (count - 1) * axis.dilation >= stop:
        count = (stop - first + axis.dilation - 1) // axis.dilation
    return first, max(count, 0)


@compiled
def list_windows(axes: int, tile: int, workspace: int, ranges: int) -> None:
    """List the first tap and tap count of the tile's windows on each axis.

    `ranges` gets the start and length of what they read there; the length is at least 1.
    """
    for i in range(length(axes)):
        axis = read_axis(axes, i)
        low, high, origin = axis.stop, 0, word(tile, 2 * i + 2)
        for j in range(word(tile, 2 * i + 3)):
            first, count = taps_between(axis, origin + j, axis.start, axis.stop)
            set_word(workspace + axis.windows, 2 * j, first)
            set_word(workspace + axis.windows, 2 * j + 1, count)
            if count > 0:
                low, high = min(low, first), max(high, first + (count - 1) * axis.dilation + 1)
        set_word(ranges, 2 * i, low if high > 0 else 0)
        set_word(ranges, 2 * i + 1, high - low if high > 0 else 1)
