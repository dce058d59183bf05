"""One spatial axis cut into overlapping tiles."""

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
    #: Whether the final tile passes the end of the axis, rather than stopping short there.
    padded: bool = False

    @classmethod
    def of(
        cls, name: str, size: int, window: int, overlap: int, align: int, lost: int = 0,
        padded: bool = False,
    ) -> "Tiles":  # fmt: skip
        """The fewest tiles that start at multiples of `align` and share `overlap` or more.

        They are what is left once each has `lost` some elements; and so is the axis, unless it is
        `padded`.
        """
        given = f"window={window}" + f" less the {lost} elements of trim" * bool(lost)
        if lost >= window:
            raise ValueError(
                f"trim takes {lost} elements from axis {name}, which leaves nothing of "
                f"window={window}. Use a larger window, or check trim: it counts one side."
            )
        if lost >= size and not padded:
            raise ValueError(
                f"trim takes {lost} elements from axis {name}, which leaves nothing of the {size} "
                "that x has. Pass a pad_mode, or a longer x."
            )
        size, window = size if padded else size - lost, window - lost
        if overlap >= window:
            raise ValueError(
                f"overlap={overlap} is not less than {given} on axis {name}, so the tiles "
                f"would not advance. Use an overlap of at most {window - 1}."
            )
        if size <= window:
            window = window if padded else size
            return cls(name, size, window, window, 0, padded)
        step = (window - overlap) // align * align
        if step == 0:
            raise ValueError(
                f"align={align} is more than the {window - overlap} elements that {given} "
                f"with overlap={overlap} may advance on axis {name}. "
                f"Use a window of at least {overlap + align + lost}."
            )
        return cls(name, size, window, step, -((window - size) // align) * align, padded)

    @property
    def whole(self) -> bool:
        """Whether one tile is just the axis."""
        return self.size == self.window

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
        return start, self.window if self.padded else min(self.window, self.size - start)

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

    def lines_up(self, factor: Fraction) -> bool:
        """Whether all tiles begin and end on elements of an axis `factor` times as long."""
        return all(n % factor.denominator == 0 for n in (self.window, self.start(1), self.last))

    def scaled(self, factor: Fraction) -> "Tiles":
        """These tiles, which must line up there, on an axis `factor` times as long, rounded up."""
        sizes = self.size, self.window, self.start(1) or self.window, self.last
        size, window, step, last = [ceil(n * factor) for n in sizes]
        return Tiles(self.name, size, window, step, last, self.padded)
