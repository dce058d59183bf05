"""The schedule for sums, extrema and variances, whose partial results can be joined."""

from math import prod

from transom.kernels.cpu.reduce import bands
from transom.kernels.cpu.reduce.dtypes import MOST_ROUNDINGS, exact_float, selecting_dtype
from transom.kernels.cpu.reduce.passes import FEW, plan
from transom.kernels.cpu.reduce.problem import Problem
from transom.kernels.cpu.reduce.tiles import Costs, cut_tiles, job
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.support import STORED
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import Workspace
from transom.kernels.cpu.tiles.regions import compact, plain
from transom.spec.dtypes import HALF, is_integer
from transom.spec.reductions import MEAN, STD, VAR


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
    buffers = 2 if problem.dimensions[-1].axis.window > FEW else 1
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
    costs, overlap = _costs(problem, STORED[working], planes), kind.selects and not counted
    tile = cut_tiles(problem, working, forms, costs)
    if banded := bands.cut_bands(tile, costs, planes):
        return bands.schedule(banded, name, planes, overlap, counted)
    workspace = Workspace()
    table, places = plan(tile, planes, overlap, workspace)
    return job(tile, name, table, workspace, places, counted)
