"""The tables of `patches` and `fold`."""

from typing import Any, NamedTuple


class PatchesTable(NamedTuple):
    grid: Any
    x: Any
    out: Any
    #: Whether padding holds a value other than zero bits.
    filled: int


class PaddedRun(NamedTuple):
    """A run of the image's elements, and the place in the padded image of what is added to it."""

    start: int
    length: int
    step: int
    padded_start: int
    #: The evenly spaced windows that lie on that padded image: the first, and their number.
    first: int
    positions: int


class FoldAxis(NamedTuple):
    """An axis of the image; batch and channels are axes with a window of 1."""

    window: int
    stride: int
    dilation: int
    sources: Any
    position_stride: int
    tap_stride: int
    weight_stride: int
    pitch: int
    #: Where the loops over positions and over taps stand in the nest.
    position_slot: int
    tap_slot: int


class FoldTable(NamedTuple):
    grid: Any
    axes: Any
    out: Any
    size: int
    #: Whether a third array holds a weight for each tap.
    weighted: int
    #: A `Conversion` of the patches or 0, and the place and bytes of the room that it fills.
    conversion: Any
    converted: int
    room: int
