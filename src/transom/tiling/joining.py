"""Stitching a framework's tiles by slices and joins, which gradients and compilers follow."""

from collections.abc import Iterable, Iterator
from math import inf, prod

from transom.lowering.axes import along
from transom.ops.canonical import from_canonical
from transom.spec.backend import Array, Backend
from transom.tiling.grid import Outputs
from transom.tiling.weights import blending_dtype, weights


def join(b: Backend, batches: Iterable[Array], outputs: Outputs, blend: str, dtype: str) -> Array:
    """Stitch batches of tiles, which come in row-major order, into one array of `dtype`."""
    grid, working = outputs.grid, dtype if blend == "crop" else blending_dtype(dtype)
    # A copy of each batch, since a model may write its next result over this one.
    copies = (b.concat([b.cast(batch, working)], 0) for batch in batches)
    if not prod(grid.batch):
        return b.cast(b.reshape(next(copies), outputs.shape), dtype)
    parts = (b.slice(batch, 0, i, 1) for batch in copies for i in range(b.shape(batch)[0]))
    joiner = _Joiner(b, parts, outputs, blend)
    examples = b.concat([joiner.stitch(0) for _ in grid.examples()], 0)
    return from_canonical(b, examples, grid.arrangement(outputs.shape), dtype)


class _Joiner:
    def __init__(self, b: Backend, tiles: Iterator[Array], outputs: Outputs, blend: str) -> None:
        self.b, self.tiles, self.blend = b, tiles, blend
        self.axes, self.dims = outputs.axes, outputs.grid.dims

    def stitch(self, level: int) -> Array:
        """Take the tiles that differ only from spatial axis `level` on, and join them."""
        if level == len(self.axes):
            return next(self.tiles)
        axis, dim = self.axes[level], self.dims[level] + 1
        done: list[Array] = []
        pending = [self.stitch(level + 1)]  # What lies from the current tile's start on.
        for i in range(1, axis.count):
            new, covered = self.stitch(level + 1), axis.covered(i)
            old = pending[0] if len(pending) == 1 else self.b.concat(pending, dim)
            # Both are counted back from the end of the last tile.
            dropped = covered - (axis.seam(i) - axis.start(i) if self.blend == "crop" else 0)
            length = self.b.shape(old)[dim]
            done += self._cut(old, dim, 0, length - dropped)
            if self.blend == "crop":
                pending = self._cut(new, dim, covered - dropped)
                continue
            pending = self._cut(new, dim, covered)
            if covered:
                (tail,), (head,) = (
                    self._cut(old, dim, length - covered),
                    self._cut(new, dim, 0, covered),
                )
                earlier, own = weights(self.blend, axis.window, axis.neighbours(i))
                pending.insert(0, self._blend(tail, head, (own / (earlier + own))[:covered], dim))
        return self.b.concat(done + pending, dim)

    def _cut(self, x: Array, dim: int, start: int, stop: int | None = None) -> list[Array]:
        """A slice in a list, or nothing if it is empty."""
        count = (self.b.shape(x)[dim] if stop is None else stop) - start
        return [self.b.slice(x, dim, start, count)] if count > 0 else []

    def _blend(self, old: Array, new: Array, share: Array, dim: int) -> Array:
        b = self.b
        share = along(b, b.cast(b.from_numpy(share), b.dtype(old)), dim, len(b.shape(old)))
        change = new - old
        # The difference of two infinities is NaN, but their mean is their sum.
        return old + b.where(abs(change) < inf, change * share, new)
