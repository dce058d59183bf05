"""The launches of the kernel that combines taps: pools, fold, and the gradient of maxima."""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd, prod
from typing import Any

from transom.geometry.arrangement import packed_strides
from transom.geometry.axis import Axis
from transom.geometry.footprint import fewest_taps
from transom.kernels.triton import grid
from transom.kernels.triton.arguments import EXTRA, WORKSPACE, Launch, Schedule, Slide, Span
from transom.kernels.triton.grid import ResultAxis
from transom.kernels.triton.parts import (
    Strided,
    numbered,
    result_axes,
    slide_of,
    span_of,
    summed_in,
)
from transom.spec.call import Call
from transom.spec.reductions import MEAN, Statistic

#: Loads of one round are in flight together, and each costs registers and time to compile.
_MOST_UNROLLED = 16
#: A further launch over the result costs as much as this many taps.
_PASS = 6
#: Longer sums would drift in single precision, so their rounds are added up in double.
_MOST_SINGLE_ROUNDS = 16
#: The longest run of windows that one thread takes.
_LONGEST_RUN = 8
#: With fewer elements between the windows of a run, a warp's accesses would not be adjacent.
_LEAST_APART = 8
#: The bytes of an index or a count in a register. With more lanes than suit it, they would not fit.
_BESIDE = 4


