"""Putting together the region of an array that a task reads, from the chunks that hold it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.geometry.runs import Run

#: A box inside a chunk.
Box: TypeAlias = tuple[Run, ...]
#: Copies of the small boxes that tasks read from one chunk.
Rim: TypeAlias = dict[Box, np.ndarray]


class Segment(NamedTuple):
    """Along one axis: a run inside one chunk, and where it goes in the region."""

    chunk: int
    run: Run
    target: slice
    #: The fraction of the chunk that all of the region's segments read together.
    share: float


def segments(reads: Iterable[Run], edges: Sequence[int]) -> list[Segment]:
    """Split runs where the chunks meet."""
    found, offset = [], 0
    read: Counter[int] = Counter()
    for run in reads:
        low, high = sorted([run.start, run.end])
        for chunk in range(bisect_right(edges, low) - 1, bisect_right(edges, high)):
            skipped, part = run.within(*edges[chunk : chunk + 2]) if run.length else (0, run)
            if part.length:
                found.append((chunk, part, slice(offset + skipped, offset + skipped + part.length)))
                read[chunk] += part.length
        offset += run.length
    return [Segment(i, run, to, read[i] / (edges[i + 1] - edges[i])) for i, run, to in found]


def cut_rim(boxes: Iterable[Box], chunk: np.ndarray) -> Rim:
    # Copies, since a view would keep the whole chunk in memory.
    return {box: _view(chunk, box).copy() for box in boxes}


class Region(NamedTuple):
    """How to build one array from a task's inputs, each a chunk or a rim."""

    axes: tuple[list[Segment], ...]
    #: The input that holds each combination of the axes' segments.
    slots: tuple[int, ...]
    dtype: np.dtype

    def gather(self, inputs: Sequence[Any]) -> np.ndarray:
        parts = []
        for slot, picks in zip(self.slots, product(*self.axes)):
            held, box = inputs[slot], tuple([pick.run for pick in picks])
            part = held[box] if isinstance(held, dict) else _view(held, box)
            parts.append((tuple([pick.target for pick in picks]), part))
        shape = tuple([sum([pick.run.length for pick in axis]) for axis in self.axes])
        if len(parts) == 1 and parts[0][1].shape == shape:
            return parts[0][1].astype(self.dtype, copy=False)
        region = np.empty(shape, self.dtype)
        for target, part in parts:
            region[target] = part
        return region


def _view(chunk: np.ndarray, box: Box) -> np.ndarray:
    return np.asarray(chunk)[(*[run.as_slice for run in box], ...)]
