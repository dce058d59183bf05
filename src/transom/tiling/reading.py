"""Copying batches of tiles out of the input, which `fn` can therefore never change."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from transom.kernels.cpu.runtime.memory import check_fits
from transom.ops.canonical import to_canonical
from transom.spec.backend import Array, Backend
from transom.tiling.grid import Grid, Tile
from transom.tiling.storage import is_sliced, is_stored, read

#: Takes some tiles and their common sizes.
Reader: TypeAlias = Callable[[Sequence[Tile], Sequence[int]], Array]


def reader_for(b: Backend, x: Any, grid: Grid, batch_size: int) -> Reader:
    if is_sliced(x):
        _check_memory(x, grid, batch_size)
        return _RowReader(x, grid)
    return partial(_read_tensor, b, to_canonical(b, x, grid.arrangement(b.shape(x))), grid)


def _check_memory(x: Any, grid: Grid, batch_size: int) -> None:
    tile, itemsize = [axis.window for axis in grid.axes], x.dtype.itemsize
    batch = (min(batch_size, grid.count), *grid.in_tile(tile, grid.channels))
    check_fits(batch, itemsize, "A batch of tiles of shape {}", "Check window and batch_size.")
    if is_stored(x):  # A row of any other array is a view.
        row = grid.in_tile([tile[0], *[axis.size for axis in grid.axes[1:]]], grid.channels)
        remedy = "Check window, which must be thinner along the first spatial axis."
        check_fits(row, itemsize, "A row of tiles of shape {}", remedy)


class _RowReader:
    """Takes a row of tiles at once, since a store would decode a chunk again for every tile."""

    def __init__(self, x: Any, grid: Grid) -> None:
        self.x, self.grid, self.dims = x, grid, grid.dims
        self.dtype = x.dtype if x.dtype.isnative else x.dtype.newbyteorder("=")
        self.key: object = None
        self.row = np.empty(0)

    def __call__(self, tiles: Sequence[Tile], sizes: Sequence[int]) -> np.ndarray:
        grid = self.grid
        batch = np.empty((len(tiles), *grid.in_tile(sizes, grid.channels)), self.dtype)
        box = [slice(None)] * (batch.ndim - 1)
        for i, tile in enumerate(tiles):
            if self.key != (tile.example, tile.starts[0]):
                self._load(tile)
            for dim, start, size in zip(self.dims[1:], tile.starts[1:], sizes[1:]):
                box[dim] = slice(start, start + size)
            batch[i] = self.row[tuple(box)]
        return batch

    def _load(self, tile: Tile) -> None:
        box = [slice(None)] * len(self.grid.labels)
        box[self.dims[0]] = slice(tile.starts[0], tile.starts[0] + tile.sizes[0])
        self.row = np.empty(0)  # Frees the last row before the next is read.
        self.row = read(self.x, self.grid.in_array(tile.example, box))
        self.key = tile.example, tile.starts[0]


def _read_tensor(
    b: Backend, x: Array, grid: Grid, tiles: Sequence[Tile], sizes: Sequence[int]
) -> Array:
    box = [slice(None)] * (len(grid.labels) + 1)

    def cut(examples: slice, starts: Sequence[int]) -> Array:
        box[0] = examples
        for dim, start, size in zip(grid.dims, starts, sizes):
            box[dim + 1] = slice(start, start + size)
        if b.eager:  # One step for all axes, where steps are not compiled away.
            return x[tuple(box)]
        part = x
        for dim, own in enumerate(box):
            if own.stop is not None:
                part = b.slice(part, dim, own.start, own.stop - own.start)
        return part

    parts = []
    for tile in tiles:
        number = 0
        for index, size in zip(tile.example, grid.batch):
            number = number * size + index
        parts.append(cut(slice(number, number + 1), tile.starts))
    return b.concat(parts or [cut(slice(0, 0), [0] * len(sizes))], 0)
