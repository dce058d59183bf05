"""Pooling over sliding windows, and its inverse."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from transom.backends import numpy_backend
from transom.geometry.layout import Layout
from transom.lazy import steps
from transom.lazy.cuts import Place, unchanged
from transom.lazy.graph import Source, build, following
from transom.lazy.request import Request
from transom.lazy.steps import OnChunk, slide
from transom.ops.canonical import from_canonical, to_canonical
from transom.ops.choice import run
from transom.spec.operations import SUM_POOL, plan_from_shapes


def pool(request: Request) -> da.Array | tuple[da.Array, da.Array]:
    """Any pooling over sliding windows, each of which needs nothing but its own elements."""
    call = request.call
    if call.return_indices:
        function = partial(maxima_with_indices, OnChunk.of(request), request.layout, call.sizes)
        return steps.from_pairs(slide(request, function, steps.pair_dtype(request.dtype)))
    # To a chunk the overhang of `ceil` is more padding, which it would count.
    miscounted = call.count_padding and any(axis.overhang for axis in call.axes)
    if miscounted or request.settings.get("quantize") is not None:
        return _means_from_sums(request)
    return slide(request, OnChunk.of(request), request.dtype)


def maxima_with_indices(
    maxima: OnChunk, layout: Layout, sizes: Sequence[int], place: Place, x: np.ndarray
) -> np.ndarray:
    """A chunk's maxima, with indices that count in the whole array and not in the region `x`."""
    values, local = maxima(place, x)
    rest, indices, step = local, np.zeros_like(local), 1
    for label, dim, size in reversed(list(zip(layout.spatial, layout.spatial_axes, sizes))):
        rest, position = np.divmod(rest, max(x.shape[dim], 1))
        indices += (position + place[label].reads[0].start) * step
        step *= size
    return steps.to_pairs(values, np.where(local < 0, local, indices))


def _means_from_sums(request: Request) -> da.Array:
    call, layout, quantize = request.call, request.layout, request.settings.get("quantize")

    def rounded(array: da.Array) -> da.Array:
        # It gets the whole array, so that it may take its scale from all of it.
        return array if quantize is None else da.asarray(quantize(array)).astype(request.working)

    shared = request.chunk_settings()
    names = shared.keys() & {"window", "layout", "stride", "dilation"}
    settings = {name: shared[name] for name in sorted(names)} | {"dtype": request.working.name}
    function = replace(OnChunk.of(request), op=_window_sums, settings=settings)
    sums = rounded(slide(request, function, request.working))
    counts = [
        steps.along(sums.chunks[dim], partial(axis.taps_inside, count_padding=call.count_padding))
        for dim, axis in zip(layout.spatial_axes, call.axes)
    ]
    return rounded(steps.divide(sums, layout, counts)).astype(request.dtype)


def _window_sums(x: np.ndarray, dtype: str, **settings: Any) -> np.ndarray:
    b, plan = numpy_backend(), plan_from_shapes(SUM_POOL, x.shape, **settings)
    sums = run(b, plan.call, to_canonical(b, x, plan.inputs[0], dtype))
    return from_canonical(b, sums, plan.result)


def max_unpool(request: Request) -> da.Array:
    """An index may point anywhere in its plane, so only batches and channels stay in chunks."""
    layout = request.layout
    chunks = dict(zip(layout.labels, request.x.chunks))
    cuts = {label: unchanged(chunks[label]) for label in (*layout.batch, *layout.channel)}
    settings = {"layout": layout.text, "output_size": request.call.sizes}
    function = replace(OnChunk.of(request), settings=settings, sized=False)
    sources = [Source(array, layout.labels, cuts) for array in request.arrays.values()]
    axes = following(layout.labels, cuts, request.plan.result.shape)
    return build(request.name, function, sources, cuts, axes, request.dtype)
