"""Stitching a framework's tiles by slices and joins, which gradients and compilers follow."""

from math import inf

import numpy as np

from transom.backends import backend_of
from transom.geometry.tiles import Tiles
from transom.lowering.axes import along
from transom.ops.canonical import from_canonical
from transom.spec.backend import Array, Backend
from transom.tiling.placement import Placement
from transom.tiling.weights import TileWeights, blending_dtype, weights


class Joiner:
    """Stitches batches of tiles, which come in row-major order, into one array of `dtype`."""

    def __init__(
        self, b: Backend, placement: Placement, blend: str | TileWeights, dtype: str
    ) -> None:
        self.b, self.placement, self.blend, self.dtype = b, placement, blend, dtype
        dims = placement.grid.dims
        self.lines = [_Line(b, axis, dim + 1, blend) for axis, dim in zip(placement.axes, dims)]
        self.examples: list[Array] = []

    def add(self, batch: Array) -> None:
        b, working = self.b, self.dtype if self.blend == "crop" else blending_dtype(self.dtype)
        # A copy, since a model may write its next result over this one.
        batch = b.concat([b.cast(batch, working)], 0)
        if not b.shape(batch)[0]:
            self.examples.append(batch)
        for i in range(b.shape(batch)[0]):
            part = b.slice(batch, 0, i, 1)
            if isinstance(self.blend, TileWeights):
                part = self._weighted(part, self.blend)
            for line in reversed(self.lines):
                if (part := line.add(part)) is None:
                    break
            else:
                self.examples.append(part)

    def finish(self) -> Array:
        b, grid, shape = self.b, self.placement.grid, self.placement.shape
        examples = b.concat(self.examples, 0) if len(self.examples) > 1 else self.examples[0]
        if not grid.count:
            return b.cast(b.reshape(examples, shape), self.dtype)
        if isinstance(self.blend, TileWeights):
            total = self.blend.whole_total()[tuple(map(slice, b.shape(examples)[1:]))]
            examples = examples / _beside(total, examples)
        return from_canonical(b, examples, grid.arrangement(shape), self.dtype)

    def _weighted(self, tile: Array, weights: TileWeights) -> Array:
        b = self.b
        own = _beside(weights.values[tuple(map(slice, b.shape(tile)[1:]))], tile)
        return (b.where(own != 0, tile, 0) if weights.has_zeros else tile) * own


class _Line:
    """Joins parts that differ only along one spatial axis."""

    def __init__(self, b: Backend, axis: Tiles, dim: int, blend: str | TileWeights) -> None:
        self.b, self.axis, self.dim, self.blend = b, axis, dim, blend
        self.index = 0
        #: What lies before the last part's start, and what lies from there on.
        self.done: list[Array] = []
        self.pending: list[Array] = []

    def add(self, new: Array) -> Array | None:
        """Take the next part. After the last one, give the whole line and begin another."""
        axis, i = self.axis, self.index
        if self.b.shape(new)[self.dim] > axis.size - axis.start(i):
            (new,) = self._cut(new, 0, axis.size - axis.start(i))
        self.pending = self._join(new, i) if i else [new]
        self.index = (i + 1) % axis.count
        if self.index:
            return None
        parts, self.done, self.pending = self.done + self.pending, [], []
        return self.b.concat(parts, self.dim)

    def _join(self, new: Array, i: int) -> list[Array]:
        axis, covered, pending = self.axis, self.axis.covered(i), self.pending
        old = pending[0] if len(pending) == 1 else self.b.concat(pending, self.dim)
        # Both are counted back from the end of the last tile.
        dropped = covered - (axis.seam(i) - axis.start(i) if self.blend == "crop" else 0)
        length = self.b.shape(old)[self.dim]
        self.done += self._cut(old, 0, length - dropped)
        if self.blend == "crop" or not covered:
            return self._cut(new, covered - dropped)
        (tail,), (head,) = self._cut(old, length - covered), self._cut(new, 0, covered)
        return [self._blend(tail, head, i), *self._cut(new, covered)]

    def _cut(self, x: Array, start: int, stop: int | None = None) -> list[Array]:
        """A slice in a list, or nothing if it is empty."""
        count = (self.b.shape(x)[self.dim] if stop is None else stop) - start
        return [self.b.slice(x, self.dim, start, count)] if count > 0 else []

    def _blend(self, old: Array, new: Array, i: int) -> Array:
        if isinstance(self.blend, TileWeights):
            return old + new
        b, axis = self.b, self.axis
        earlier, own = weights(self.blend, axis.window, axis.neighbours(i))
        share = _beside((own / (earlier + own))[: axis.covered(i)], old)
        share, change = along(b, share, self.dim, len(b.shape(old))), new - old
        # The difference of two infinities is NaN, but their mean is their sum.
        return old + b.where(abs(change) < inf, change * share, new)


def _beside(values: np.ndarray, like: Array) -> Array:
    """Weights in the dtype of a result and on its device, which need not be that of `x`."""
    b, _ = backend_of("The result of fn", like)
    return b.cast(b.from_numpy(values), b.dtype(like))
