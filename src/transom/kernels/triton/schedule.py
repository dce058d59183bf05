"""From a call to the launches that compute it on a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import gcd, prod
from typing import Any, NamedTuple

from transom.geometry.arrangement import packed_strides
from transom.geometry.axis import Axis
from transom.geometry.footprint import fewest_taps
from transom.kernels.cpu.reduce.networks import sorting_pairs
from transom.kernels.operand import Operand
from transom.kernels.triton import grid
from transom.kernels.triton.arguments import Launch, Slide, Span
from transom.kernels.triton.grid import ResultAxis
from transom.spec import operations as ops
from transom.spec.call import Call
from transom.spec.plan_reduce import statistic_of
from transom.spec.reductions import MEAN, QUANTILE, Reduction, Statistic

#: Triton's names of the dtypes that the kernels compute with.
FLOATS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}
#: The places of a call's addresses. The last is for indices, or for the element that pads patches.
WORKSPACE, SOURCE, RESULT, EXTRA = range(4)

#: Loads of one round are in flight together, and each costs registers and time to compile.
_MOST_UNROLLED = 16
#: A further launch over the result costs as much as this many taps.
_PASS = 6
#: Longer sums would drift in single precision, so their rounds are added up in double.
_MOST_SINGLE_ROUNDS = 16


class Schedule(NamedTuple):
    launches: list[Launch]
    #: In bytes.
    workspace: int = 0


class _Array(NamedTuple):
    """A canonical array: which address it lies behind and how far, and its strides in elements."""

    place: tuple[int, int]
    dtype: str
    strides: Sequence[int]

    @property
    def itemsize(self) -> int:
        return int(self.dtype[-2:].lstrip("t")) // 8


def schedule(call: Call, source: Operand, fills: bool, aligned: bool) -> Schedule:
    """The launches of a call.

    Args:
        fills: Whether patches are given an element for their padding.
        aligned: Whether every address is a multiple of `grid.VECTOR`.
    """
    if 0 in call.result_shape:
        return Schedule([])
    dtype = f"int{8 * source.itemsize}" if call.op is ops.PATCHES else FLOATS[source.dtype]
    x = _Array((SOURCE, 0), dtype, [stride // source.itemsize for stride in source.strides])
    y = _Array((RESULT, 0), FLOATS.get(call.result_dtype or "", dtype), call.result_strides)
    return SCHEDULES[call.op](call, x, y, fills, aligned)


def _patches(call: Call, x: _Array, y: _Array, fills: bool, aligned: bool) -> Schedule:
    slides = [
        replace(_slide(axis, dim), tap_dim=dim + call.rank) for dim, axis in enumerate(call.axes, 1)
    ]
    spans = [_span(call, dim, x) for dim in range(1, call.rank + 1)]
    axes = _result_axes(call.result_shape, x, y, range(1, 2 * call.rank + 1))
    launch = grid.launch(
        "patches", grid.COPYING, axes, slides, spans, x.itemsize, aligned,
        source=x.dtype, target=y.dtype, fills=fills,
    )  # fmt: skip
    return Schedule([launch._replace(arrays=(x.place, y.place, *[(EXTRA, 0)] * fills))])


def _fold(call: Call, x: _Array, y: _Array, fills: bool, aligned: bool) -> Schedule:
    slides, spans = [], []
    for dim, axis in enumerate(call.axes, 1):
        common = gcd(axis.stride, axis.dilation)
        step = axis.stride // common
        landing = {
            "common": common,
            "tap_step": step,
            "inverse": pow(axis.dilation // common, -1, step),
        }
        slides.append(
            replace(_slide(axis, dim), taps=-(-axis.window // step), masked=True, **landing)
        )
        strides = x.strides[dim], x.strides[dim + call.rank]
        spans.append(Span(axis.pad[0], axis.output_size, *strides, 0, 0, 0))
    axes = _result_axes(call.result_shape, x, y, range(1, call.rank + 1))
    return Schedule([_reduce(axes, slides, spans, x, y, aligned, folds=True)])


def _pool(call: Call, x: _Array, y: _Array, fills: bool, aligned: bool) -> Schedule:
    assert call.op.reduction is not None
    return _in_passes(call, Statistic(call.op.reduction, min_count=0), x, y, aligned)


def _statistic(call: Call, x: _Array, y: _Array, fills: bool, aligned: bool) -> Schedule:
    own = statistic_of(call)
    if own.reduction is QUANTILE:
        return Schedule([_quantile(call, own, x, y)])
    if not own.skip_nan and fewest_taps(call.axes, None) >= own.min_count:
        own = replace(own, min_count=0)
    return _in_passes(call, own, x, y, aligned)


def _in_passes(call: Call, own: Statistic, x: _Array, y: _Array, aligned: bool) -> Schedule:
    """A launch for each group of axes. Those before the last write to the workspace."""
    shape, launches, used = [call.batch, *call.sizes, call.channels], [], 0
    selects = own.reduction.name if own.reduction.selects else ""
    beside = "indices" if call.return_indices else "counts" if own.skip_nan else ""
    kept = x.dtype if selects else _summed_in(x.dtype, y.dtype)
    earlier: _Array | None = None
    groups = _passes(call, own.reduction)
    for pooled in groups:
        for dim in pooled:
            shape[dim] = call.positions[dim - 1]
        last = pooled is groups[-1]
        target, extra = y, y._replace(place=(EXTRA, 0), dtype="int64")
        if not last:
            strides = packed_strides(shape, call.result_order, 1)
            target = _Array((WORKSPACE, used), kept, strides)
            used += _room(shape, target)
            narrow = prod(call.sizes) < 2**31
            extra = _Array((WORKSPACE, used), "int32" if narrow else "int64", strides)
            used += _room(shape, extra) if beside else 0
        divides, min_count = last and own.reduction is MEAN, own.min_count * last
        # Where no elements are counted, their number depends on the place along every axis.
        everywhere = (divides or min_count) and not own.skip_nan
        moving = range(1, call.rank + 1) if everywhere else pooled
        axes = _result_axes(shape, x, target, pooled)
        axes = [axis._replace(plain=dim not in moving) for dim, axis in enumerate(axes)]
        slides = [_slide(call.axes[dim - 1], dim) for dim in moving]
        slides = [replace(s, taps=s.window if s.dim in pooled else 0) for s in slides]
        writes = call.return_indices or (own.skip_nan and not last)
        launch = _reduce(
            axes, slides, [_span(call, dim, x) for dim in moving], x, target, aligned,
            selects=selects, divides=divides, min_count=min_count, beside=beside,
            skips=own.skip_nan and not earlier, own=extra.dtype if writes else "",
            earlier=earlier.dtype if earlier and beside else "",
        )  # fmt: skip
        more = [(earlier or extra).place] if writes or (earlier and beside) else []
        launches.append(launch._replace(arrays=(*launch.arrays, *more, *[extra.place] * writes)))
        x, earlier = target, extra
    return Schedule(launches, used)


def _quantile(call: Call, own: Statistic, x: _Array, y: _Array) -> Launch:
    dims = range(1, call.rank + 1)
    slides = [replace(_slide(a, dim), taps=a.window) for dim, a in zip(dims, call.axes)]
    mask = own.footprint.mask if own.footprint else [True] * prod(call.window)
    picked = tuple([number for number, counts in enumerate(mask) if counts])
    varies = own.skip_nan or any(slide.masked for slide in slides)
    counts = [n for n in range(own.min_count, len(picked) + 1) if varies or n == len(picked)]
    pairs = sorting_pairs(len(picked), range(len(picked)))
    launch = grid.launch(
        "quantile", grid.SORTING, _result_axes(call.result_shape, x, y, dims), _numbered(slides),
        [_span(call, dim, x) for dim in dims], x.itemsize, False,
        source=x.dtype, target=y.dtype, partial=_summed_in(x.dtype, y.dtype), skips=own.skip_nan,
        picked=picked, network=tuple(map(tuple, pairs.tolist())),
        ranks=tuple([(count, *own.rank(count)) for count in counts]),
    )  # fmt: skip
    return launch._replace(arrays=(x.place, y.place))


def _passes(call: Call, reduction: Reduction) -> list[list[int]]:
    """The spatial axes that each launch pools: all at once, unless that reads many more taps."""
    dims = list(range(1, call.rank + 1))
    # From the last axis, so that a tie goes to the first element in row-major order.
    ordered = dims[::-1] if reduction.selects else dims
    groups: list[list[int]] = [[]]
    for dim in ordered:
        axis, taps = call.axes[dim - 1], prod([call.window[i - 1] for i in groups[-1]])
        if (taps + _PASS) * axis.stride + axis.window < taps * axis.window:
            groups.append([])
        groups[-1].append(dim)
    return [sorted(group) for group in groups]


def _reduce(
    axes: Sequence[ResultAxis], slides: Sequence[Slide], spans: Sequence[Span], x: _Array,
    y: _Array, aligned: bool, **constants: Any,
) -> Launch:  # fmt: skip
    counts = [max(slide.taps, 1) for slide in slides]
    taps, unrolled = prod(counts), _unrolled(counts)
    rounds, partial = -(-taps // unrolled), _summed_in(x.dtype, y.dtype)
    drifts = rounds > _MOST_SINGLE_ROUNDS and not constants.get("selects")
    share = grid.FOLDING if constants.get("folds") else grid.POOLING
    launch = grid.launch(
        "reduce", share, axes, _numbered(slides), spans, max(x.itemsize, y.itemsize), aligned,
        source=x.dtype, target=y.dtype, partial=partial, total="fp64" if drifts else partial,
        taps=taps, rounds=rounds, unrolled=unrolled, **constants,
    )  # fmt: skip
    return launch._replace(arrays=(x.place, y.place))


def _numbered(slides: Sequence[Slide]) -> list[Slide]:
    """With the radices that number their taps in row-major order."""
    counts = [max(slide.taps, 1) for slide in slides]
    return [replace(slide, radix=prod(counts[i + 1 :])) for i, slide in enumerate(slides)]


def _unrolled(counts: Sequence[int]) -> int:
    """The taps of a round: whole rows of the window if they fit, else even parts of all taps."""
    rows = [prod(counts[i:]) for i in range(len(counts))]
    whole = max([n for n in rows if n <= _MOST_UNROLLED], default=1)
    return whole if whole > 2 else -(-rows[0] // -(-rows[0] // _MOST_UNROLLED))


def _result_axes(
    shape: Sequence[int], x: _Array, y: _Array, windowed: Sequence[int]
) -> list[ResultAxis]:
    """The result's axes. Those that are not `windowed` are axes of the source too."""
    last = len(shape) - 1
    return [
        ResultAxis(size, 0, stride, False)
        if dim in windowed
        else ResultAxis(size, x.strides[-1 if dim == last else dim], stride)
        for dim, (size, stride) in enumerate(zip(shape, y.strides))
    ]


def _slide(axis: Axis, dim: int) -> Slide:
    masked = axis.pad[0] > 0 or axis.reach - axis.pad[0] > axis.kept[1]
    return Slide(axis.window, axis.stride, axis.dilation, dim, masked=masked)


def _span(call: Call, dim: int, x: _Array) -> Span:
    axis, index_stride = call.axes[dim - 1], prod(call.sizes[dim:]) * call.return_indices
    counted = axis.counted(call.count_padding)
    return Span(axis.pad[0], axis.kept[1], x.strides[dim], 0, index_stride, *counted)


def _summed_in(*dtypes: str) -> str:
    return "fp64" if "fp64" in dtypes else "fp32"


def _room(shape: Sequence[int], array: _Array) -> int:
    """The bytes of an array in the workspace, such that the next one is aligned."""
    return -(-prod(shape) * array.itemsize // 256) * 256


SCHEDULES: dict[Any, Callable[..., Schedule]] = {
    ops.PATCHES: _patches,
    ops.FOLD: _fold,
    ops.MAX_POOL: _pool,
    ops.AVG_POOL: _pool,
    ops.SUM_POOL: _pool,
    ops.REDUCE: _statistic,
}
