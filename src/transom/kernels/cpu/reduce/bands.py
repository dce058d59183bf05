"""Boxes so tall that a tile which fits the cache would be mostly halo.

A task then moves down a strip of the array, a band of windows at a time. The windows of one band
have their middle rows in common, and the task has kept the totals of those as it passed them. So it
packs only one band of rows above the middle and one below, as the tile of a far shorter box.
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
from transom.kernels.cpu.tiles.grid import Workspace, as_grid, count_tasks, cut, pieces, round_up
from transom.kernels.cpu.tiles.regions import plain
from transom.kernels.cpu.tiles.tables import Region, Span

#: The fewest rows of a band.
_ROWS = 16
#: The share of a band's cost that its total alone takes.
_TOTAL = 0.2
#: Bands pack each row twice, and are taken only below this share of the plain tiles' estimate.
_GAIN = 0.85


class Bands(NamedTuple):
    #: The tile of one band, and the axis along which bands follow each other.
    tile: TileLayout
    axis: int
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
    at = next((i for i, form in enumerate(tiles.forms) if form.axis.window > 1), 0)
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
    if tile.spans[at].pitch < width():
        return None
    totals = [d.windows for d in problem.dimensions]

    def measure(blocks: Sequence[int]) -> tuple[float, float]:
        starts = pieces(totals[at], blocks[at])  # Each task first totals the middle of its windows.
        return 0, tile.cycles * (1 + _TOTAL * starts * middle / totals[at])

    strip = [*tile.blocks[:at], totals[at], *tile.blocks[at + 1 :]]
    blocks, cycles = cut(totals, strip, {at: rows}, measure, budget=1)
    return Bands(tile, at, middle, blocks, cycles) if cycles < _GAIN * tiles.cycles else None


def schedule(bands: Bands, name: str, planes: int, overlap: bool, counts: bool) -> Job:
    tile, workspace = bands.tile, Workspace()
    rows, span = tile.blocks[bands.axis], tile.spans[bands.axis]
    kept = pieces(bands.middle, rows)
    own, places = plan(tile, planes, overlap, workspace, (2 * kept + 1) * span.pitch)
    ring, below = workspace.take(planes * own.plane), places[0] + rows * span.pitch
    common, *slots = [ring + i * span.pitch for i in range(2 * kept + 1)]
    own.passes[0].sources.append(common)
    tiles = tile_table(tile, name, own, places, counts)

    def region(place: int, band: Span) -> Region:
        spans = [band if each.axis == span.axis else each for each in tiles.x.spans]
        return tiles.x._replace(spans=spans, place=place)

    def joins(*steps: tuple[list[int], int, int]) -> JoinTable:
        return own._replace(passes=[Pass(terms, to, span.pitch, raw) for terms, to, raw in steps])

    # The middle starts within the oldest band that is kept, so each also has a total of its tail.
    entering, head = [below + i * span.pitch for i in range(rows)], kept * rows - bands.middle
    wholes, turns = slots[:kept], []
    for whole, tail in zip(wholes, slots[kept:]):
        middle = [tail if each == whole else each for each in wholes]
        keep = (entering[head:], tail, rows - head), ([*entering[:head], tail], whole, head)
        turns.append(Turn(joins((middle, common, 0)), joins(*keep)))

    totals, blocks = [1, *[d.windows for d in tile.problem.dimensions]], [1, *bands.blocks]
    above = region(places[0], span._replace(grow=0, halo=rows - 1))
    lower = region(below, span._replace(offset=span.offset + rows + bands.middle, halo=0))
    tiles = tiles._replace(grid=as_grid(totals, blocks), x=above)
    table = BandTable(tiles, lower, span.axis, rows, turns)
    return workspace.job(Unit("reduce_bands"), table, count_tasks(totals, blocks), bands.cycles)
