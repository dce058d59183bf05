"""Pooling over sliding windows, and its inverse."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from transom.backends import NUMPY
from transom.chunked.lazy import steps
from transom.chunked.lazy.cuts import Place, follow, unchanged
from transom.chunked.lazy.graph import Source, build, following
from transom.chunked.lazy.request import Request
from transom.chunked.lazy.steps import OnChunk
from transom.geometry.layout import Layout
from transom.geometry.plan_windows import plan_pool
from transom.lowering.dispatch import run
from transom.ops.canonical import from_canonical, to_canonical


def pool(request: Request) -> da.Array:
    """Any pooling whose windows need nothing but their own elements."""
    return _slide(request, OnChunk.of(request), request.dtype)


def _slide(request: Request, function: Callable[..., Any], dtype: np.dtype) -> da.Array:
    x, labels = request.x, request.layout.labels
    cuts = follow(request.call, dict(zip(labels, x.chunks)))
    axes = following(labels, cuts, request.plan.result.shape)
    return build(request.op, function, [Source(x, labels, cuts)], cuts, axes, dtype)


def max_pool(request: Request) -> da.Array | tuple[da.Array, da.Array]:
    if not request.call.return_indices:
        return pool(request)
    function = partial(locate_maxima, OnChunk.of(request), request.layout, request.call.sizes)
    return steps.part(_slide(request, function, steps.located(request.dtype)))


def locate_maxima(
    maxima: OnChunk, layout: Layout, sizes: Sequence[int], place: Place, x: np.ndarray
) -> np.ndarray:
    """A chunk's maxima, with indices that count in the whole array and not in the region `x`."""
    values, local = maxima(place, x)
    rest, indices, step = local, np.zeros_like(local), 1
    for label, dim, size in reversed(list(zip(layout.spatial, layout.spatial_axes, sizes))):
        rest, position = np.divmod(rest, max(x.shape[dim], 1))
        indices += (position + place[label].reads[0].start) * step
        step *= size
    return steps.join(values, np.where(local < 0, local, indices))


def avg_pool(request: Request) -> da.Array:
    call, layout, quantize = request.call, request.layout, request.settings.get("quantize")
    # To a chunk the overhang of `ceil` is more padding, which it would count.
    if quantize is None and not (call.count_padding and any(axis.overhang for axis in call.axes)):
        return pool(request)

    def rounded(array: da.Array) -> da.Array:
        # It gets the whole array, so that it may take its scale from all of it.
        return array if quantize is None else da.asarray(quantize(array)).astype(request.working)

    shared = request.chunk_settings()
    names = shared.keys() & {"window", "layout", "stride", "dilation"}
    settings = {name: shared[name] for name in sorted(names)} | {"dtype": request.working.name}
    function = replace(OnChunk.of(request), op=_window_sums, settings=settings)
    sums = rounded(_slide(request, function, request.working))
    counts = [
        steps.along(sums.chunks[dim], partial(axis.taps_inside, count_padding=call.count_padding))
        for dim, axis in zip(layout.spatial_axes, call.axes)
    ]
    return rounded(steps.divide(sums, layout, counts)).astype(request.dtype)


def _window_sums(x: np.ndarray, dtype: str, **settings: Any) -> np.ndarray:
    plan = plan_pool("sum_pool", x.shape, **settings)
    sums = run(NUMPY, plan.call, to_canonical(NUMPY, x, plan.inputs[0], dtype))
    return from_canonical(NUMPY, sums, plan.result)


def max_unpool(request: Request) -> da.Array:
    """An index may point anywhere in its plane, so only batches and channels stay in chunks."""
    layout = request.layout
    chunks = dict(zip(layout.labels, request.x.chunks))
    cuts = {label: unchanged(chunks[label]) for label in (*layout.batch, *layout.channel)}
    settings = {"layout": layout.text, "output_size": request.call.sizes}
    function = replace(OnChunk.of(request), settings=settings, sized=False)
    sources = [Source(array, layout.labels, cuts) for array in request.arrays.values()]
    axes = following(layout.labels, cuts, request.plan.result.shape)
    return build(request.op, function, sources, cuts, axes, request.dtype)
