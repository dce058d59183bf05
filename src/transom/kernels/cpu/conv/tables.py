"""The tables of the convolution kernels."""

from typing import Any, NamedTuple

#: The axes of the grid; the spatial ones follow. Those before EXAMPLE choose the weight block.
KERNEL, GROUP, FILTER, CHANNEL, EXAMPLE, SPACE = range(1, 7)
#: Rows of the microtile, the part of a matrix product that is summed in registers.
GEMM_ROWS = 6
#: Flags for the parts of a matrix product that no copy has brought into the cache.
COLD_LEFT, COLD_OUT = 1, 2
#: Rows of a depthwise strip of registers, and the most taps that share their loads in it.
SLIDE_ROWS, SLIDE_TAPS = 8, 4


class WeightBlocks(NamedTuple):
    """How the weights are packed. A weight block is what a row of tasks uses, with its bias."""

    #: The leading axes of the convolution's grid, which choose the block.
    grid: Any
    #: Regions whose places count from the start of a block.
    weights: Any
    bias: Any
    size: int
    #: A unit that transforms the packed weights where they lie, and its table; or zeros.
    transform: Any = 0
    own: Any = 0


class PackingTable(NamedTuple):
    """Packs every block, one after another from `place` on."""

    blocks: Any
    place: int


class EpilogueTable(NamedTuple):
    #: The unit of the activation, and its parameters as 64-bit floats.
    unit: Any
    parameters: Any
    #: The residual's region, or 0.
    residual: Any
    #: Walks over the rows of the result and of the residual, and the grid axis along a row.
    rows: Any
    residual_rows: Any
    lane_axis: int


class ConvolutionTable(NamedTuple):
    """What the convolution kernels share."""

    grid: Any
    tasks_per_block: int
    #: A task sums so many blocks of channels, each with a weight block of its own.
    chunks: int
    x: Any
    blocks: Any
    #: Whether the weights come `packed`, with the first block at `place` in them. If not, each
    #: thread packs the block that it needs at `place` in its workspace.
    packed: int
    place: int
    out: Any
    #: The unit that computes a tile, and its table.
    compute: Any
    own: Any
    epilogue: Any


class Microkernel(NamedTuple):
    unit: Any


class Gemm(NamedTuple):
    """The fixed part of a matrix product, whose right side is in panels of `width` bytes.

    Their rows are `pitch` apart.
    """

    width: int
    pitch: int
    panel_pitch: int
    #: The most terms that are summed in registers at a stretch.
    block: int
    #: For a panel of one vector, of two and so on; 0 for a width that does not occur.
    microkernels: Any


class DirectTable(NamedTuple):
    gemm: Any
    #: The offset of each term within a window.
    offsets: Any
    starts: Any
    targets: Any
    cold: int = 0
    #: Any two scalars that the results are clipped to.
    bounds: Any = 0


class Tap(NamedTuple):
    #: Where its weights and the first window's element are.
    weight: int
    offset: int
    reaches: Any


class Reach(NamedTuple):
    """The positions along an axis at which a tap is not in the padding, and their pitches."""

    first: int
    stop: int
    x_pitch: int
    out_pitch: int


class TapwiseTable(NamedTuple):
    #: With the offsets of one tap's channels.
    direct: Any
    taps: Any


class PlanarTable(NamedTuple):
    gemm: Any
    #: The offsets of each filter and of each term in the weights, and of each filter's results.
    starts: Any
    offsets: Any
    targets: Any
    #: The loops along a row of the input, in elements.
    lanes: Any
    has_bias: int


class TapRun(NamedTuple):
    """Taps that read the same input as their neighbour does one row of the strip further on."""

    offset: int
    weight: int
    taps: int
    #: The positions along the strip's axis at which the first tap is not in the padding.
    first: int
    stop: int


class Border(NamedTuple):
    """An axis across the strips on which lines need only some runs: for padding, or by phase."""

    axis: int
    #: A walk that gives each line's index on the axis.
    indices: Any
    #: For each run, the `first` and `stop` of the positions that need it.
    limits: Any


class DepthwiseTable(NamedTuple):
    runs: Any
    #: The weights of a run's taps are this far apart.
    tap_pitch: int
    borders: Any
    #: The place for a list of the runs that a line needs.
    needed: int
    #: Walks over the lines of strips, giving each one's input, weights and output.
    starts: Any
    weights: Any
    targets: Any
    strip_axis: int
    strip_unit: int
    x_pitch: int
    out_pitch: int
    #: The grid axis of the vectors side by side.
    lane_axis: int
    #: The lanes of a group, each of which has a diagonal of its weights; and the diagonals' pitch.
    diagonals: int
    diagonal_pitch: int
    weight_bytes: int
    #: The offsets of the strips of input and of output that are fetched ahead of their use.
    x_ahead: Any
    out_ahead: int = 0
    #: Any two scalars that the results are clipped to.
    bounds: Any = 0
    #: For the gradient: the place of one tile's sums, and any permutation of their diagonals.
    sums: int = 0
    permutation: Any = 0


class Permutation(NamedTuple):
    """Moves elements from `sources` to `targets`, at each of `places`."""

    places: Any
    sources: Any
    targets: Any


class WinogradWeights(NamedTuple):
    #: The sides of one part of the window. There is a single row if cells span only one axis.
    rows: int
    columns: int
    #: The size of one tap of the packed weights, and the pitch of their planes, before and after.
    tap_bytes: int
    plane: int


class WinogradTable(NamedTuple):
    gemm: Any
    offsets: Any
    weights: Any
    depth: int
    channel_bytes: int
    #: The place of the transformed weights, or 0 if the weight block holds them.
    u: int
    #: The places of the transformed inputs and of the products, and the pitches of their planes.
    v: int
    v_plane: int
    m: int
    m_plane: int
    #: The pitches of the input and the output.
    x_row: int
    x_column: int
    out_row: int
    out_column: int
    #: Walks over the input cells (in x and in v), and over the output cells (in v, m and out).
    x_cells: Any
    v_cells: Any
    starts: Any
    m_cells: Any
    out_cells: Any


class KernelGradTable(NamedTuple):
    grid: Any
    #: Each of `parts` equal shares of `tiles` consecutive tiles is summed by `waves` tasks in turn.
    tiles: int
    parts: int
    waves: int
    #: The tasks in a wave: one for each part of each weight block.
    wave: int
    part_bytes: int
    x: Any
    grad: Any
    out: Any
    out_bytes: int
    #: The unit that adds a tile to the sums, and its table.
    compute: Any
    own: Any


class DirectGradTable(NamedTuple):
    gemm: Any
    positions: Any
    starts: Any
    targets: Any


class PartialSums(NamedTuple):
    """`parts` arrays of `size` bytes each, which tasks of `step` bytes add up."""

    parts: int
    size: int
    step: int
