"""From a call to the launches that compute it on a GPU."""

from dataclasses import replace
from math import prod

from transom.kernels.cpu.reduce.networks import sorting_pairs
from transom.kernels.operand import Operand
from transom.kernels.triton import grid, reduce
from transom.kernels.triton.arguments import EXTRA, FLOATS, RESULT, SOURCE, Launch, Schedule
from transom.kernels.triton.parts import (
    Strided,
    numbered,
    result_axes,
    slide_of,
    span_of,
    summed_in,
)
from transom.spec import operations as ops
from transom.spec.call import Call
from transom.spec.plan_reduce import statistic_of
from transom.spec.reductions import QUANTILE, Statistic


def schedule(call: Call, source: Operand, fills: bool, aligned: bool) -> Schedule:
    """The launches of a call.

    Args:
        fills: Whether patches are given an element for their padding.
        aligned: Whether every address is a multiple of `grid.VECTOR`.
    """
    if 0 in call.result_shape:
        return Schedule([])
    dtype = f"int{8 * source.itemsize}" if call.op is ops.PATCHES else FLOATS[source.dtype]
    x = Strided((SOURCE, 0), dtype, [stride // source.itemsize for stride in source.strides])
    y = Strided((RESULT, 0), FLOATS.get(call.result_dtype or "", dtype), call.result_strides)
    if call.op is ops.PATCHES:
        return Schedule([_patches(call, x, y, fills, aligned)])
    if call.op is ops.FOLD:
        return reduce.fold(call, x, y, aligned)
    if call.op is ops.SCATTER_ADD:
        return reduce.scatter_add(call, x, y, aligned)
    if call.op is not ops.REDUCE:
        assert call.op.reduction is not None
        return reduce.pool(call, Statistic(call.op.reduction, min_count=0), x, y, aligned)
    own = statistic_of(call)
    if own.reduction is QUANTILE:
        return Schedule([_quantile(call, own, x, y)])
    return reduce.pool(call, own, x, y, aligned)


def _patches(call: Call, x: Strided, y: Strided, fills: bool, aligned: bool) -> Launch:
    slides = [
        replace(slide_of(axis, dim), tap_dim=dim + call.rank)
        for dim, axis in enumerate(call.axes, 1)
    ]
    spans = [span_of(call, dim, x) for dim in range(1, call.rank + 1)]
    axes = result_axes(call.result_shape, x, y, range(1, 2 * call.rank + 1))
    launch = grid.launch(
        "patches", grid.COPYING, axes, slides, spans, x.itemsize, aligned,
        source=x.dtype, target=y.dtype, fills=fills,
    )  # fmt: skip
    return launch._replace(arrays=(x.address, y.address, *[(EXTRA, 0)] * fills))


def _quantile(call: Call, own: Statistic, x: Strided, y: Strided) -> Launch:
    dims = range(1, call.rank + 1)
    slides = [replace(slide_of(a, dim), taps=a.window) for dim, a in zip(dims, call.axes)]
    mask = own.footprint.mask if own.footprint else [True] * prod(call.window)
    picked = tuple([number for number, counts in enumerate(mask) if counts])
    varies = own.skip_nan or any(slide.masked for slide in slides)
    counts = [n for n in range(own.min_count, len(picked) + 1) if varies or n == len(picked)]
    pairs = sorting_pairs(len(picked), range(len(picked)))
    launch = grid.launch(
        "quantile", grid.SORTING, result_axes(call.result_shape, x, y, dims), numbered(slides),
        [span_of(call, dim, x) for dim in dims], x.itemsize, False,
        source=x.dtype, target=y.dtype, partial=summed_in(x.dtype, y.dtype), skips=own.skip_nan,
        picked=picked, network=tuple(map(tuple, pairs.tolist())),
        ranks=tuple([(count, *own.rank(count)) for count in counts]),
    )  # fmt: skip
    return launch._replace(arrays=(x.address, y.address))
