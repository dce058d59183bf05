"""The tables through which a schedule tells a kernel what to do.

Rank, layout, stride and dilation are all data here, which is why a new shape compiles nothing.
`Table` lays the rows out as 64-bit words. A field that holds a row or a list becomes its address,
and a list's length is the word before it. Strides, pitches and places in scratch are in bytes.
"""

from typing import Any, NamedTuple

import numpy as np

#: An upper bound on the axes of a grid or region, and on half the loops of a transfer.
MOST_AXES = 48
#: Rows of the matrix product's register tile.
PRODUCT_ROWS = 6
#: Rows of the depthwise register tile, and the most taps that share their loads in it.
SLIDE_ROWS, SLIDE_TAPS = 8, 4
#: What a pooling kernel computes.
MAXIMUM, SUM, MEAN = range(3)
#: Where a pooling step reads or writes, if not at a place in scratch.
INPUT, OUTPUT = -1, -2
#: A helper's post is a cache line with its state and the lock that it sleeps on. The state is one
#: of these two, or the address of a seat that it is offered, or one more once it has taken that.
POST_BYTES, IDLE, ASLEEP = 64, 0, 1
#: The turns that a waiting thread spins before it sleeps: some 0.1 to 0.3 ms on x86. Waking can
#: take longer than that, most of all in a virtual machine.
SPINS = 8192


class Crew(NamedTuple):
    """The helpers' posts, and Python's C functions for locks."""

    posts: int
    size: int
    acquire: int
    release: int
    #: A lock that is never released, so that a timed wait for it is a sleep.
    never: int


class Launch(NamedTuple):
    """Jobs that run as one list of tasks."""

    jobs: Any
    tasks: int
    #: The most tasks that a thread takes at a time, and the size of its scratch.
    longest_run: int
    seat_bytes: int


class Entry(NamedTuple):
    """A job: its kernel's address, its element size (0 if it moves bytes), table and tasks."""

    kernel: int
    itemsize: int
    table: Any
    tasks: int


class Cut(NamedTuple):
    """An axis of the grid of tasks. A task is a box: an origin and an extent on every axis."""

    total: int
    block: int