class _Workspace:
    """Hands out the arrays that one pass writes and the next reads."""

    def __init__(self, call: Call) -> None:
        self._order, self.used = call.result_order, 0
        self.index_dtype = "int32" if prod(call.sizes) < 2**31 else "int64"

    def array(self, shape: Sequence[int], dtype: str) -> Strided:
        array = Strided((WORKSPACE, self.used), dtype, packed_strides(shape, self._order, 1))
        self.used += -(-prod(shape) * array.itemsize // 256) * 256  # The next one is aligned too.
        return array


def pool(call: Call, own: Statistic, x: Strided, y: Strided, aligned: bool) -> Schedule:
    """A launch for each group of axes. Those before the last write to the workspace."""
    if own.min_count and not own.skip_nan and fewest_taps(call.axes, None) >= own.min_count:
        own = replace(own, min_count=0)
    shape, launches, workspace = [call.batch, *call.sizes, call.channels], [], _Workspace(call)
    selects = own.reduction.name if own.reduction.selects else ""
    beside = "indices" if call.return_indices else "counts" if own.skip_nan else ""
    kept = x.dtype if selects else summed_in(x.dtype, y.dtype)
    read: list[Strided] = []
    groups = _passes(call, bool(selects))
    for pooled in groups:
        for dim in pooled:
            shape[dim] = call.positions[dim - 1]
        last = pooled is groups[-1]
        if last:
            target = y
            written = [y._replace(address=(EXTRA, 0), dtype="int64")] if call.return_indices else []
        else:
            target = workspace.array(shape, kept)
            written = [workspace.array(shape, workspace.index_dtype)] if beside else []
        divides, min_count = last and own.reduction is MEAN, own.min_count * last
        # Where no elements are counted, their number depends on the place along every axis.
        everywhere = (divides or min_count) and not own.skip_nan
        moving = range(1, call.rank + 1) if everywhere else pooled
        axes = result_axes(shape, x, target, pooled)
        axes = [axis._replace(plain=dim not in moving) for dim, axis in enumerate(axes)]
        slides = [slide_of(call.axes[dim - 1], dim) for dim in moving]
        slides = [replace(s, taps=s.window if s.dim in pooled else 0) for s in slides]
        launch = _launch(
            axes, slides, [span_of(call, dim, x) for dim in moving], x, target, read, written,
            aligned, selects=selects, divides=divides, min_count=min_count, beside=beside,
            skips=own.skip_nan and not read,
        )  # fmt: skip
        launches.append(launch)
        x, read = target, written
    return Schedule(launches, workspace.used)


def fold(call: Call, x: Strided, y: Strided, aligned: bool) -> Schedule:
    dims = range(1, call.rank + 1)
    slides = [_landing(axis, dim) for dim, axis in zip(dims, call.axes)]
    spans = [
        Span(axis.pad[0], axis.output_size, x.strides[dim], x.strides[dim + call.rank])
        for dim, axis in zip(dims, call.axes)
    ]
    axes = result_axes(call.result_shape, x, y, dims)
    return Schedule([_launch(axes, slides, spans, x, y, [], [], aligned, folds=True)])


def scatter_add(call: Call, x: Strided, y: Strided, aligned: bool) -> Schedule:
    """The gradient of maxima, whose indices have the strides of `x`.

    Each element sums the windows over it that name it. This too can go an axis at a time: windows
    that lie above one another, and have their maximum in the same row, have the same maximum.
    """
    shape, launches, workspace = [call.batch, *call.positions, call.channels], [], _Workspace(call)
    read = [x._replace(address=(EXTRA, 0), dtype="int64")]
    groups = _passes(call, selects=True)[::-1]
    for spread in groups:
        slides, spans = [], []
        for dim in spread:
            axis, shape[dim] = call.axes[dim - 1], call.sizes[dim - 1]
            slides.append(_landing(axis, dim))
            index_stride = prod(call.sizes[dim:])
            spans.append(Span(axis.pad[0], axis.output_size, x.strides[dim], 0, index_stride))
        target, written = y, []
        if spread is not groups[-1]:
            target = workspace.array(shape, summed_in(x.dtype))
            written = [workspace.array(shape, workspace.index_dtype)]
        launch = _launch(
            result_axes(shape, x, target, spread), slides, spans, x, target, read, written,
            aligned, folds=True, beside="destinations",
        )  # fmt: skip
        launches.append(launch)
        x, read = target, written
    return Schedule(launches, workspace.used)


def _passes(call: Call, selects: bool) -> list[list[int]]:
    """The spatial axes that each launch pools: all at once, unless that reads many more taps."""
    dims = list(range(1, call.rank + 1))
    # From the last axis, so that a tie goes to the first element in row-major order.
    ordered = dims[::-1] if selects else dims
    groups: list[list[int]] = [[]]
    for dim in ordered:
        axis, taps = call.axes[dim - 1], prod([call.window[i - 1] for i in groups[-1]])
        if (taps + _PASS) * axis.stride + axis.window < taps * axis.window:
            groups.append([])
        groups[-1].append(dim)
    return [sorted(group) for group in groups]


def _landing(axis: Axis, dim: int) -> Slide:
    """The taps of all windows that can land on one element."""
    common = gcd(axis.stride, axis.dilation)
    step = axis.stride // common
    inverse = pow(axis.dilation // common, -1, step)
    return replace(
        slide_of(axis, dim), taps=-(-axis.window // step), masked=True,
        common=common, tap_step=step, inverse=inverse,
    )  # fmt: skip


def _launch(
    axes: list[ResultAxis], slides: list[Slide], spans: list[Span], x: Strided, y: Strided,
    read: Sequence[Strided], written: Sequence[Strided], aligned: bool, **constants: Any,
) -> Launch:  # fmt: skip
    """`read` and `written` hold the array of integers beside `x` and `y`, if there is one."""
    counts, run = [max(slide.taps, 1) for slide in slides], 1
    share = grid.FOLDING if constants.get("folds") else grid.POOLING
    i = counts.index(max(counts))
    if not constants.get("folds") and counts[i] == prod(counts):
        run = _run_length(axes[slides[i].dim], slides[i])
    if run > 1:
        dim, counts, share = slides[i].dim, [counts[i] - run + 1], grid.RUNNING
        axes[dim], slides[i], spans[i] = _in_runs(run, axes[dim], slides[i], spans[i])
    shared, unrolled = prod(counts), _unrolled(counts)
    rounds, partial = -(-shared // unrolled), summed_in(x.dtype, y.dtype)
    drifts = rounds > _MOST_SINGLE_ROUNDS and not constants.get("selects")
    itemsize = max(x.itemsize, y.itemsize, _BESIDE * bool(read or written))
    launch = grid.launch(
        "reduce", share, axes, numbered(slides), spans, itemsize, aligned,
        source=x.dtype, target=y.dtype, partial=partial, total="fp64" if drifts else partial,
        beside_source=read[0].dtype if read else "",
        beside_target=written[0].dtype if written else "",
        run=run, shared=shared, rounds=rounds, unrolled=unrolled, **constants,
    )  # fmt: skip
    # What is written comes fourth, so where nothing is read it fills the third place too.
    arrays = x, y, *(read or written), *written
    return launch._replace(arrays=tuple([array.address for array in arrays]))


def _run_length(axis: ResultAxis, slide: Slide) -> int:
    """How many windows a thread takes. Each must begin at the second tap of the one before."""
    run = min(slide.taps - 1, _LONGEST_RUN)
    shares = slide.stride == slide.dilation and 1 < run <= axis.size
    return run if shares and axis.target_stride >= _LEAST_APART else 1


def _in_runs(
    run: int, axis: ResultAxis, slide: Slide, span: Span
) -> tuple[ResultAxis, Slide, Span]:
    """The axis on which a place is a run of windows."""
    taps = slide.taps + run - 1
    return (
        ResultAxis(-(-axis.size // run), 0, run * axis.target_stride, plain=False),
        replace(slide, stride=run * slide.stride, taps=taps, masked=True, in_runs=True),
        span._replace(windows=axis.size, target_stride=axis.target_stride),
    )


def _unrolled(counts: Sequence[int]) -> int:
    """The taps of a round: whole rows of the window if they fit, else even parts of all taps."""
    rows = [prod(counts[i:]) for i in range(len(counts))]
    whole = max([n for n in rows if n <= _MOST_UNROLLED], default=1)
    return whole if whole > 2 else -(-rows[0] // -(-rows[0] // _MOST_UNROLLED))
