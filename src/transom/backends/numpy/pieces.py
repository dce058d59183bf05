"""Cuts a NumPy array into pieces with their halos, for work that makes copies of all it gets."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from transom.geometry.arrangement import memory_order
from transom.geometry.axis import Axis
from transom.geometry.padding import Pair
from transom.geometry.runs import Run
from transom.lowering.pieces import cut

#: A piece has at most so many elements, unless each axis is already no longer than so many halos.
ELEMENTS, _HALOS = 2**19, 8


class Piece(NamedTuple):
    """Along each axis: some windows, the elements that they read, and the padding still needed."""

    windows: tuple[slice, ...]
    runs: tuple[Sequence[Run], ...]
    pads: tuple[Pair, ...]

    def of(self, x: np.ndarray, dim: int = 0) -> np.ndarray:
        """The runs of each axis from `dim` on, end to end; a view if each axis has just one."""
        if dim == x.ndim:
            return x
        parts = []
        for run in self.runs[dim]:
            part = x[(slice(None),) * dim + (run.as_slice if run.length else slice(0),)]
            part = self.of(part, dim + 1)
            parts.append(part if run.step else part.repeat(run.length, dim))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, dim)


def pieces_of(x: np.ndarray, given: dict[int, Axis]) -> Iterator[Piece]:
    """The pieces of an array on some of whose axes a window slides."""
    axes = [given.get(dim, Axis("", size, 1)) for dim, size in enumerate(x.shape)]
    for windows in cut(axes, memory_order(x.shape, x.strides), ELEMENTS, _HALOS):
        reads = list(map(_reads, axes, windows))
        yield Piece(windows, tuple([runs for runs, _ in reads]), tuple([pad for _, pad in reads]))


def _reads(axis: Axis, windows: slice) -> tuple[Sequence[Run], Pair]:
    if windows.stop - windows.start == axis.output_size:
        return [Run(0, axis.size)], axis.pad
    return axis.reads(windows.start, windows.stop)
