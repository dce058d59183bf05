"""The tables of `conv_separable`."""

from typing import Any, NamedTuple

#: The vectors in a strip, which is summed in registers.
STRIP_ROWS = 8


class TapRun(NamedTuple):
    """Taps that lie a strip's pitch apart: where the first and its weight are, and how many."""

    offset: int
    weight: int
    taps: int


class Pass(NamedTuple):
    """The filter of one axis, which overwrites lines of the tile from their start to their end."""

    #: A `Walk` over the lines' starts. A line is the extent of the grid's `axis`, times `pitch`.
    lines: Any
    axis: int
    pitch: int
    #: How far apart the vectors of a strip lie, and the weights of a run.
    strip_pitch: int
    weight_pitch: int
    runs: Any


class SeparableTable(NamedTuple):
    grid: Any
    #: The regions of the input and of the result, which share a place of `size` bytes.
    x: Any
    out: Any
    size: int
    taps: Any
    passes: Any
