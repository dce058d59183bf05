"""Windows of any shape, and how many of a window's taps the padding leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from math import prod
from typing import Any

from transom.geometry.arguments import is_sequence, show
from transom.geometry.axis import Axis
from transom.geometry.padding import IGNORE
from transom.geometry.sizes import known

#: So many windows that reach past both ends of an axis are looked at one by one.
_MOST_SPANNING = 4096


@dataclass(frozen=True, repr=False)
class Footprint:
    """The taps of a window that count.

    Examples:
        >>> cross = Footprint.of([[0, 1, 0], [1, 1, 1], [0, 1, 0]])
        >>> cross.count, cross.runs()
        (5, [((0, 1), 1), ((1, 0), 3), ((2, 1), 1)])
    """

    shape: tuple[int, ...]
    #: For each tap, in row-major order, whether it counts.
    mask: tuple[bool, ...]

    @classmethod
    def of(cls, window: Any) -> "Footprint | None":
        """Read a caller's `window`. It is `None` if that gives the window's sizes."""
        if isinstance(window, Footprint):
            return window
        if not _is_footprint(window):
            return None
        shape, level = [], [_as_lists(window)]
        while level and all(isinstance(row, list | tuple) for row in level):
            if len({len(row) for row in level}) > 1:
                break
            shape.append(len(level[0]))
            level = [_as_lists(item) for row in level for item in row]
        if not all(not is_sequence(tap) and tap in (0, 1) for tap in level):
            raise ValueError(
                f"window={show(window)} is no footprint, which is a regular array of booleans, or "
                "of zeros and ones. For weights use conv, and for a box give one size an axis."
            )
        if not any(level):
            raise ValueError(
                f"window is an empty footprint: its shape is {show(tuple(shape))}, and no element "
                "is set. Set at least one."
            )
        return cls(tuple(shape), tuple([bool(tap) for tap in level]))

    @property
    def count(self) -> int:
        return sum(self.mask)

    def taps(self) -> list[tuple[int, ...]]:
        """Those that count, in row-major order."""
        return [tap for tap, counts in zip(product(*map(range, self.shape)), self.mask) if counts]

    def runs(self) -> list[tuple[tuple[int, ...], int]]:
        """The first tap and the length of each stretch along the last axis, in row-major order."""
        width, found = self.shape[-1], []
        for i, row in enumerate(product(*map(range, self.shape[:-1]))):
            start = 0
            for counts, same in groupby(self.mask[i * width : (i + 1) * width]):
                length = len(list(same))
                if counts:
                    found.append(((*row, start), length))
                start += length
        return found

    def __repr__(self) -> str:
        return f"<a footprint of shape {self.shape}>"


def _is_footprint(window: Any) -> bool:
    if not is_sequence(window):
        return False
    if hasattr(window, "dtype"):
        return len(getattr(window, "shape", ())) > 1 or "bool" in str(window.dtype)
    flags = [isinstance(x, bool) or "bool" in str(getattr(x, "dtype", "")) for x in window]
    return bool(flags) and (all(flags) or all(map(is_sequence, window)))


def _as_lists(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.__array__().tolist() if hasattr(value, "__array__") else value


def fewest_taps(axes: Sequence[Axis], footprint: Footprint | None) -> int:
    """The taps of the window that loses most to ignored padding. Unknown sizes count as long."""
    spans = [_narrowest(axis) for axis in axes]
    if footprint is None:
        return prod([min([len(span) for span in own]) for own in spans])
    taps = footprint.taps()
    return min(
        [sum([all(i in s for i, s in zip(tap, box)) for tap in taps]) for box in product(*spans)]
    )


def _narrowest(axis: Axis) -> list[range]:
    """Some windows' taps that are not ignored. Every other window has those of one of them."""
    if axis.pad_mode != IGNORE:
        return [range(axis.window)]
    if not known(axis.size, *axis.pad):
        pad = axis.pad if known(*axis.pad) else (axis.extent // 2,) * 2
        axis = replace(axis, size=2 * axis.extent + abs(pad[0]) + abs(pad[1]), stride=1, pad=pad)
    (start, stop), last = axis.kept, axis.output_size - 1
    spanning = range(
        max((stop + axis.pad[0] - axis.extent) // axis.stride + 1, 0),
        min(-(-(start + axis.pad[0]) // axis.stride), last + 1),
    )
    spans = []
    for window in (0, last, *spanning[:_MOST_SPANNING]):
        begin = window * axis.stride - axis.pad[0]
        first, end = [-((begin - edge) // axis.dilation) for edge in (start, stop)]
        spans.append((max(first, 0), min(end, axis.window)))
    return [range(first, end) for first, end in sorted(set(spans))]
