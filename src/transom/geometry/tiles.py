"""One spatial axis cut into overlapping tiles that are never padded."""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil

from transom.geometry.axis import Axis


@dataclass(frozen=True, slots=True)
class Tiles:
    """Tiles of `window` elements, `step` apart but for the final one, which starts at `last`.

    Examples:
        >>> tiles = Tiles.of("W", size=21, window=8, overlap=2, align=2)
        >>> [tiles.bounds(i) for i in range(tiles.count)]
        [(0, 8), (6, 14), (12, 20), (14, 21)]
    """

    name: str
    size: int
    window: int
    step: int
    last: int

    @classmethod
    def of(cls, name: str, size: int, window: int, overlap: int, align: int) -> "Tiles":
        """The fewest tiles that start at multiples of `align` and share `overlap` or more."""
        if overlap >= window:
            raise ValueError(
                f"overlap={overlap} is not less than window={window} on axis {name}, so the tiles "
                f"would not advance. Use an overlap of at most {window - 1}."
            )
        if size <= window:
            return cls(name, size, size, size, 0)
        step = (window - overlap) // align * align
        if step == 0:
            raise ValueError(
                f"align={align} is more than the {window - overlap} elements that window={window} "
                f"with overlap={overlap} may advance on axis {name}. "
                f"Use a window of at least {overlap + align}."
            )
        return cls(name, size, window, step, -((window - size) // align) * align)

    @property
    def count(self) -> int:
        return -(-self.last // self.step) + 1

    def start(self, index: int) -> int:
        return min(index * self.step, self.last)

    def bounds(self, index: int) -> tuple[int, int]:
        """The start and stop of a tile."""
        start = self.start(index)
        return Axis(self.name, self.size, self.window).needs(start, start + 1)[:2]

    def covered(self, index: int) -> int:
        """How many of a tile's first elements the tiles before it hold too."""
        return index and self.start(index - 1) + self.window - self.start(index)

    def seam(self, index: int) -> int:
        """The middle of a tile's overlap with the one before; `size` after the final tile."""
        return self.size if index == self.count else self.start(index) + self.covered(index) // 2

    def neighbours(self, index: int) -> tuple[int, ...]:
        """Where each tile that shares elements with this one starts, relative to it."""
        reach = self.window // self.step + 1
        near = range(max(index - reach, 0), min(index + reach + 1, self.count))
        offsets = [self.start(i) - self.start(index) for i in near]
        return tuple([offset for offset in offsets if abs(offset) < self.window])

    def scaled(self, factor: Fraction) -> "Tiles | None":
        """These tiles on an axis `factor` times as long, rounded up; `None` if none line up."""
        window, step, last = [n * factor for n in (self.window, self.step, self.last)]
        if self.count == 2:
            step = last
        if any(n.denominator != 1 for n in (window, step, last)):
            return None
        return Tiles(self.name, ceil(self.size * factor), int(window), int(step), int(last))
