"""A stack of matrices that is summed up block by block."""

from collections.abc import Sequence
from math import prod

from transom.curvature.budget import Budget
from transom.curvature.pieces import runs
from transom.lowering.axes import along, pad_axes
from transom.spec.backend import Array, Backend


class Accumulator:
    """A result of (groups, rows, columns) that starts at zero.

    A factor can be far larger than its input, so where the library allows it, it is written in
    place and never copied.
    """

    def __init__(self, b: Backend, budget: Budget, shape: tuple[int, int, int]) -> None:
        b.check_fits(shape, budget.dtype, "The factor of shape {}")
        self.b, self.budget, self.shape = b, budget, shape
        self.array = b.zeros(shape, budget.dtype)
        if budget.in_place:
            self.array = b.pad(b.reshape(self.array[:0], [0, 0, 0]), [(0, n) for n in shape])

    def add(self, block: Array, starts: Sequence[int], split: Sequence[int] = ()) -> None:
        """Add a block whose first element goes to `starts`.

        With `split`, the block has more axes: those sizes unravel the leading rows, and then the
        leading columns.
        """
        b, sizes = self.b, self.b.shape(block)
        corner = [self.shape[0], prod(split), prod(split)] if split else self.shape
        unraveled = [self.shape[0], *split, *split] if split else self.shape
        if self.budget.in_place:
            view = b.reshape(self.array[:, : corner[1], : corner[2]], unraveled)
            target = view[tuple([slice(start, start + n) for start, n in zip(starts, sizes)])]
            target += block
            return
        margins = [(start, whole - start - n) for start, n, whole in zip(starts, sizes, unraveled)]
        block = b.reshape(pad_axes(b, block, dict(enumerate(margins))), corner)
        rest = {dim: (0, self.shape[dim] - corner[dim]) for dim in (1, 2)}
        self.array = self.array + pad_axes(b, block, rest)

    def divide(self, divisor: Array) -> None:
        if self.budget.in_place:
            self.array /= divisor
        else:
            self.array = self.array / divisor

    def mirror(self, ranks: Array) -> None:
        """Make the matrices symmetric. Of two opposite entries, the higher row by `ranks` wins."""
        b, (groups, size, _) = self.b, self.shape

        def merged(own: Array, opposite: Array, rows: Array, columns: Array) -> Array:
            kept = along(b, rows, 1, 3) >= along(b, columns, 2, 3)
            return b.where(kept, own, b.permute(opposite, [0, 2, 1]))

        if size <= 1:
            return
        if not self.budget.in_place:
            self.array = merged(self.array, self.array, ranks, ranks)
            return
        array = self.array
        height = max(min(self.budget.mirrored_rows, self.budget.elements // (groups * size)), 1)
        for run in runs(size, height):
            rows, columns = run.as_slice, slice(run.end + 1)
            own, opposite = array[:, rows, columns], array[:, columns, rows]
            strip = merged(own, opposite, ranks[rows], ranks[columns])
            own[...] = strip
            opposite[...] = b.permute(strip, [0, 2, 1])