class Span(NamedTuple):
    """How one axis of an array is copied to or from scratch for a box.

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


class Region(NamedTuple):
    """The part of an array that a box needs, and its place in scratch."""

    spans: Any
    base: int
    place: int
    itemsize: int
    #: Whether the kernel works on the array itself, whose strides the pitches then are.
    in_place: int = 0


class Loop(NamedTuple):
    """A loop of `((extent - 1) * grow + halo) // unit + 1` steps over a box."""

    axis: int
    step: int
    unit: int = 1
    grow: int = 1
    halo: int = 0


class Walk(NamedTuple):
    """Nested loops, and the place in scratch for the list of offsets that they visit."""

    loops: Any
    place: int


class Patches(NamedTuple):
    grid: Any
    x: Any
    out: Any
    #: Whether padding holds a value other than zero bits.
    filled: int


class FoldAxis(NamedTuple):
    """An axis of the image; batch and channels are axes with a window of 1."""

    positions: int
    window: int
    stride: int
    dilation: int
    pad: int
    position_stride: int
    tap_stride: int
    pitch: int
    #: Where the loops over positions and over taps stand in the nest.
    position_slot: int
    tap_slot: int


class Fold(NamedTuple):
    grid: Any
    axes: Any
    out: Any
    size: int


class Convolution(NamedTuple):
    """What the convolution kernels share. A slab is the weights that a row of tasks uses."""

    grid: Any
    tasks_per_slab: int
    x: Any
    weights: Any
    bias: Any
    out: Any
    #: A `Direct`, `Depthwise` or `Winograd`.
    own: Any


class Product(NamedTuple):
    """The fixed part of a matrix product, whose right side is in panels of `width` columns."""

    #: The offset of each element within a row of the left side.
    offsets: Any
    width: int
    panel_pitch: int


class Direct(NamedTuple):
    product: Any
    filter_axis: int
    starts: Any
    targets: Any
    #: Whether the input is read where it lies, so that no copy has brought it into the cache.
    in_place: int


class TapRun(NamedTuple):
    """Taps that read the same input as their neighbour does one row of the tile further on."""

    offset: int
    weight: int
    taps: int


class Depthwise(NamedTuple):
    runs: Any
    #: The weights of a run's taps are this far apart.
    tap_pitch: int
    #: Walks over the tiles, giving each one's input, weights, output and index on the tile axis.
    starts: Any
    weights: Any
    targets: Any
    indices: Any
    tile_axis: int
    tile_unit: int
    x_pitch: int
    out_pitch: int
    #: The grid axis of the vectors side by side, and whether each lane has weights of its own.
    lane_axis: int
    lane_weights: int


class Winograd(NamedTuple):
    product: Any
    filter_axis: int
    #: The sides of the window, within one phase of the stride.
    rows: int
    columns: int
    channel_bytes: int
    #: The pitches of the planes of weights, inputs and products, and the last two's places.
    u_plane: int
    v: int
    v_plane: int
    m: int
    m_plane: int
    #: The size of one tap of the packed weights, and the pitches of the input and the output.
    tap_bytes: int
    x_row: int
    x_column: int
    out_row: int
    out_column: int
    #: Walks over the input tiles (in x and in v), and over the output tiles (in v, m and out).
    x_tiles: Any
    v_tiles: Any
    starts: Any
    m_tiles: Any
    out_tiles: Any


class KernelGrad(NamedTuple):
    grid: Any
    #: A task sums one of `parts` equal shares of `boxes` consecutive boxes.
    boxes: int
    parts: int
    part_bytes: int
    x: Any
    grad: Any
    out: Any
    out_bytes: int
    lane_axis: int
    positions: Any
    starts: Any
    targets: Any
    width: int
    panel_pitch: int


class PoolAxis(NamedTuple):
    """An axis of the input; batch and channels are axes with a window of 1."""

    x_stride: int
    out_stride: int
    #: The place in scratch for the first tap and the tap count of each window in the box.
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
    """Reduces one axis of a box, or with `axis=-1` copies the box."""

    axis: int
    source: int
    target: int
    source_strides: Any
    target_strides: Any
    #: The axes in the order of the loops.
    order: Any
    #: How far apart the windows are that share partial results; 0 if none do.
    shares: int = 0


class Pool(NamedTuple):
    grid: Any
    axes: Any
    steps: Any
    reduction: int
    #: For a mean: the axes from `inner` on are contiguous, and `rows` walks the others.
    inner: int
    rows: Any
    inner_counts: int
    outer_counts: int


class Staged(NamedTuple):
    """An array whose boxes are worked on at `place` in scratch, or where they lie if that is 0."""

    place: int
    strides: Any
    pitches: Any
    itemsize: int


class Locate(NamedTuple):
    grid: Any
    axes: Any
    #: The input, the maxima and the indices.
    arrays: Any
    #: The place for the index and offset of each row of taps in a window.
    rows: int


class UnpoolAxis(NamedTuple):
    size: int
    x_stride: int
    index_stride: int
    out_stride: int


class Unpool(NamedTuple):
    #: Of examples and channels alone.
    grid: Any
    axes: Any
    #: The elements of one channel of one example of the result, which are evenly spaced.
    size: int


class Table:
    """A row and all that it refers to, in memory at `address`."""

    def __init__(self, row: tuple[Any, ...]) -> None:
        self._blocks: list[np.ndarray] = []
        self.address = self._put(row)

    def _put(self, value: Any) -> int:
        if isinstance(value, tuple):
            value = [value]
        elif not isinstance(value, list | np.ndarray):
            # Only a stride that is never taken, on an axis of one element, can be out of range.
            return min(max(int(value), -(2**62)), 2**62)
        words = value
        if len(value) and isinstance(value[0], tuple):
            words = [self._put(field) for row in value for field in row]
        block = np.empty(1 + len(words), np.int64)
        block[0], block[1:] = len(value), words
        self._blocks.append(block)
        return block.ctypes.data + 8
