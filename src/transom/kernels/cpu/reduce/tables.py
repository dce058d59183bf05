"""The tables of the reductions. Places are in the workspace, and offsets are in bytes."""

from typing import Any, NamedTuple

#: By its size, the NaN that stands for padding which takes no part. It is a signalling one, which
#: no arithmetic and no conversion gives.
MARKS = {4: 0x7F9B_6D35, 8: 0x7FF3_6DA6_B5C9_E17B}
#: The passes and the general network take so many registers at a time.
REGISTERS = 2
#: The windows that have a network of their own: their rows, and the taps in each.
NETWORKS = ((3, 3), (5, 5), (3, 9))
#: The bins of a histogram that are searched at once.
BIN_BLOCK = 16


class ReduceTable(NamedTuple):
    """`compute(own, rule, workspace)` takes each tile from the place of `x` to that of `out`."""

    grid: Any
    x: Any
    out: Any
    compute: Any
    own: Any
    rule: Any


class BandTable(NamedTuple):
    """The tasks of a `ReduceTable`, each taken so many `rows` at a time along the grid's `axis`."""

    #: Its `x` has the rows above the middle that the windows of a band have in common.
    tiles: Any
    below: Any
    axis: int
    rows: int
    #: A `Turn` for each band whose totals are kept. The bands take them in rotation.
    turns: Any


class Turn(NamedTuple):
    """Two `JoinTable`s. The first joins the kept totals into the one of the middle.

    The second replaces the oldest totals with those of the rows below.
    """

    middle: Any
    keep: Any


class Rule(NamedTuple):
    """How elements are read and results are finished. A number is the address of one lane of it."""

    #: What constant padding holds, and in the next word what stands for ignored padding.
    fills: Any
    #: The bits to invert so that the wanted order becomes that of floats or unsigned integers.
    flip: Any
    #: All ones if only the NaN of `MARKS` takes no part, and all zeros if every NaN is skipped.
    strict: Any
    #: A window with fewer elements gives NaN.
    least: Any
    #: The taps of a window, or for a variance what to take from their count.
    count: Any
    #: Whether a sum is divided, and whether the root of a variance is taken.
    divides: int
    roots: int
    #: The quantile, always in `float64`.
    q: Any


class Pass(NamedTuple):
    """Writes `size` bytes at `target`, each element the join of those at all of `sources`.

    With `taps`, it is instead the join of so many, `pitch` apart, from the first source on, and of
    the one row of partial results that a second source may have. With `loops`, it is a copy.
    """

    sources: Any
    target: int
    size: int
    #: How many of the sources, which come first, are the tile's elements and not partial results.
    raw: int
    finishes: int = 0
    taps: int = 0
    pitch: int = 0
    loops: Any = 0


class JoinTable(NamedTuple):
    passes: Any
    #: How far apart the numbers of one partial result lie.
    plane: int
    #: The place for the partial results of one column of a block.
    suffixes: int


class NetworkTable(NamedTuple):
    """Results lie in `rows` of `run` bytes, each at the offset of its window."""

    source: int
    target: int
    rows: Any
    run: int
    taps: Any
    #: For the general network: the offsets of the pairs that it orders among the taps at `sorted`.
    pairs: Any = 0
    sorted: int = 0
    #: The rank of every result, if that is always the same.
    rank: int = 0
    #: For one of `NETWORKS`, whose `taps` are one row's: the pitch of the window's rows.
    pitch: int = 0


class HistogramTable(NamedTuple):
    source: int
    target: int
    #: The offset of the first window of each line, and its number of windows, `step` apart.
    lines: Any
    step: int
    taps: Any
    #: The offsets, from a window, of what the next one gains and loses.
    entering: Any
    leaving: Any
    elements: int
    #: The places of the counts of so many `bins`, and of the value of each.
    bins: int
    counts: int
    values: int
    #: The place for two lists of the elements, or 0 if they are bytes from `lowest` on.
    order: int
    lowest: int
