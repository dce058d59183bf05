"""Putting together the region of an array that a task reads, from the chunks that hold it."""

import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.backends.masks import check_no_gaps
from transom.geometry.runs import Run

#: A thread keeps a region's memory up to this size: new pages cost more than the copy itself.
_KEPT_BYTES = 40 << 20
_local = threading.local()

#: A box inside a chunk.
Box: TypeAlias = tuple[Run, ...]
#: Copies of the small boxes that tasks read from one chunk.
Rim: TypeAlias = dict[Box, np.ndarray]


class Portion(NamedTuple):
    """Along one axis: a run inside one chunk, and where it goes in the region."""

    chunk: int
    run: Run
    target: slice
    #: The fraction of the chunk that all of the region's portions read together.
    share: float


def portions(reads: Iterable[Run], edges: Sequence[int]) -> list[Portion]:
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
    return [Portion(i, run, to, read[i] / (edges[i + 1] - edges[i])) for i, run, to in found]


def cut_rim(boxes: Iterable[Box], chunk: np.ndarray) -> Rim:
    # Copies, since a view would keep the whole chunk in memory.
    return {box: _view(chunk, box).copy() for box in boxes}


class Assembly(NamedTuple):
    """How to put one region together from a task's inputs, each a chunk or a rim."""

    axes: tuple[list[Portion], ...]
    #: The input that holds each combination of the axes' portions.
    slots: tuple[int, ...]
    dtype: np.dtype

    def gather(self, inputs: Sequence[Any], reuse: bool) -> np.ndarray:
        """The region; with `reuse`, perhaps in memory that the thread's next task overwrites."""
        parts = []
        for slot, picks in zip(self.slots, product(*self.axes)):
            held, box = inputs[slot], tuple([pick.run for pick in picks])
            part = held[box] if isinstance(held, dict) else _view(held, box)
            parts.append((tuple([pick.target for pick in picks]), part))
        shape = tuple([sum([pick.run.length for pick in axis]) for axis in self.axes])
        if len(parts) == 1 and parts[0][1].shape == shape:
            return parts[0][1].astype(self.dtype, copy=False)
        region = _reused(shape, self.dtype) if reuse else np.empty(shape, self.dtype)
        for target, part in parts:
            region[target] = part
        return region


def _reused(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = prod(shape) * dtype.itemsize
    if dtype.kind not in "biufc" or size > _KEPT_BYTES:
        return np.empty(shape, dtype)
    if not hasattr(_local, "space") or len(_local.space) < size:
        _local.space = np.empty(size, np.uint8)
    return _local.space[:size].view(dtype).reshape(shape)


def _view(chunk: np.ndarray, box: Box) -> np.ndarray:
    check_no_gaps("A chunk of a Dask array", chunk)
    index: Any = (*[run.as_slice for run in box], ...)  # With `...`, no axes still give an array.
    return np.asarray(chunk)[index]
