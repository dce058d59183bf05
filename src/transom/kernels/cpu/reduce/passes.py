"""The passes that join the elements of each window of a packed tile.

A box is reduced one axis at a time, and a footprint as its runs along one axis. A long run takes
one pass of van Herk's method, whatever its length. Where its taps lie closer than a vector is wide,
the tile is transposed, or a few passes first join the taps in groups that lie further apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from transom.kernels.cpu.reduce.tables import JoinTable, Pass
from transom.kernels.cpu.reduce.tiles import TileLayout, width
from transom.kernels.cpu.tiles.grid import Workspace, ceil_div, round_up
from transom.kernels.cpu.tiles.tables import NestLoop

#: A tile is transposed for a run of more taps than this, if its lines fill this share of the lanes.
_LONG, _FILLED = 25, 0.7
#: So many taps are cheaper to join one by one than to share between windows.
FEW = 5


@dataclass(eq=False)
class _Partials:
    """What a pass writes, with the fields of `Pass`. The packed tile is the one without sources."""

    sources: "list[_Term]"
    taps: int = 0
    pitch: int = 0
    size: int = 0
    place: int = 0
    #: Whether these are still the tile's elements.
    raw: bool = False
    #: For a transpose: its loops over one number of each partial result.
    loops: Sequence[NestLoop] = ()


#: Partial results from an offset on.
_Term: TypeAlias = tuple[_Partials, int]


class _Passes(list[_Partials]):
    """The passes of a tile, each after those whose results it reads."""

    def __init__(self, overlap: bool) -> None:
        """Parts of a window may `overlap` if an element that is joined twice changes nothing."""
        super().__init__([_Partials([], raw=True)])
        self.overlap = overlap

    def add(self, terms: list[_Term], taps: int = 0, pitch: int = 0) -> _Partials:
        if not taps and terms == [(self[-1], 0)] and len(self) > 1:
            return self[-1]
        self.append(_Partials(terms, taps, pitch))
        return self[-1]

    def run(self, source: _Partials, taps: int, pitch: int) -> list[_Term]:
        """The terms whose join is that of so many taps of `source`."""
        if taps <= FEW:
            return [(source, i * pitch) for i in range(taps)]
        if pitch >= width():
            return [(self.add([(source, 0)], taps, pitch), 0)]
        size = 4 if self.overlap or taps > FEW**2 else min((4, 5, 3), key=lambda n: taps % n)
        groups = self.add(self.run(source, size, pitch))
        rest = [(source, i * pitch) for i in range(taps - taps % size, taps)]
        if rest and self.overlap:
            rest = [(groups, (taps - size) * pitch)]
        return self.run(groups, taps // size, size * pitch) + rest

    def along(self, sides: list[tuple[int, int]]) -> None:
        """Join so many taps of such a pitch, for each axis in turn."""
        for taps, pitch in sides:
            self.add(self.run(self[-1], taps, pitch))

    def transpose(self, loops: list[NestLoop], itemsize: int) -> None:
        source = self[-1]
        source.size = itemsize + sum([(count - 1) * stride for count, _, stride in loops])
        size = itemsize + sum([(count - 1) * stride for count, stride, _ in loops])
        self.append(_Partials([(source, 0)], size=size, raw=source.raw, loops=loops))

    def footprint(self, starts: np.ndarray, lengths: np.ndarray, pitch: int) -> None:
        """Join runs from the shortest up, so that each length can extend the one before."""
        elements, done = self[0], 0
        total: list[_Term] = []
        runs: list[_Term] = []
        for length in np.unique(lengths).tolist():
            more = [(elements, i * pitch) for i in range(done, length)]
            runs = runs + more if len(more) <= FEW else self.run(elements, length, pitch)
            found, done = starts[lengths == length].tolist(), length
            if len(runs) > 1:
                runs = [(self.add(runs), 0)]
            total = [(self.add(total + [(runs[0][0], start) for start in found]), 0)]


def _runs(offsets: np.ndarray, pitch: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The starts and lengths of the runs of offsets that are `pitch` apart, and that pitch."""
    offsets = offsets[np.lexsort((offsets, offsets % pitch))]
    firsts = np.flatnonzero(np.r_[True, np.diff(offsets) != pitch])
    return offsets[firsts], np.diff(firsts, append=len(offsets)), pitch


