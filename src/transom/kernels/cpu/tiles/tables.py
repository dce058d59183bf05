"""The rows that describe the grid of tiles, and a tile's part of an array."""

from typing import Any, NamedTuple

#: A position past the end of every axis.
FAR = 1 << 62
#: A loop of a copy: its count, and its strides in the target and in the source.
NestLoop = tuple[int, int, int]


class Cut(NamedTuple):
    """An axis of the grid of tasks. A task is a tile: an origin and an extent on every axis."""

    total: int
    block: int


class Span(NamedTuple):
    """How one axis of an array is copied to or from the workspace for a tile.

    Element `i` of run `r` is at `origin * scale + offset + r * gap + i * step` on the axis, and a
    run has `(extent - 1) * grow + 1 + halo` elements. Positions outside `size` are padding.
    """

    #: The grid axis that gives origin and extent. Axis 0 always has 0 and 1.
    axis: int
    size: int
    stride: int
    pitch: int = 0
    scale: int = 1
    offset: int = 0
    step: int = 1
    grow: int = 1
    halo: int = 0
    runs: int = 1
    gap: int = 0
    run_pitch: int = 0
    pad_mode: int = 0
    #: From this position on, in the array or in its padding, there is only the constant.
    stop: int = FAR
    #: Whether its constant is the word after the usual one. That wins where the two meet.
    second_fill: int = 0


class Region(NamedTuple):
    """The part of an array that a tile needs, and its place in the workspace."""

    spans: Any
    base: int
    place: int
    itemsize: int
    #: Whether the kernel works on the array itself, whose strides the pitches then are.
    in_place: int = 0
    #: A `Conversion`, or 0 if the array has the dtype of the workspace, whose `itemsize` this is.
    conversion: Any = 0


class Conversion(NamedTuple):
    """The unit that copies to or from an array of another dtype, and that dtype."""

    unit: Any
    #: Its place in `READABLE`, and its size.
    stored: int
    itemsize: int


class Loop(NamedTuple):
    """A loop of `((extent - 1) * grow + halo) // unit + 1` steps over a tile."""

    axis: int
    step: int
    unit: int = 1
    grow: int = 1
    halo: int = 0


class Walk(NamedTuple):
    """Nested loops, and the place in the workspace for the list of offsets that they visit."""

    loops: Any
    place: int
