"""One spatial axis cut into overlapping tiles that are never padded."""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil


@dataclass(frozen=True, slots=True)
class Tiles:
    """Tiles of `window` elements, `step` apart but for the final one, which starts at `last`.

    Examples:
        >>> tiles = Tiles.of("W", size=21, window=8, overlap=2, align=2)
        >>> [tiles.span(i) for i in range(tiles.count)]
        [(0, 8), (6, 8), (12, 8), (14, 7)]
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

    @property
    def depth(self) -> int:
        """About how many tiles hold one element."""
        return min(-(-self.window // self.step), self.count)

    def start(self, index: int) -> int:
        return min(index * self.step, self.last)

    def span(self, index: int) -> tuple[int, int]:
        """The start and length of a tile."""
        start = self.start(index)
        return start, min(self.window, self.size - start)

    def covered(self, index: int) -> int:
        """How many of a tile's first elements the tiles before it hold too."""
        return index and self.start(index - 1) + self.window - self.start(index)

    def seam(self, index: int) -> int:
        """The middle of a tile's overlap with the one before; `size` after the final tile."""
        return self.size if index == self.count else self.start(index) + self.covered(index) // 2

    def neighbours(self, index: int) -> tuple[int, ...]:
        """Where each tile that shares elements with this one starts, relative to it."""
        start = self.start(index)
        low = max((start - self.window) // self.step + 1, 0) * self.step
        high = start + self.window
        final = [self.last - start] * (self.last < high)
        return (*range(low - start, min(high, self.last) - start, self.step), *final)

    def scaled(self, factor: Fraction) -> "Tiles | None":
        """These tiles on an axis `factor` times as long, rounded up; `None` if none line up."""
        window, step, last = [n * factor for n in (self.window, self.step, self.last)]
        if self.count == 2:
            step = last
        if any(n.denominator != 1 for n in (window, step, last)):
            return None
        return Tiles(self.name, ceil(self.size * factor), int(window), int(step), int(last))
