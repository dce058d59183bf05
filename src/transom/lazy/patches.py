"""Patches and their adjoint.

Of the axes that a `patch_layout` merges into one, only the outermost can be cut into chunks.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from transom.geometry.axis import Axis
from transom.geometry.patch_layout import PatchLayout
from transom.geometry.runs import Run
from transom.lazy import padding, steps
from transom.lazy.cuts import Chunks, Cuts, Piece, edges_of, follow, merged, sizes_of, spans
from transom.lazy.graph import Source, build, following, unmerged
from transom.lazy.request import Request
from transom.lazy.steps import OnChunk
from transom.spec.dtypes import folds_mean
from transom.spec.operations import FOLD


def patches(request: Request) -> da.Array:
    x, layout = request.x, request.layout
    form = PatchLayout.of(request.settings.get("patch_layout"), layout)
    leaders = _leaders(request, form, x.shape)
    chunks = {
        label: own if label in dict(leaders) else (sum(own),)
        for label, own in zip(layout.labels, x.chunks)
    }
    # Patches repeat their elements, so here it is the input's thin chunks that are merged.
    cuts = follow(request.call, chunks, merge=False)
    thick = {
        dim: tuple(map(sum, merged(x.chunks[dim], axis.extent - axis.stride)))
        for dim, axis in zip(layout.spatial_axes, request.call.axes)
    }
    thick = {dim: sizes for dim, sizes in thick.items() if 2 * len(sizes) < x.numblocks[dim]}
    axes = [
        (label, tuple([size * unit for size in sizes_of(cuts[label])]) if label else (total,))
        for (label, unit), total in zip(leaders, request.plan.result.shape)
    ]
    sources = [Source(x.rechunk(thick) if thick else x, layout.labels, cuts, rims=not thick)]
    return build(request.name, OnChunk.of(request), sources, cuts, axes, request.dtype)


def _leaders(request: Request, form: PatchLayout, image: Sequence[int]) -> list[tuple[str, int]]:
    """For each axis of the patches: the label to cut it by, or "", and the length of one step."""
    layout = form.layout
    sizes = dict(zip(layout.labels, image)) | form.window_sizes(request.call.axes)
    leaders = []
    for group in form.groups:
        longer = [label for label in group if sizes[label] != 1]
        unit = prod([sizes[label] for label in longer[1:]])
        leaders.append((longer[0] if longer and longer[0] in layout.labels and unit else "", unit))
    return leaders


def fold(request: Request) -> da.Array:
    array, call, shape = request.arrays["patches"], request.call, request.plan.result.shape
    settings, weights = request.settings, request.arrays.get("weights")
    form = PatchLayout.of_patches(settings.get("patch_layout"), settings["layout"], array.ndim)
    layout, leaders = form.layout, _leaders(request, form, shape)
    chunks: dict[str, Chunks] = {label: (size,) for label, size in zip(layout.labels, shape)}
    for (label, unit), own in zip(leaders, array.chunks):
        if label:
            ranges = spans([edge // unit for edge in edges_of(own)], sum(own) // unit)
            chunks[label] = tuple([stop - start for start, stop in ranges])
    cuts = follow(call, chunks)

    def fold_chunks(cuts: Cuts, function: OnChunk, dtype: np.dtype, read: Any = None) -> da.Array:
        stretched = {label: _stretched(cuts[label], unit) for label, unit in leaders if label}
        sources = [Source(array, [label for label, _ in leaders], stretched, read)]
        sources += [] if weights is None else [Source(weights, [""] * weights.ndim, {})]
        return build("fold", function, sources, cuts, following(layout.labels, cuts, shape), dtype)

    function = OnChunk.of(request)
    if not call.repeats:
        return unmerged(fold_chunks(cuts, function, request.dtype), layout.labels, cuts)

    function = replace(function, settings={**function.settings, "reduce": "sum"})
    sums = fold_chunks(padding.widened(call, cuts), function, request.working, request.working)
    image = padding.unpad(sums, layout, call, cuts)
    if folds_mean(settings.get("reduce", "sum")):
        if weights is None:
            counts = [_overlap([axis], cuts, np.dtype(np.int64)) for axis in call.axes]
            image = steps.divide(image, layout, counts)
        else:
            total = _overlap(call.axes, cuts, request.working, weights)
            total = total[
                tuple([slice(None) if a in layout.spatial else None for a in layout.labels])
            ]
            image = da.map_blocks(_quotient, image, total, meta=image._meta)
    return unmerged(image.astype(request.dtype), layout.labels, cuts)


def _stretched(pieces: Sequence[Piece], unit: int) -> list[Piece]:
    """Pieces of the outermost of some merged axes, made to read the merged axis."""
    return [
        piece._replace(reads=tuple([Run(r.start * unit, r.length * unit) for r in piece.reads]))
        for piece in pieces
    ]


def _overlap(axes: Sequence[Axis], cuts: Cuts, dtype: np.dtype, weights: Any = None) -> da.Array:
    """The fold of ones along some axes: how many taps, or how much weight, each element gets."""
    chunks = tuple([sizes_of(cuts[axis.name]) for axis in axes])
    counts = [-(-max(sizes) // axis.stride) for sizes, axis in zip(chunks, axes)]
    window = [axis.window for axis in axes]
    shape = [axis.output_size for axis in axes] + window
    arguments = {
        "patches": da.ones(shape, chunks=(*counts, *window), dtype=dtype),
        "window": window,
        "layout": "*",
        "output_size": [axis.size for axis in axes],
        "stride": [axis.stride for axis in axes],
        "dilation": [axis.dilation for axis in axes],
        "padding": [axis.pad for axis in axes],
        "pad_mode": [axis.pad_mode for axis in axes],
        "cover": "shift" if any(axis.shifted for axis in axes) else None,
        "weights": weights,
    }
    return fold(Request.of(FOLD, arguments)).rechunk(chunks)


def _quotient(sums: np.ndarray, total: np.ndarray) -> np.ndarray:
    return np.divide(sums, total, out=np.zeros_like(sums), where=total != 0)
