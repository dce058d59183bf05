"""Boxes so tall that a tile which fits the cache would be mostly halo.

A task then moves down a strip of the array, a band of windows at a time. The windows of one band
have their middle rows in common, and the task has kept the totals of those as it passed them. So it
packs only one band of rows above the middle and one below, as the tile of a far shorter box.

    above    a a a a                            window 0 reads a a a a and b
    middle           t t w w w w w w w w        window 1 reads   a a a and b b, and so on
    below                                b b b b

Each band that has been below leaves two totals: one of the whole band (w), and one of its tail (t),
since the middle starts within the oldest.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt
from typing import NamedTuple

from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.reduce.passes import plan
from transom.kernels.cpu.reduce.tables import BandTable, JoinTable, Pass, Turn
from transom.kernels.cpu.reduce.tiles import Costs, TileLayout, cut_tiles, tile_table, width
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.tiles.grid import Workspace, as_grid, ceil_div, count_tasks, cut, round_up
from transom.kernels.cpu.tiles.regions import plain
from transom.kernels.cpu.tiles.tables import Region, Span

#: The fewest rows of a band. With more than `passes.FEW`, its first pass is van Herk's.
_ROWS = 16
#: The share of a band's cost that its total alone takes.
_TOTAL = 0.2
#: Bands pack each row twice, and are taken only below this share of the plain tiles' estimate.
_GAIN = 0.85


class Bands(NamedTuple):
    #: The tile of one band. Bands follow each other along its problem's outermost axis.
    tile: TileLayout
    #: The rows that the windows of a band have in common.
    middle: int
    #: The windows of one task along each axis, and the cycles of all tasks.
    blocks: list[int]
    cycles: float


def _band_rows(window: int, itemsize: int) -> int:
    """The lanes of a transposed tile, or a multiple where totals would far outnumber the rows."""
    lanes = width() // itemsize if itemsize >= 4 else 0
    return round_up(max(isqrt(window // 2), 1), max(_ROWS, lanes))


def cut_bands(tiles: TileLayout, costs: Costs, planes: int) -> Bands | None:
    """Bands along the outermost axis of the box, if they are cheaper than these plain tiles."""
    problem, itemsize = tiles.problem, tiles.itemsize
    at, windows = problem.outermost, problem.windows
    axis = problem.dimensions[at].axis
    rows = _band_rows(axis.window, itemsize)
    middle = axis.window - 1 - rows
    if problem.mask is not None or axis.stride * axis.dilation > 1:
        return None
    if middle <= rows or tiles.spans[at].pitch < width():
        return None
    forms = [*tiles.forms[:at], plain(replace(axis, window=rows + 1)), *tiles.forms[at + 1 :]]
    costs = costs._replace(later_size=costs.later_size + planes * itemsize * middle / rows**2)
    tile = cut_tiles(problem, tiles.working, forms, costs, fixed=[1] * at + [rows])
    if tile.spans[at].pitch < width():  # Van Herk's pass needs rows that fill its vectors.
        return None

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        # Each task first totals the middle of its windows.
        starts = ceil_div(windows[at], blocks[at])
        return 0, tile.cycles * (1 + _TOTAL * starts * middle / windows[at])

    strip = [*tile.blocks[:at], windows[at], *tile.blocks[at + 1 :]]
    blocks, cycles = cut(windows, strip, {at: rows}, measure, budget=1)
    return Bands(tile, middle, blocks, cycles) if cycles < _GAIN * tiles.cycles else None


def schedule(bands: Bands, name: str, planes: int, overlap: bool, counts: bool) -> Job:
    tile, at, workspace = bands.tile, bands.tile.problem.outermost, Workspace()
    rows, span = tile.blocks[at], tile.spans[at]
    count = 1 + 2 * ceil_div(bands.middle, rows)
    joins, places = plan(tile, planes, overlap, workspace, least_plane=count * span.pitch)
    first = workspace.take(planes * joins.plane)
    middle, *totals = [first + i * span.pitch for i in range(count)]
    joins.passes[0].sources.append(middle)  # The pass along the bands joins it to each window.
    table = tile_table(tile, name, joins, places, counts)

    def region(row: int, band: Span) -> Region:
        spans = [band if each.axis == span.axis else each for each in table.x.spans]
        return table.x._replace(spans=spans, place=places[0] + row * span.pitch)

    above = region(0, span._replace(grow=0, halo=rows - 1))
    below = region(rows, span._replace(offset=span.offset + rows + bands.middle, halo=0))
    rows_below = [below.place + i * span.pitch for i in range(rows)]
    turns = _turns(joins, span.pitch, rows_below, -bands.middle % rows, totals, middle)
    windows, blocks = [1, *tile.problem.windows], [1, *bands.blocks]
    tasks = table._replace(grid=as_grid(windows, blocks), x=above)
    row = BandTable(tasks, below, span.axis, rows, turns)
    return workspace.job(Unit("reduce_bands"), row, count_tasks(windows, blocks), bands.cycles)


def _turns(
    joins: JoinTable, size: int, below: list[int], head: int, totals: list[int], middle: int
) -> list[Turn]:
    """The places are of rows of `size` bytes. A band's tail follows a `head` of so many rows."""
    wholes, turns = totals[::2], []
    for whole, tail in zip(wholes, totals[1::2]):
        find = [Pass([tail if each == whole else each for each in wholes], middle, size, raw=0)]
        keep = [
            Pass(below[head:], tail, size, raw=len(below) - head),
            Pass([*below[:head], tail], whole, size, raw=head),
        ]
        turns.append(Turn(joins._replace(passes=find), joins._replace(passes=keep)))
    return turns
