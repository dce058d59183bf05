"""A stretch of a padded axis, as runs of the elements that it reads."""

from typing import NamedTuple

from transom.geometry.padding import EDGE, PAD_MODES, REFLECT, WRAP, source_index


class Run(NamedTuple):
    """`length` elements from `start` on, going up (a `step` of 1), down (-1) or nowhere (0)."""

    start: int
    length: int
    step: int = 1

    @property
    def end(self) -> int:
        """The last element."""
        return self.start + (self.length - 1) * self.step

    @property
    def as_slice(self) -> slice:
        """The elements of a run that is not empty; one that is repeated comes once."""
        step = self.step or 1
        stop = self.end + step
        return slice(self.start, stop if stop >= 0 else None, step)

    def within(self, low: int, high: int) -> tuple[int, "Run"]:
        """The part in `low` to `high - 1`, counted from `low`, and how many elements precede it."""
        if self.step == 0:
            first, last = 0, self.length * (low <= self.start < high)
        elif self.step == 1:
            first, last = low - self.start, high - self.start
        else:
            first, last = self.start - high + 1, self.start - low + 1
        first = max(first, 0)
        length = max(min(last, self.length) - first, 0)
        return first, Run(self.start + first * self.step - low, length, self.step)


def padded_runs(begin: int, end: int, size: int, pad_mode: str) -> tuple[Run, ...]:
    """What the positions `begin` to `end - 1` read, of an axis of `size` elements.

    Examples:
        >>> padded_runs(-2, 3, 10, "reflect")
        (Run(start=2, length=2, step=-1), Run(start=0, length=3, step=1))
    """
    mode = PAD_MODES.index(pad_mode)
    runs: list[Run] = []
    while begin < end:
        source = source_index(begin, size, mode)
        if 0 <= begin < size or mode == WRAP:
            step, room = 1, size - source
        elif mode == EDGE or size == 1:
            step, room = 0, (0 if begin < 0 else end) - begin
        else:  # The mirror images run up and down in turn, and never into the axis itself.
            period = 2 * size - 2 * (mode == REFLECT)
            step = 1 if begin % period < period // 2 else -1
            room = period // 2 - begin % (period // 2)
        runs.append(Run(source, min(room, end - begin), step))
        begin += runs[-1].length
    return tuple(runs)
