"""Stitching NumPy tiles in place, a row at a time."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.geometry.tiles import Tiles
from transom.tiling.blenders import Blender
from transom.tiling.placement import Placement
from transom.tiling.storage import write
from transom.tiling.weights import TileWeights, weights

#: Few patterns of overlap recur along a row. A share takes up to a tile's memory, a box none.
_KEPT_SHARES, _KEPT_BOXES = 24, 256
#: NumPy's loops are slow where they broadcast over fewer channels than this.
_FEW_CHANNELS = 32
#: Up to so many elements, one step for a whole tile is faster than one for each overlap.
_SMALL_TILE = 1 << 13
#: The same holds where earlier tiles cover all but this part of a tile.
_LITTLE_FRESH = 1 / 8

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


def _place(axis: Tiles, index: int, blend: str | TileWeights) -> tuple[int, _Role]:
    """A tile's start and its role."""
    start = axis.start(index)
    if blend != "crop":
        stop = min(axis.window, axis.size - start)
        return start, _Role(0, axis.covered(index), stop, axis.neighbours(index))
    first = axis.seam(index) - start
    return start, _Role(first, first, axis.seam(index + 1) - start, ())


class Painter:
    """Fills `out` from batches of tiles, which come in row-major order."""

    def __init__(
        self, out: Any, placement: Placement, blend: str | TileWeights, blender: Blender
    ) -> None:
        self.out, self._blender, self._named = out, blender, isinstance(blend, str)
        self._rows = _paint(out, placement, blend, blender)
        if placement.grid.count:
            next(self._rows)

    def add(self, batch: np.ndarray) -> None:
        if self._named:
            self._blender.notice(batch)
        for tile in batch:
            self._rows.send(tile)


def _paint(
    out: Any, placement: Placement, blend: str | TileWeights, blender: Blender
) -> Generator[None, np.ndarray, None]:
    """Is sent one tile after another, and writes each row as soon as it is complete."""
    grid, brush = placement.grid, _Brush(placement, blend, blender)
    _, sizes, channels = grid.layout.split(tuple(out.shape))
    rows, *others = [replace(axis, size=size) for axis, size in zip(placement.axes, sizes)]
    columns = [[_place(axis, i, blend) for i in range(axis.count)] for axis in others]
    dim, whole = grid.dims[0], [slice(None)] * len(grid.labels)

    def between(start: int, stop: int) -> Box:
        return (*whole[:dim], slice(start, stop), *whole[dim + 1 :])

    # Only assignment lifts a mask, which would otherwise hide the results.
    direct = isinstance(out, np.ndarray) and not hasattr(out, "mask") and out.dtype == blender.dtype
    height = 0 if direct else rows.window
    buffer = np.zeros(grid.in_tile([height, *sizes[1:]], channels), blender.dtype)
    end = rows.size, _Role(0, 0, 0, ())
    for example in grid.examples():
        for i in range(rows.count):
            start, role = _place(rows, i, blend)
            canvas = buffer
            if direct:
                canvas = np.asarray(out)[grid.in_array(example, between(start, rows.size))]
            if brush.whole_tiles:
                blender.copy(canvas[between(role.fresh, role.stop)], np.zeros((), blender.dtype))
            for places in product([(0, role)], *columns):
                brush.add(canvas, (yield), *zip(*places))
            # What no later row touches is final, and the rest moves to the buffer's start.
            below, later = _place(rows, i + 1, blend) if i + 1 < rows.count else end
            done = below + later.first
            final = canvas[between(role.first, done - start)]
            if isinstance(blend, TileWeights):
                blender.divide(final, blend.total(i)[tuple(map(slice, final.shape))])
            if direct:
                continue
            target = grid.in_array(example, between(start + role.first, done))
            write(f"out{placement.path}", out, target, final)
            if later.fresh > later.first:
                buffer[between(0, later.fresh)] = buffer[between(below - start, height)]
    yield  # Sending the last tile must not end the generator.


class _Brush:
    """Adds tiles to a canvas that holds the blend of all earlier ones."""

    def __init__(self, placement: Placement, blend: str | TileWeights, blender: Blender) -> None:
        self.axes, self.blend, self.blender = placement.axes, blend, blender
        self.grid, self.dims = placement.grid, placement.grid.dims
        self.channels = placement.channels
        small = self.channels * prod([axis.window for axis in self.axes]) <= _SMALL_TILE
        overlaps = blend != "crop" and sum([axis.depth > 1 for axis in self.axes]) > 1
        crowded = prod([a.step / a.window for a in self.axes if a.count > 1]) <= _LITTLE_FRESH
        #: Whether all of a tile is blended in, so that what is fresh must be zeros first.
        self.whole_tiles = isinstance(blend, TileWeights) or (overlaps and (small or crowded))
        self.boxes = lru_cache(_KEPT_BOXES)(self._boxes)
        self.shares = lru_cache(_KEPT_SHARES)(self._shares)
        self.weights = lru_cache(_KEPT_BOXES)(weights)

    def add(
        self, canvas: np.ndarray, tile: np.ndarray, starts: Sequence[int], roles: Sequence[_Role]
    ) -> None:
        corner = [slice(None)] * tile.ndim
        for dim, start in zip(self.dims, starts):
            corner[dim] = slice(start, None)
        canvas = canvas[tuple(corner)]
        covered, fresh = self.boxes(roles, tile.shape)
        for box, patterns, shape in covered:
            if isinstance(self.blend, TileWeights):
                own, part = self.blend.values[box], tile[box]
                part = np.where(own != 0, part, 0) if self.blend.has_zeros else part
                self.blender.add_product(canvas[box], part, own)
            else:
                self.blender.blend(canvas[box], tile[box], self.shares(patterns, shape))
        if fresh is not None:
            self.blender.copy(canvas[fresh], tile[fresh])

    def _boxes(
        self, roles: Sequence[_Role], shape: tuple[int, ...]
    ) -> tuple[list[tuple[Box, Patterns, tuple[int, ...]]], Box | None]:
        """Peel the covered start of each axis off a tile. No earlier tile touched what is left."""
        box, covered = [slice(0, size) for size in shape], []
        for dim, role in zip(self.dims, roles):
            box[dim] = slice(role.first, min(role.stop, shape[dim]))
        patterns = tuple([role.neighbours for role in roles])
        if self.whole_tiles:
            return [(tuple(box), patterns, tuple([part.stop for part in box]))], None
        for i, (dim, role) in enumerate(zip(self.dims, roles)):
            if role.fresh > role.first:
                head = (*box[:dim], slice(0, role.fresh), *box[dim + 1 :])
                covered.append((head, patterns[i:], tuple([part.stop for part in head[dim:]])))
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
                for w in self.weights(self.blend, self.axes[i].window, patterns[i])
            ]
            odds = earlier / weight * total
            so_far = np.add(odds, so_far, out=odds)
            if i > -len(patterns):
                total = total / weight
        share = np.reciprocal(so_far, out=so_far)
        if self.grid.labels[-1] == "C" and 1 < self.channels < _FEW_CHANNELS:
            share = share.repeat(self.channels, -1)
        return share
