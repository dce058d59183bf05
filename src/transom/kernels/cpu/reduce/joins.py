"""The schedule for sums, extrema and variances: the passes that join a window's elements.

A box is reduced one axis at a time, and a footprint as its runs along one axis. A long run takes
one pass of van Herk's method, whatever its length. Where its taps lie closer than a vector is wide,
a few passes first join them in groups that lie further apart.
"""

from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import numpy as np

from transom.kernels.cpu.reduce.dtypes import MOST_ROUNDINGS, exact_float, selecting_dtype
from transom.kernels.cpu.reduce.problem import Problem
from transom.kernels.cpu.reduce.tables import JoinTable, Pass
from transom.kernels.cpu.reduce.tiles import Costs, TileLayout, cut_tiles, job, width
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.support import STORED
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import Workspace, pieces, round_up
from transom.kernels.cpu.tiles.regions import compact, plain
from transom.spec.dtypes import HALF, is_integer
from transom.spec.reductions import MEAN, STD, VAR

#: So many taps are cheaper to join one by one than to share between windows.
_FEW = 5


@dataclass(eq=False)
class _Partials:
    """What a pass writes, with the fields of `Pass`. The packed tile is the one without sources."""

    sources: "list[_Term]"
    taps: int = 0
    pitch: int = 0
    size: int = 0
    place: int = 0


#: Partial results from an offset on.
_Term: TypeAlias = tuple[_Partials, int]


