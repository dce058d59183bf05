"""Copying batches of tiles out of the input, which `fn` can therefore never change."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.geometry.padding import PAD_MODES, Pair, source_index
from transom.kernels.cpu.runtime.memory import check_fits
from transom.lowering.axes import pad_axes
from transom.ops.canonical import to_canonical
from transom.spec.backend import Array, Backend
from transom.spec.dtypes import fill_value
from transom.tiling.grid import Grid, Tile
from transom.tiling.storage import is_sliced, is_stored, read

#: Takes some tiles and their common sizes.
Reader: TypeAlias = Callable[[Sequence[Tile], Sequence[int]], Array]
#: Few stretches of an axis reach into its padding.
_KEPT_BORDERS = 64


def reader_for(b: Backend, x: Any, grid: Grid, batch_size: int) -> Reader:
    if is_sliced(x):
        _check_memory(x, grid, batch_size)
        return _RowReader(b, x, grid)
    return _TensorReader(b, to_canonical(b, x, grid.arrangement(b.shape(x))), grid)


def _check_memory(x: Any, grid: Grid, batch_size: int) -> None:
    batch = (min(batch_size, grid.count), *grid.in_tile(grid.window, grid.channels))
    itemsize = x.dtype.itemsize
    check_fits(batch, itemsize, "A batch of tiles of shape {}", "Check window and batch_size.")
    if is_stored(x):  # A row of any other array is a view.
        row = grid.in_tile([grid.window[0], *grid.sizes[1:]], grid.channels)
        remedy = "Check window, which must be thinner along the first spatial axis."
        check_fits(row, itemsize, "A row of tiles of shape {}", remedy)


class _Border(NamedTuple):
    """A stretch of an axis that reaches into the padding."""

    #: The elements that it reads: one range, or two where it wraps around.
    ranges: list[slice]
    #: Which of those elements each position holds, if the padding repeats them.
    order: np.ndarray | None = None
    #: Otherwise, the zeros that go around them.
    zeros: Pair = (0, 0)

    @classmethod
    def of(cls, start: int, stop: int, size: int, pad_mode: str) -> "_Border":
        if pad_mode == "constant":
            first, last = max(start, 0), min(stop, size)
            return cls([slice(first, last)], zeros=(first - start, stop - last))
        sources = source_index(np.arange(start, stop), size, PAD_MODES.index(pad_mode))
        needed, order = np.unique(sources, return_inverse=True)
        runs = np.split(needed, np.flatnonzero(np.diff(needed) > 1) + 1)
        return cls([slice(int(run[0]), int(run[-1]) + 1) for run in runs], order)

    def fill(self, b: Backend, parts: Sequence[Array], dim: int) -> Array:
        """The stretch, from the elements of each of its ranges."""
        x = parts[0] if len(parts) == 1 else b.concat(parts, dim)
        if self.order is None:
            return pad_axes(b, x, {dim: self.zeros}, fill_value(0, b.dtype(x)))
        return b.take(x, b.from_numpy(self.order), dim)


class _Cutter:
    """Cuts tiles out of an array in memory, with their padding."""

    def __init__(self, b: Backend, grid: Grid) -> None:
        self.b, self.grid, self.border = b, grid, lru_cache(_KEPT_BORDERS)(_Border.of)

    def cut(self, x: Array, box: list[slice], dims: Sequence[int]) -> Array:
        """`x[box]`, where the slices of `dims`, the last spatial axes, may pass their ends."""
        b, grid, borders = self.b, self.grid, {}
        if grid.pad_modes:
            box = list(box)
            for dim, size, mode in zip(dims[::-1], grid.sizes[::-1], grid.pad_modes[::-1]):
                if box[dim].start < 0 or box[dim].stop > size:
                    border = borders[dim] = self.border(box[dim].start, box[dim].stop, size, mode)
                    box[dim] = slice(border.ranges[0].start, border.ranges[-1].stop)
        if b.eager:  # One step for all axes, where steps are not compiled away.
            x = x[tuple(box)]
        else:
            for dim, own in enumerate(box):
                x = x if own.stop is None else b.slice(x, dim, own.start, own.stop - own.start)
        for dim, border in borders.items():
            first, ranges = box[dim].start, border.ranges
            parts = [b.slice(x, dim, own.start - first, own.stop - own.start) for own in ranges]
            x = border.fill(b, parts, dim)
        return x


class _RowReader(_Cutter):
    """Takes a row of tiles at once, since a store would decode a chunk again for every tile."""

    def __init__(self, b: Backend, x: Any, grid: Grid) -> None:
        super().__init__(b, grid)
        self.x, self.dtype = x, x.dtype if x.dtype.isnative else x.dtype.newbyteorder("=")
        self.key: object = None
        self.row = np.empty(0)

    def __call__(self, tiles: Sequence[Tile], sizes: Sequence[int]) -> np.ndarray:
        grid, dims = self.grid, self.grid.dims[1:]
        batch = np.empty((len(tiles), *grid.in_tile(sizes, grid.channels)), self.dtype)
        box = [slice(None)] * (batch.ndim - 1)
        for i, (example, (rows, *others)) in enumerate(tiles):
            if self.key != (example, rows):
                self.row = np.empty(0)  # Frees the last row before the next is read.
                self.row, self.key = self._load(example, rows), (example, rows)
            for dim, own in zip(dims, others):
                box[dim] = own
            batch[i] = self.cut(self.row, box, dims)
        return batch

    def _load(self, example: Sequence[int], rows: slice) -> np.ndarray:
        grid, whole = self.grid, slice(None)

        def load(rows: slice) -> np.ndarray:
            box = grid.in_tile([rows, *[whole] * len(grid.dims[1:])], whole)
            return read(self.x, grid.in_array(example, box))

        if rows.start >= 0 and rows.stop <= grid.sizes[0]:
            return load(rows)
        border = self.border(rows.start, rows.stop, grid.sizes[0], grid.pad_modes[0])
        return border.fill(self.b, [load(own) for own in border.ranges], grid.dims[0])


class _TensorReader(_Cutter):
    """Takes tiles out of a framework's array, which has a single, leading batch axis."""

    def __init__(self, b: Backend, x: Array, grid: Grid) -> None:
        super().__init__(b, grid)
        self.x, self.dims = x, [dim + 1 for dim in grid.dims]

    def __call__(self, tiles: Sequence[Tile], sizes: Sequence[int]) -> Array:
        parts = []
        for example, spans in tiles:
            number = 0
            for index, size in zip(example, self.grid.batch):
                number = number * size + index
            parts.append(self._tile(slice(number, number + 1), spans))
        return self.b.concat(parts or [self._tile(slice(0, 0), [slice(0, n) for n in sizes])], 0)

    def _tile(self, examples: slice, spans: Sequence[slice]) -> Array:
        return self.cut(self.x, [examples, *self.grid.in_tile(spans, slice(None))], self.dims)
