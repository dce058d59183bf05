"""A stretch of a padded axis, as runs of the elements that it reads."""

from typing import NamedTuple

from transom.geometry.padding import PAD_MODES, source_index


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
    position = begin
    while position < end:
        if 0 <= position < size:
            runs.append(Run(position, min(end, size) - position))
            position += runs[-1].length
            continue
        source = source_index(position, size, mode)
        step = source - runs[-1].end if runs else None
        if step in (-1, 0, 1) and (runs[-1].length == 1 or runs[-1].step == step):
            runs[-1] = Run(runs[-1].start, runs[-1].length + 1, step)
        else:
            runs.append(Run(source, 1))
        position += 1
    return tuple(runs)