class _Passes(list[_Partials]):
    """The passes of a tile, each after those whose results it reads."""

    def __init__(self, overlap: bool) -> None:
        """Parts of a window may `overlap` if an element that is joined twice changes nothing."""
        super().__init__([_Partials([])])
        self.overlap = overlap

    def add(self, terms: list[_Term], taps: int = 0, pitch: int = 0) -> _Partials:
        if not taps and terms == [(self[-1], 0)] and len(self) > 1:
            return self[-1]
        self.append(_Partials(terms, taps, pitch))
        return self[-1]

    def run(self, source: _Partials, taps: int, pitch: int) -> list[_Term]:
        """The terms whose join is that of so many taps of `source`."""
        if taps <= _FEW:
            return [(source, i * pitch) for i in range(taps)]
        if pitch >= width():
            return [(self.add([(source, 0)], taps, pitch), 0)]
        size = 4 if self.overlap or taps > _FEW**2 else min((4, 5, 3), key=lambda n: taps % n)
        groups = self.add(self.run(source, size, pitch))
        rest = [(source, i * pitch) for i in range(taps - taps % size, taps)]
        if rest and self.overlap:
            rest = [(groups, (taps - size) * pitch)]
        return self.run(groups, taps // size, size * pitch) + rest

    def footprint(self, starts: np.ndarray, lengths: np.ndarray, pitch: int) -> None:
        """Join runs from the shortest up, so that each length can extend the one before."""
        elements, done = self[0], 0
        total: list[_Term] = []
        runs: list[_Term] = []
        for length in np.unique(lengths).tolist():
            more = [(elements, i * pitch) for i in range(done, length)]
            runs = runs + more if len(more) <= _FEW else self.run(elements, length, pitch)
            found, done = starts[lengths == length].tolist(), length
            if len(runs) > 1:
                runs = [(self.add(runs), 0)]
            total = [(self.add(total + [(runs[0][0], start) for start in found]), 0)]


def _runs(offsets: np.ndarray, pitch: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The starts and lengths of the runs of offsets that are `pitch` apart, and that pitch."""
    offsets = offsets[np.lexsort((offsets, offsets % pitch))]
    firsts = np.flatnonzero(np.r_[True, np.diff(offsets) != pitch])
    return offsets[firsts], np.diff(firsts, append=len(offsets)), pitch


def _plan(tile: TileLayout, overlap: bool) -> _Passes:
    passes = _Passes(overlap)
    sides = [(f.axis.window, f.shift * s.pitch) for f, s in zip(tile.forms, tile.spans)]
    sides = [side for side in sides if side[0] > 1] or [(1, 0)]
    if tile.problem.mask is None:
        for taps, pitch in sides:
            passes.add(passes.run(passes[-1], taps, pitch))
    else:
        offsets = tile.tap_offsets()
        passes.footprint(*min([_runs(offsets, p) for _, p in sides], key=lambda r: len(r[0])))
    passes[-1].size = tile.run()
    for step in reversed(passes):
        reach = step.size + max(step.taps - 1, 0) * step.pitch
        for source, offset in step.sources:
            source.size = max(source.size, offset + reach)
    return passes


def _allot(passes: _Passes, size: int, workspace: Workspace) -> None:
    """Passes read only at or after where they write, so most can replace one of their sources."""
    last_use = {source: step for step in passes for source, _ in step.sources}
    free: list[int] = []
    for step in passes:
        spent = [source.place for source, user in last_use.items() if user is step]
        choices = spent if spent and step.pitch % width() == 0 else free
        step.place = choices.pop() if choices else workspace.take(size)
        free += spent


def _summing_dtype(problem: Problem) -> str:
    """A float in which sums of integers are exact, and others are as good as their dtype."""
    if is_integer(problem.dtype):
        return exact_float(problem.dtype, problem.result, problem.taps)
    roundings = problem.taps - 1
    if problem.mask is None:
        roundings = sum([d.axis.window - 1 for d in problem.dimensions])
    enough = roundings <= MOST_ROUNDINGS * (256 if problem.result in HALF else 1)
    return problem.floats if enough else "float64"


def _counts(problem: Problem) -> bool:
    """Whether the elements of each window must be counted."""
    own = problem.statistic
    if own.reduction is MEAN:
        return not problem.complete
    return own.reduction in (VAR, STD) or own.skip_nan or problem.fewest < own.min_count


def gains_from(inside: Problem, whole: Problem) -> bool:
    """Whether the windows that padding leaves whole are faster by themselves."""
    return _counts(whole) and not _counts(inside)


def _costs(problem: Problem, itemsize: int, planes: int) -> Costs:
    """The costs of a tile whose partial results each consist of so many numbers, or `planes`."""
    windows = [d.axis.window for d in problem.dimensions if d.axis.window > 1] or [1]
    join, partial = planes**1.5 * itemsize / target().vector, planes * itemsize
    if problem.mask is not None:
        return Costs(3 * partial, (4 * prod(windows) // max(windows) + 4) * join)
    first, *later = [min(taps, 8) * join for taps in windows]
    buffers = 2 if problem.dimensions[-1].axis.window > _FEW else 1
    if not later:
        return Costs(buffers * partial if buffers > 1 else itemsize, first + 4 * join)
    return Costs(itemsize, first + 2 * join, 0, buffers * partial - itemsize, sum(later) + 2 * join)


def schedule(problem: Problem) -> Job:
    kind, counted = problem.statistic.reduction, _counts(problem)
    if kind in (VAR, STD):
        name, working, planes = "variances", "float64", 4
    elif kind.selects:
        working = problem.floats if counted else selecting_dtype(problem.dtype, problem.result)
        name, planes = "counted_" * counted + "extrema", 1 + counted
    else:
        name, working, planes = (
            "counted_" * counted + "totals",
            _summing_dtype(problem),
            1 + counted,
        )
    forms = [compact(d.axis, d.windows) for d in problem.dimensions]
    forms = [form if form.runs == 1 else plain(form.axis) for form in forms]
    tile = cut_tiles(problem, working, forms, _costs(problem, STORED[working], planes))

    passes, workspace = _plan(tile, kind.selects and not counted), Workspace()
    plane = round_up(tile.size, width()) + width()
    _allot(passes, planes * plane, workspace)
    rows = []
    for step in passes[1:]:
        sources = sorted(step.sources, key=lambda term: term[0] is not passes[0])
        raw = sum([source is passes[0] for source, _ in sources])
        places = [source.place + offset for source, offset in sources]
        last = step is passes[-1]
        rows.append(Pass(places, step.place, step.size, raw, last, step.taps, step.pitch))
    suffixes = max([min(s.taps, pieces(s.size, s.pitch)) for s in passes if s.taps], default=0)
    table = JoinTable(rows, plane, workspace.take(suffixes * planes * width()))
    return job(tile, name, table, workspace, (passes[0].place, passes[-1].place), counted)
