"""Stitching NumPy tiles in place, a row at a time."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.geometry.tiles import Tiles
from transom.tiling.blenders import Blender
from transom.tiling.grid import Outputs
from transom.tiling.storage import write
from transom.tiling.weights import weights

#: Few patterns of overlap recur along a row. A share takes up to a tile's memory, a box none.
_KEPT_SHARES, _KEPT_BOXES = 24, 256
#: NumPy's loops are slow where they broadcast over fewer channels than this.
_FEW_CHANNELS = 32

Box: TypeAlias = tuple[slice, ...]
#: A tile's neighbours along some axes.
Patterns: TypeAlias = tuple[tuple[int, ...], ...]


class _Role(NamedTuple):
    """What a tile gives along one axis: its elements `first` to `stop - 1`."""

    first: int
    #: The elements before this one are blended with what is there, and the rest are copied.
    fresh: int
    stop: int
    neighbours: tuple[int, ...]


def _place(axis: Tiles, index: int, blend: str) -> tuple[int, _Role]:
    """A tile's start and its role."""
    start = axis.start(index)
    if blend != "crop":
        return start, _Role(0, axis.covered(index), axis.window, axis.neighbours(index))
    first = axis.seam(index) - start
    return start, _Role(first, first, axis.seam(index + 1) - start, ())


def paint(
    out: Any, batches: Iterable[np.ndarray], outputs: Outputs, blend: str, blender: Blender
) -> None:
    """Fill `out` from batches of tiles, which come in row-major order."""
    grid, tiles, brush = outputs.grid, blender.tiles(batches), _Brush(outputs, blend, blender)
    rows, *others = outputs.axes
    columns = [[_place(axis, i, blend) for i in range(axis.count)] for axis in others]
    dim, whole = grid.dims[0], [slice(None)] * len(grid.labels)
    _, (size, *sizes), channels = grid.layout.split(tuple(out.shape))

    def between(start: int, stop: int) -> Box:
        return (*whole[:dim], slice(start, stop), *whole[dim + 1 :])

    # Only assignment lifts a mask, which would otherwise hide the results.
    direct = isinstance(out, np.ndarray) and not hasattr(out, "mask") and out.dtype == blender.dtype
    height = 0 if direct else rows.window
    buffer = np.zeros(grid.in_tile([height, *sizes], channels), blender.dtype)
    end = size, _Role(0, 0, 0, ())
    for example in grid.examples():
        for i in range(rows.count):
            start, role = _place(rows, i, blend)
            canvas = buffer
            if direct:
                canvas = np.asarray(out)[grid.in_array(example, between(start, size))]
            for places in product([(0, role)], *columns):
                brush.add(canvas, next(tiles), *zip(*places))
            if direct:
                continue
            # What no later row touches is final, and the rest moves to the buffer's start.
            below, later = _place(rows, i + 1, blend) if i + 1 < rows.count else end
            done = below + later.first
            target = grid.in_array(example, between(start + role.first, done))
            write(out, target, buffer[between(role.first, done - start)])
            if later.fresh > later.first:
                buffer[between(0, later.fresh)] = buffer[between(below - start, height)]


class _Brush:
    """Adds tiles to a canvas that holds the blend of all earlier ones."""

    def __init__(self, outputs: Outputs, blend: str, blender: Blender) -> None:
        self.axes, self.blend, self.blender = outputs.axes, blend, blender
        self.grid, self.dims, self.channels = outputs.grid, outputs.grid.dims, outputs.channels
        self.boxes = lru_cache(_KEPT_BOXES)(self._boxes)
        self.shares = lru_cache(_KEPT_SHARES)(self._shares)
        self.weights = lru_cache(_KEPT_BOXES)(partial(weights, blend))

    def add(
        self, canvas: np.ndarray, tile: np.ndarray, starts: Sequence[int], roles: Sequence[_Role]
    ) -> None:
        corner = [slice(None)] * tile.ndim
        for dim, start in zip(self.dims, starts):
            corner[dim] = slice(start, None)
        canvas = canvas[tuple(corner)]
        covered, fresh = self.boxes(roles, tile.shape)
        for box, patterns, shape in covered:
            self.blender.blend(canvas[box], tile[box], self.shares(patterns, shape))
        canvas[fresh] = tile[fresh]

    def _boxes(
        self, roles: Sequence[_Role], shape: tuple[int, ...]
    ) -> tuple[list[tuple[Box, Patterns, tuple[int, ...]]], Box]:
        """Peel the covered start of each axis off a tile. No earlier tile touched what is left."""
        box, covered = [slice(0, size) for size in shape], []
        for dim, role in zip(self.dims, roles):
            box[dim] = slice(role.first, min(role.stop, shape[dim]))
        for i, (dim, role) in enumerate(zip(self.dims, roles)):
            if role.fresh > role.first:
                head = (*box[:dim], slice(0, role.fresh), *box[dim + 1 :])
                patterns = tuple([later.neighbours for later in roles[i:]])
                covered.append((head, patterns, (role.fresh, *shape[dim + 1 :])))
                box[dim] = slice(role.fresh, box[dim].stop)
        return covered, tuple(box)

    def _shares(self, patterns: Patterns, shape: tuple[int, ...]) -> np.ndarray:
        """A tile's share of the weight so far, in a box of `shape` over its last axes.

        Earlier tiles are those of earlier rows, then those earlier in this row, at every rank.
        """
        real, ndim = np.finfo(self.blender.dtype).dtype, len(self.grid.labels)
        # All weight so far, and all that there will be, in units of the tile's own.
        so_far, total = np.ones((), real), np.ones((), real)
        for i in range(-1, -len(patterns) - 1, -1):
            dim = self.dims[i]
            earlier, weight = [
                w[: shape[dim - ndim]].astype(real).reshape((-1,) + (1,) * (ndim - dim - 1))
                for w in self.weights(self.axes[i].window, patterns[i])
            ]
            odds = earlier / weight * total
            so_far = np.add(odds, so_far, out=odds)
            if i > -len(patterns):
                total = total / weight
        share = np.reciprocal(so_far, out=so_far)
        if self.grid.labels[-1] == "C" and 1 < self.channels < _FEW_CHANNELS:
            share = share.repeat(self.channels, -1)
        return share
