"""The ways in which pooling combines the elements of a window."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Reduction:
    """What a pooling computes. An implementation names those that it knows."""

    name: str
    #: Whether the result is one of the elements, which keeps its dtype and has an index.
    selects: bool = False


MAX = Reduction("max", selects=True)
SUM = Reduction("sum")
MEAN = Reduction("mean")
