"""The ways in which the elements of a window are combined."""

from dataclasses import dataclass
from typing import Any

from transom.geometry.footprint import Footprint


@dataclass(frozen=True, eq=False)
class Reduction:
    """What a pooling or `reduce` computes. An implementation names those that it knows."""

    name: str
    #: Whether the result is one of the elements, which keeps its dtype and has an index.
    selects: bool = False


MAX = Reduction("max", selects=True)
MIN = Reduction("min", selects=True)
SUM = Reduction("sum")
MEAN = Reduction("mean")
VAR = Reduction("var")
STD = Reduction("std")
#: The median is the one whose `q` is 0.5.
QUANTILE = Reduction("quantile")
#: A caller's own. The function is no part of a call, since the cache would keep it alive.
FUNCTION = Reduction("function")

#: By the names that `reduce` takes.
REDUCTIONS = {each.name: each for each in (SUM, MEAN, MIN, MAX, VAR, STD, QUANTILE)}
REDUCTIONS["median"] = QUANTILE


@dataclass(frozen=True)
class Statistic:
    """What `reduce` makes of each window, and which of its elements take part."""

    reduction: Reduction
    #: `None` where all taps count.
    footprint: Footprint | None = None
    #: What constant padding holds. It counts like any element, and so may be a skipped NaN.
    pad_value: Any = 0
    skip_nan: bool = False
    #: A window of fewer elements gives NaN. This is more than `ddof`, and 0 only for a sum.
    min_count: int = 1
    ddof: int = 0
    q: float = 0.5

    def rank(self, count: int) -> tuple[int, float]:
        """The quantile among `count` sorted elements: an index, and how far on to the next.

        Examples:
            >>> Statistic(QUANTILE, q=0.5).rank(4), Statistic(QUANTILE, q=1 / 49).rank(50)
            ((1, 0.5), (1, 0.0))
        """
        place = self.q * max(count - 1, 0)
        # A `q` of `i / (count - 1)` means element `i`, however the quotient was rounded.
        if abs(place - round(place)) <= place * 2**-50:
            return round(place), 0.0
        return int(place), place - int(place)
