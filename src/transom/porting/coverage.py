"""How many taps land on each position of an axis, found without walking a long axis."""

from dataclasses import replace
from math import gcd
from typing import TypeAlias

import numpy as np

from transom.geometry.axis import Axis, Bins
from transom.geometry.padding import source_index

#: The most positions that are counted one by one.
_LONGEST = 2**22
#: How many unread positions are listed from each end of an axis.
_LISTED = 16


class Coverage:
    """The taps of an axis's windows on each of its elements.

    Away from the ends the counts repeat with the stride, so they are taken from a shorter axis
    that lacks `skipped` elements, a whole number of strides, in its middle.
    """

    def __init__(self, axis: Axis) -> None:
        self.name, self.size, self.output_size = axis.name, axis.size, axis.output_size
        low, high = axis.pad
        #: The positions drawn: the input, its padding and the overhang of `ceil`.
        self.start, self.stop = min(-low, 0), max(axis.size + max(high, 0), axis.reach - low)
        self.padded_stop = axis.size + max(high, 0)
        self._axis = axis
        #: Where the elements that are left out begin, beyond any window that touches the padding.
        self._middle = axis.extent + abs(low) + abs(high) + 2 * axis.stride
        spare = axis.size - 2 * self._middle - axis.stride
        self.skipped = max(spare, 0) // axis.stride * axis.stride
        short = replace(axis, size=axis.size - self.skipped)
        if self.stop - self.start - self.skipped > _LONGEST:
            raise ValueError(
                f"The window, stride and padding of axis {axis.name} span more than {_LONGEST} "
                "elements, too many to explain. Scale them down together."
            )
        self._counts = _count(short)

    def taps(self, position: int) -> int:
        """The number of taps on the element at `position`."""
        if position >= self._middle + self.skipped:
            position -= self.skipped
        elif position >= self._middle:
            position = self._middle + (position - self._middle) % self._axis.stride
        return int(self._counts[position])

    def window(self, index: int) -> range:
        """The positions of the taps of window `index`."""
        axis = self._axis
        first = axis.start(index)
        return range(first, first + axis.extent, axis.dilation)

    @property
    def overlap(self) -> tuple[int, int]:
        """The fewest and the most taps on an element."""
        return (int(self._counts.min()), int(self._counts.max())) if self.size else (0, 0)

    @property
    def inner_overlap(self) -> tuple[int, int]:
        """`overlap` far from the ends, where only a pattern with the stride's period is left."""
        axis = self._axis
        # The taps go round the residues of the stride that the dilation can reach.
        residues = axis.stride // gcd(axis.stride, axis.dilation)
        return axis.window // residues * (residues == axis.stride), -(-axis.window // residues)

    @property
    def unread_count(self) -> int:
        stride = self._axis.stride
        period = self._counts[self._middle : self._middle + stride]
        return int((self._counts == 0).sum()) + int((period == 0).sum()) * (self.skipped // stride)

    @property
    def unread(self) -> list[int]:
        """The positions that no tap lands on: all of them, or the first few and the last few."""
        stride, middle = self._axis.stride, self._middle
        found = np.flatnonzero(self._counts == 0)
        period = found[(found >= middle) & (found < middle + stride)].tolist()
        repeats = self.skipped // stride
        turns = sorted({*range(repeats)[:_LISTED], *range(repeats)[-_LISTED:]})
        parts = [
            _ends(found[found < middle].tolist()),
            [place + turn * stride for turn in turns for place in _ends(period)],
            [place + self.skipped for place in _ends(found[found >= middle].tolist())],
        ]
        return _ends([place for part in parts for place in part])


class BinCoverage:
    """`Coverage` for adaptive bins, which read every element and no padding."""

    unread_count = 0

    def __init__(self, bins: Bins) -> None:
        self.name, self.size, self.output_size = bins.name, bins.size, bins.output_size
        self.start, self.stop, self.padded_stop = 0, bins.size, bins.size
        self.unread: list[int] = []
        # The bins that hold an element are a range, which is a bin with the two sizes swapped.
        self._bins, self._dual = bins, Bins(bins.name, bins.output_size, bins.size)
        self.overlap = self.inner_overlap = (self.taps(0), self._dual.longest)

    def taps(self, position: int) -> int:
        return len(range(*self._dual.bounds(position)))

    def window(self, index: int) -> range:
        return range(*self._bins.bounds(index))


AnyCoverage: TypeAlias = Coverage | BinCoverage


def _ends(places: list[int]) -> list[int]:
    return places if len(places) <= 2 * _LISTED else places[:_LISTED] + places[-_LISTED:]


def _count(axis: Axis) -> np.ndarray:
    """The taps on each element; with a `pad_mode`, a tap in the padding lands on its source."""
    step, rows = axis.dilation, -(-axis.reach // axis.dilation)
    # A window adds one from its first tap on, in steps of the dilation, and takes it back after.
    changes = np.zeros((rows + 1) * step, np.int64)
    starts = axis.start(np.arange(axis.output_size)) + axis.pad[0]
    changes[starts] += 1
    changes[starts + axis.window * step] -= 1
    taps = changes.reshape(-1, step).cumsum(0).reshape(-1)[: min(axis.reach, axis.padded_size)]
    places = np.arange(len(taps)) - axis.pad[0]
    if axis.repeats:
        places = source_index(places, axis.size, axis.mode)
    inside = (places >= 0) & (places < axis.size)
    return np.bincount(places[inside], taps[inside], axis.size).astype(np.int64)
