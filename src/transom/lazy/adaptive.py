"""Adaptive pooling, whose bins may span any number of chunks.

Along each axis in turn, every chunk is reduced to an entry for each bin that it touches. At most
one bin crosses the edge between two chunks, so the entries are in the order of their bins, and a
tree merges those of the same bin.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

import dask.array as da
import numpy as np

from transom.geometry.axis import Bins
from transom.geometry.runs import Run
from transom.lazy import steps
from transom.lazy.cuts import Piece, Place, edges_of, spans, unchanged
from transom.lazy.graph import Source, build, following
from transom.lazy.pooling import maxima_with_indices
from transom.lazy.request import Request
from transom.lazy.steps import OnChunk
from transom.spec.reductions import MAX, MEAN

#: The most chunks that one task merges.
_FAN_IN = 8

#: A first bin, and the last plus one.
Span: TypeAlias = tuple[int, int]


def adaptive_pool(request: Request) -> da.Array | tuple[da.Array, da.Array]:
    call, layout = request.call, request.layout
    chunks = dict(zip(layout.labels, request.x.chunks))
    cuts = {bins.name: _first_pieces(bins, chunks[bins.name]) for bins in call.bins}
    dtype = steps.pair_dtype(request.dtype) if call.return_indices else request.dtype
    if all(pieces[-1].last == bins.output_size for bins, pieces in zip(call.bins, cuts.values())):
        # No bin crosses an edge, so each chunk's bins are those of its own adaptive pooling.
        function: Callable[..., np.ndarray] = OnChunk.of(request)
        if call.return_indices:
            function = partial(maxima_with_indices, OnChunk.of(request), layout, call.sizes)
        result = _step(request, function, request.x, cuts, dtype)
    elif call.op.reduction is MEAN:
        sums = _reduce(request, cuts, np.result_type(request.working, np.float64))
        counts = [
            steps.along(sums.chunks[dim], partial(_lengths, bins))
            for dim, bins in zip(layout.spatial_axes, call.bins)
        ]
        result = steps.divide(sums, layout, counts).astype(dtype)
    else:
        result = _reduce(request, cuts, dtype)
    return steps.from_pairs(result) if call.return_indices else result


def _first_pieces(bins: Bins, chunks: tuple[int, ...]) -> list[Piece]:
    """A piece for each chunk, of an entry for each bin that it touches; those bins are its note."""
    pieces, done = [], 0
    for start, stop in spans(edges_of(chunks), bins.size):
        first, last = bins.touching(start, stop)
        pieces.append(Piece(done, done + last - first, (Run(start, stop - start),), (first, last)))
        done += last - first
    return pieces


def _lengths(bins: Bins, index: np.ndarray) -> np.ndarray:
    start, stop = bins.bounds(index)
    return stop - start


def _step(
    request: Request,
    function: Callable[..., np.ndarray],
    x: da.Array,
    changed: dict[str, list[Piece]],
    dtype: np.dtype,
) -> da.Array:
    labels = request.layout.labels
    cuts = {label: unchanged(chunks) for label, chunks in zip(labels, x.chunks)} | changed
    axes = following(labels, cuts, x.shape)
    return build(request.name, function, [Source(x, labels, cuts)], cuts, axes, dtype)


def _reduce(request: Request, cuts: dict[str, list[Piece]], dtype: np.dtype) -> da.Array:
    call, x = request.call, request.x
    reduce = _REDUCERS.get((call.op.reduction, call.return_indices))
    if reduce is None:
        raise NotImplementedError(f"{request.name} has no implementation for bins across chunks.")
    # Going from the last axis gives ties to the first element in row-major order.
    for i, bins in reversed(list(enumerate(call.bins))):
        dim, pieces = request.layout.spatial_axes[i], cuts[bins.name]
        function = partial(_reduce_chunk, reduce, dim, bins, prod(call.sizes[i + 1 :]))
        x = _step(request, function, x, {bins.name: pieces}, dtype)
        held = [piece.note for piece in pieces]
        while x.shape[dim] > bins.output_size:
            held, pieces = _merge_pieces(held)
            function = partial(_merge_entries, reduce, dim, bins.name)
            x = _step(request, function, x, {bins.name: pieces}, dtype)
    return x


def _merge_pieces(held: Sequence[Span]) -> tuple[list[Span], list[Piece]]:
    """The next level of the tree, over chunks that hold entries for the bins `held`.

    A piece's note is the bins that it reads from each chunk.
    """
    firsts, lasts = zip(*held)
    merged = spans(firsts, lasts[-1])
    groups = [range(bisect_right(lasts, a), bisect_left(firsts, b)) for a, b in merged]
    if max(map(len, groups)) > _FAN_IN:
        groups = [range(len(held))[i : i + _FAN_IN] for i in range(0, len(held), _FAN_IN)]
        merged = [(firsts[group[0]], lasts[group[-1]]) for group in groups]
    edges = edges_of([last - first for first, last in held])
    pieces, done = [], 0
    for (first, last), group in zip(merged, groups):
        parts = [(max(firsts[i], first), min(lasts[i], last)) for i in group]
        start = edges[group[0]] + parts[0][0] - firsts[group[0]]
        run = Run(start, sum([b - a for a, b in parts]))
        pieces.append(Piece(done, done + last - first, (run,), parts))
        done += last - first
    return merged, pieces


Reduce: TypeAlias = Callable[[np.ndarray, int, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _reduce_chunk(
    reduce: Reduce, dim: int, bins: Bins, step: int, place: Place, x: np.ndarray
) -> np.ndarray:
    piece = place[bins.name]
    origin, length, _ = piece.reads[0]
    start, stop = [np.clip(e - origin, 0, length) for e in bins.bounds(np.arange(*piece.note))]
    return reduce(x, dim, start, stop, np.arange(origin, origin + length) * step)


def _merge_entries(reduce: Reduce, dim: int, label: str, place: Place, x: np.ndarray) -> np.ndarray:
    owners = np.concatenate([np.arange(*span) for span in place[label].note])
    _, start, counts = np.unique(owners, return_index=True, return_counts=True)
    return reduce(x, dim, start, start + counts, np.zeros_like(owners))


# These reduce the ranges `start[i]:stop[i]` of axis `dim`. The last argument is what each position
# there adds to a maximum's index.


def _sum(x: np.ndarray, dim: int, start: np.ndarray, stop: np.ndarray, _: np.ndarray) -> np.ndarray:
    rows = _rows(x, dim, start, stop)
    inside = np.arange(rows.shape[dim + 1]) < (stop - start)[:, None]
    mask = True if inside.all() else inside.reshape(inside.shape + (1,) * (x.ndim - dim - 1))
    with np.errstate(invalid="ignore"):
        return rows.sum(dim + 1, np.result_type(x.dtype, np.float64), where=mask)


def _max(x: np.ndarray, dim: int, start: np.ndarray, stop: np.ndarray, _: np.ndarray) -> np.ndarray:
    return _rows(x, dim, start, stop).max(dim + 1)


def _argmax(
    x: np.ndarray, dim: int, start: np.ndarray, stop: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    values = x["value"] if x.dtype.names else x
    best = _rows(values, dim, start, stop).argmax(dim + 1)
    best += start.reshape((-1,) + (1,) * (x.ndim - dim - 1))
    earlier = np.take_along_axis(x["index"], best, dim) if x.dtype.names else 0
    return steps.to_pairs(np.take_along_axis(values, best, dim), offsets[best] + earlier)


def _rows(x: np.ndarray, dim: int, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Replace axis `dim` by (ranges, longest). A short range repeats its last element."""
    longest = (stop - start).max()
    if (stop - start).min() == longest and len(start) * longest == x.shape[dim]:
        return x.reshape(*x.shape[:dim], len(start), longest, *x.shape[dim + 1 :])
    return x.take(np.minimum(start[:, None] + np.arange(longest), stop[:, None] - 1), dim)


#: By the reduction, and whether it gives indices.
_REDUCERS: dict[Any, Reduce] = {(MEAN, False): _sum, (MAX, False): _max, (MAX, True): _argmax}
