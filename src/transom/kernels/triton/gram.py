"""The sum of the outer products of all patches, as a matrix product that gathers its operands."""

from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

from transom.kernels.operand import Operand
from transom.kernels.triton.arguments import FLOATS, RESULT, SOURCE, Launch, Schedule
from transom.kernels.triton.grid import VECTOR, dim_of
from transom.spec.call import Call

#: The multiprocessors of an H100. A GPU with another number loses only a part of its last wave.
_WAVE = 132
#: The most elements in the partial sums.
_MOST_PARTIAL = 11 << 20
#: Tensor cores cut off what they cannot hold, so they sum only so many patches in a row.
_ROUND = 1024
_MOST_WAVES = 2


class TileShape(NamedTuple):
    """A program sums a square of this side, `depth` patches at a time, loaded `stages` ahead."""

    side: int
    depth: int
    warps: int
    stages: int
    #: Several products of narrower numbers keep the digits of one in float32.
    precision: str = "tf32x3"


#: By the size of an element.
_TILES = {2: TileShape(128, 64, 8, 3), 4: TileShape(128, 32, 8, 3)}


@dataclass(frozen=True)
class GramVariant:
    """The constants of one compiled kernel."""

    source: str
    offset: str
    #: So many channels are adjacent and aligned.
    lanes: int
    #: The steps of a round, and the fields of a `TileShape`.
    steps: int
    side: int
    depth: int
    warps: int
    stages: int
    precision: str


class Sizes(NamedTuple):
    #: The number of patches, and of those that one partial sum takes.
    rows: int
    rows_in_part: int
    #: The elements of one group's patch, and the tiles on and below the diagonal of its matrix.
    length: int
    tiles: int
    groups: int
    group_stride: int


def result_shape(call: Call, itemsize: int) -> tuple[int, int, int, int]:
    """(parts, groups, length, length). The parts must be added up, and a patch is tap-major."""
    sizes = _sizes(call, itemsize)
    return -(-sizes.rows // sizes.rows_in_part), call.groups, sizes.length, sizes.length


def schedule(call: Call, source: Operand, aligned: bool) -> Schedule:
    """The launch for a call that has no padding, on a source whose channels are adjacent."""
    batch, *spatial, _ = [stride // source.itemsize for stride in source.strides]
    depth, shape = call.channels // call.groups, result_shape(call, source.itemsize)
    windows = [dim_of(a.output_size, a.stride * n) for a, n in zip(call.axes, spatial)]
    taps = [dim_of(a.window, a.dilation * n) for a, n in zip(call.axes, spatial)]
    rows, columns = (*windows[::-1], dim_of(call.batch, batch)), (dim_of(depth, 1), *taps[::-1])
    sizes = _sizes(call, source.itemsize)
    tile = _tile(sizes.length, source.itemsize)
    # The last steps run past the end.
    wide = max(call.batch * batch, prod(shape), 2 * sizes.rows + 2**16) >= 2**31
    lanes = gcd(VECTOR // source.itemsize, depth, batch, *spatial) if aligned else 1
    offset = "int64" if wide else "int32"
    variant = GramVariant(FLOATS[source.dtype], offset, lanes, _ROUND // tile.depth, *tile)
    programs = sizes.tiles * prod(shape[:2])
    arrays = (SOURCE, 0), (RESULT, 0)
    return Schedule([Launch("gram", variant, programs, (sizes, rows, columns), arrays)])


def _tile(length: int, itemsize: int) -> TileShape:
    tile = _TILES[itemsize]
    return tile if length > 256 else tile._replace(side=64 if length > 32 else 32, warps=4)


def _sizes(call: Call, itemsize: int) -> Sizes:
    rows, length = call.batch * prod(call.positions), prod(call.kernel_shape[-call.rank - 2 : -1])
    across = -(-length // _tile(length, itemsize).side)
    tiles = across * (across + 1) // 2
    rounds = -(-rows // _ROUND)
    most = min(_MOST_PARTIAL // (call.groups * length**2), rounds, _MOST_WAVES * _WAVE)

    def time(parts: int) -> float:
        """In rounds. Writing a part and adding it to the others takes half of one."""
        return -(-parts * tiles * call.groups // _WAVE) * (-(-rounds // parts) + 0.5)

    parts = min(range(1, max(most, 1) + 1), key=time)
    depth = call.channels // call.groups
    return Sizes(rows, -(-rounds // parts) * _ROUND, length, tiles, call.groups, depth)
