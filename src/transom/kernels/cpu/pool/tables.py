"""The tables of pooling and unpooling."""

from typing import Any, NamedTuple

#: Where a pooling step reads or writes, if not at a place in the workspace.
INPUT, OUTPUT = -1, -2


class PoolAxis(NamedTuple):
    """An axis of the input; batch and channels are axes with a window of 1."""

    x_stride: int
    out_stride: int
    #: The place in the workspace for the first tap and the tap count of each window in the tile.
    windows: int
    #: The elements that may be read, and those that count in a mean.
    start: int
    stop: int
    counted_start: int
    counted_stop: int
    window: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    #: For adaptive pooling, the number of bins.
    bins: int = 0
    #: What one step along the axis adds to an index; 0 for batch and channels.
    index_step: int = 0


class PoolStep(NamedTuple):
    """Reduces one axis of a tile, or with `axis=-1` copies the tile."""

    axis: int
    source: int
    target: int
    source_strides: Any
    target_strides: Any
    #: The axes in the order of the loops.
    order: Any
    #: How far apart the windows are that share partial results; 0 if none do.
    shares: int = 0
    #: The `Conversion` of a copy, or 0.
    conversion: Any = 0
    #: Whether the sums that it writes are then divided by their counts.
    divides: int = 0


class PoolTable(NamedTuple):
    grid: Any
    axes: Any
    steps: Any
    #: For a mean: the axes from `inner` on are contiguous, and `rows` walks the others.
    inner: int
    rows: Any
    inner_counts: int
    outer_counts: int


class ArgmaxArray(NamedTuple):
    """An array whose tiles are worked on at `place` in the workspace, or in place if that is 0."""

    place: int
    strides: Any
    pitches: Any
    itemsize: int
    conversion: Any = 0


class ArgmaxTable(NamedTuple):
    grid: Any
    axes: Any
    #: The input, the maxima and the indices.
    arrays: Any
    #: The place for the index and offset of each row of taps in a window.
    rows: int
    #: How many channels past its own a tile has room for.
    spare: int


class UnpoolAxis(NamedTuple):
    size: int
    x_stride: int
    index_stride: int
    out_stride: int


class UnpoolTable(NamedTuple):
    #: Of examples and channels alone.
    grid: Any
    axes: Any
    #: The elements of one channel of one example of the result, which are evenly spaced.
    size: int
