"""Stitching NumPy tiles in place, a row at a time."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from transom.chunked.tiling.grid import Outputs
from transom.chunked.tiling.storage import write
from transom.chunked.tiling.weights import weights
from transom.geometry.tiles import Tiles

#: Along a row, few patterns of overlap recur: this many cover a volume's.
_KEPT_SHARES = 16
#: NumPy's loops are slow where they broadcast over fewer channels than this.
_FEW_CHANNELS = 32


class _Span(NamedTuple):
    """One tile along one axis. It starts at `start`, and gives its elements `first` to `stop`."""

    start: int
    first: int
    #: Its elements before this one are blended with what is there, and the rest are copied.
    fresh: int
    stop: int
    neighbours: tuple[int, ...]


def _spans(axis: Tiles, blend: str) -> list[_Span]:
    spans = []
    for i in range(axis.count):
        start = axis.start(i)
        if blend == "crop":
            first = axis.seam(i) - start
            spans.append(_Span(start, first, first, axis.seam(i + 1) - start, ()))
        else:
            spans.append(_Span(start, 0, axis.covered(i), axis.window, axis.neighbours(i)))
    return spans


def paint(
    out: Any, tiles: Iterator[np.ndarray], outputs: Outputs, blend: str, dtype: np.dtype
) -> None:
    """Fill `out` from `tiles`, which come in row-major order and are blended in `dtype`."""
    grid, brush = outputs.grid, _Brush(outputs, blend, dtype)
    rows, *columns = [_spans(axis, blend) for axis in outputs.axes]
    dim, whole = grid.dims[0], [slice(None)] * len(grid.labels)
    _, (size, *sizes), channels = grid.layout.split(tuple(out.shape))

    def between(start: int, stop: int) -> tuple[slice, ...]:
        return (*whole[:dim], slice(start, stop), *whole[dim + 1 :])

    direct = isinstance(out, np.ndarray) and out.dtype == dtype
    buffer = np.zeros(grid.in_tile([0 if direct else outputs.axes[0].window, *sizes], channels), dtype)
    for example in grid.examples():
        for row, following in zip(rows, [*rows[1:], None]):
            canvas = buffer
            if direct:
                canvas = np.asarray(out)[grid.in_array(example, between(row.start, size))]
            for spans in product([row._replace(start=0)], *columns):
                brush.add(canvas, next(tiles), spans)
            if direct:
                continue
            # What no later row touches is final, and the rest moves to the buffer's start.
            done = size if following is None else following.start + following.first
            target = grid.in_array(example, between(row.start + row.first, done))
            write(out, target, buffer[between(row.first, done - row.start)])
            if following is not None and blend != "crop":
                buffer[between(0, following.fresh)] = buffer[between(done - row.start, row.stop)]


class _Brush:
    """Adds one tile to a canvas that holds the blend of all earlier ones."""

    def __init__(self, outputs: Outputs, blend: str, dtype: np.dtype) -> None:
        self.axes, self.blend, self.dtype = outputs.axes, blend, dtype
        self.grid, self.dims, self.channels = outputs.grid, outputs.grid.dims, outputs.channels
        self.shares = lru_cache(_KEPT_SHARES)(self._shares)

    def add(self, canvas: np.ndarray, tile: np.ndarray, spans: Sequence[_Span]) -> None:
        source, target = [slice(None)] * tile.ndim, [slice(None)] * tile.ndim
        for dim, span in zip(self.dims, spans):
            stop = min(span.stop, tile.shape[dim])
            source[dim] = slice(span.first, stop)
            target[dim] = slice(span.start + span.first, span.start + stop)
        new, old = tile[tuple(source)], canvas[tuple(target)]
        # Peel off the covered start of each axis. What is left, no earlier tile has touched.
        for i, (dim, span) in enumerate(zip(self.dims, spans)):
            if span.fresh > span.first:
                before = (slice(None),) * dim
                head, rest = (*before, slice(span.fresh)), (*before, slice(span.fresh, None))
                part = old[head]
                patterns = tuple([later.neighbours for later in spans[i:]])
                _blend(part, new[head], self.shares(patterns, part.shape[dim:]))
                new, old = new[rest], old[rest]
        old[...] = new

    def _shares(self, patterns: tuple[tuple[int, ...], ...], shape: tuple[int, ...]) -> np.ndarray:
        """A tile's share of the weight so far, in a box of `shape` over its last axes.

        Earlier tiles are those of earlier rows, then those earlier in this row, at every rank.
        """
        real = np.finfo(self.dtype).dtype
        own, so_far = np.ones((), real), np.ones((), real)
        ndim = len(self.grid.labels)
        for axis, dim, neighbours in zip(self.axes[::-1], self.dims[::-1], patterns[::-1]):
            earlier, weight = [
                w[: shape[dim - ndim]].astype(real).reshape((-1,) + (1,) * (ndim - dim - 1))
                for w in weights(self.blend, axis.window, neighbours)
            ]
            own, so_far = weight * own, earlier + weight * so_far
        share = own / so_far
        if self.grid.labels[-1] == "C" and 1 < self.channels < _FEW_CHANNELS:
            share = share.repeat(self.channels, -1)
        return share


def _blend(old: np.ndarray, new: np.ndarray, share: np.ndarray) -> None:
    with np.errstate(invalid="ignore", over="ignore"):
        change = np.subtract(new, old, dtype=old.dtype)
        finite = np.isfinite(change)
        change *= share
        # The difference of two infinities is NaN, but their mean is their sum.
        old += change if finite.all() else np.where(finite, change, new)