def _sides(tile: TileLayout, axes: range) -> list[tuple[int, int]]:
    """The taps and their pitch, for those of the axes that have several."""
    sides = [(tile.forms[i].axis.window, tile.forms[i].shift * tile.spans[i].pitch) for i in axes]
    return [side for side in sides if side[0] > 1]


def _straight(tile: TileLayout, overlap: bool) -> _Passes:
    passes, sides = _Passes(overlap), _sides(tile, range(len(tile.spans))) or [(1, 0)]
    if tile.problem.mask is None:
        passes.along(sides)
    else:
        offsets = tile.tap_offsets()
        passes.footprint(*min([_runs(offsets, p) for _, p in sides], key=lambda r: len(r[0])))
    passes[-1].size = tile.run()
    return passes


def _transposed(tile: TileLayout, overlap: bool, axis: int) -> _Passes:
    """Passes that reduce the axes from `axis` on with a line of the others in each lane."""
    passes, itemsize, counts = _Passes(overlap), tile.itemsize, tile.blocks[:axis]
    lines = [(n, prod(counts[i + 1 :]) * itemsize, tile.steps[i]) for i, n in enumerate(counts)]
    pitch = round_up(prod(counts) * itemsize, width())
    length = tile.spans[axis].run_pitch // itemsize
    passes.along(_sides(tile, range(axis)))
    passes.transpose([*lines, (length, pitch, itemsize)], itemsize)
    sides = _sides(tile, range(axis, len(tile.spans)))
    passes.along([(taps, step // itemsize * pitch) for taps, step in sides])
    back = [*lines, (tile.run(axis) // itemsize, pitch, itemsize)]
    passes.transpose([(count, stride, to) for count, to, stride in back], itemsize)
    return passes


def _choose(tile: TileLayout, overlap: bool) -> _Passes:
    """Transposing pays for a long run whose taps would have to be grouped more than once."""
    for axis, (form, span) in enumerate(zip(tile.forms, tile.spans)):
        lines = prod(tile.blocks[:axis]) * tile.itemsize
        if (
            tile.problem.mask is None
            and tile.itemsize >= 4
            and form.axis.window > _LONG
            and 4 * form.shift * span.pitch < width()
            and lines >= _FILLED * round_up(lines, width())
        ):
            return _transposed(tile, overlap, axis)
    return _straight(tile, overlap)


def _allot(passes: _Passes, size: int, workspace: Workspace) -> None:
    """Passes read only at or after where they write, so most can replace one of their sources."""
    last_use = {source: step for step in passes for source, _ in step.sources}
    free: list[int] = []
    for step in passes:
        spent = [source.place for source, user in last_use.items() if user is step]
        choices = spent if spent and step.pitch % width() == 0 and not step.loops else free
        step.place = choices.pop() if choices else workspace.take(size)
        free += spent


class Planned(NamedTuple):
    table: JoinTable
    #: Where the packed tile goes, and where its results are found.
    places: tuple[int, int]


def plan(
    tile: TileLayout, planes: int, overlap: bool, workspace: Workspace, least_plane: int = 0
) -> Planned:
    """The passes for partial results that each consist of so many numbers, or `planes`.

    Each place that they take has `planes` planes, of at least `least_plane` bytes.
    """
    passes = _choose(tile, overlap)
    for step in reversed(passes):
        reach = step.size + max(step.taps - 1, 0) * step.pitch
        for source, offset in [] if step.loops else step.sources:
            source.size = max(source.size, offset + reach)
    largest = max(tile.size, least_plane, *[step.size for step in passes])
    plane = round_up(largest, width()) + width()
    _allot(passes, planes * plane, workspace)

    rows, last = [], [step for step in passes if not step.loops][-1]
    for step in passes[1:]:
        sources = sorted(step.sources, key=lambda term: not term[0].raw)
        raw = sum([source.raw for source, _ in sources])
        places = [source.place + offset for source, offset in sources]
        numbers = 1 if raw or step is passes[-1] else planes
        loops = [(numbers, plane, plane), *step.loops] if step.loops else 0
        finishes = step is last
        rows.append(
            Pass(places, step.place, step.size, raw, finishes, step.taps, step.pitch, loops)
        )
    suffixes = max([min(s.taps, ceil_div(s.size, s.pitch)) for s in passes if s.taps], default=0)
    table = JoinTable(rows, plane, workspace.take(suffixes * planes * width()))
    return Planned(table, (passes[0].place, passes[-1].place))
