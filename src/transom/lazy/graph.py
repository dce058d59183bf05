"""Builds a Dask array in which each chunk is a function of regions of other arrays.

A chunk that gives only a little to a neighbour does so through its rim: one more task, which
copies out all such borders. So the chunk itself is freed early and stays on its worker, and there
are at most two tasks a chunk at any rank.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from transom.geometry.runs import Run
from transom.kernels.threads import single_threaded
from transom.lazy.cuts import Chunks, Cuts, Place, edges_of, sizes_of
from transom.lazy.regions import Assembly, Box, cut_rim, portions
from transom.ops.engine import engine
from transom.spec import engines

#: A task that reads less than this fraction of a chunk gets it from the rim.
_RIM_SHARE = 0.25

Key: TypeAlias = tuple[Any, ...]
#: For each axis of a result: the label of the cut that it follows, or "", and its chunks.
Axes: TypeAlias = Sequence[tuple[str, Chunks]]


class Source:
    """An array that tasks read: along each axis what its label's piece reads, or else all of it.

    The regions come in `dtype`, if one is given.
    """

    def __init__(
        self, array: da.Array, labels: Sequence[str], cuts: Cuts, dtype: np.dtype | None = None
    ) -> None:
        self.array, self.dtype = array, array.dtype if dtype is None else dtype
        self.labels = [label if label in cuts else "" for label in labels]
        self.portions = []
        for label, chunks in zip(self.labels, array.chunks, strict=True):
            edges = edges_of(chunks)
            reads = [piece.reads for piece in cuts[label]] if label else [(Run(0, edges[-1]),)]
            self.portions.append([portions(runs, edges) for runs in reads])


class _Reader:
    """Finds the inputs of each task, and notes what the rims must hold."""

    def __init__(self, source: Source, rim_name: str) -> None:
        self.source, self.rim_name = source, rim_name
        self.rims: dict[tuple[int, ...], set[Box]] = defaultdict(set)

    def region(self, index: Mapping[str, int], inputs: dict[Key, int]) -> Assembly:
        """The region of the task at `index`, whose `inputs` gain the keys that it needs."""
        source, slots = self.source, []
        axes = [own[index.get(label, 0)] for label, own in zip(source.labels, source.portions)]
        for picks in product(*axes):
            chunk, box, _, shares = zip(*picks) if picks else ((), (), (), ())
            name = source.array.name
            if prod(shares) < _RIM_SHARE:
                name = self.rim_name
                self.rims[chunk].add(box)
            slots.append(inputs.setdefault((name, *chunk), len(inputs)))
        return Assembly(tuple(axes), tuple(slots), source.dtype)

    def rim_tasks(self) -> dict[Key, Any]:
        return {
            (self.rim_name, *chunk): (partial(cut_rim, boxes), (self.source.array.name, *chunk))
            for chunk, boxes in self.rims.items()
        }


def build(
    name: str,
    function: Callable[..., np.ndarray],
    sources: Sequence[Source],
    cuts: Cuts,
    axes: Axes,
    dtype: np.dtype,
) -> da.Array:
    """The array whose chunks are `function(place, *regions)`, with a region for each source.

    A cut that none of `axes` follows has a single piece. Results are reshaped to their chunks.
    """
    read = [(source.array.name, source.labels, source.dtype) for source in sources]
    chosen = engines.current()
    token = tokenize(function, read, repr(cuts), axes, dtype, chosen)
    readers = [_Reader(source, f"{name}-rim-{i}-{token}") for i, source in enumerate(sources)]
    name, tasks = f"{name}-{token}", {}
    for numbers in product(*[range(len(chunks)) for _, chunks in axes]):
        index = {label: i for (label, _), i in zip(axes, numbers) if label}
        place = {label: pieces[index.get(label, 0)] for label, pieces in cuts.items()}
        shape = tuple([chunks[i] for (_, chunks), i in zip(axes, numbers)])
        inputs: dict[Key, int] = {}
        regions = [reader.region(index, inputs) for reader in readers]
        task = partial(_run, function, chosen, place, regions, shape, dtype)
        tasks[name, *numbers] = (task, *inputs)
    for reader in readers:
        tasks.update(reader.rim_tasks())
    graph = HighLevelGraph.from_collections(name, tasks, [source.array for source in sources])
    meta = np.empty((0,) * len(axes), dtype)
    return da.Array(graph, name, tuple([chunks for _, chunks in axes]), meta=meta)


def following(labels: Sequence[str], cuts: Cuts, shape: Sequence[int]) -> Axes:
    """The axes of a result of `shape` with these labels. One that has no cut is a single chunk."""
    return [
        (label, sizes_of(cuts[label])) if label in cuts else ("", (size,))
        for label, size in zip(labels, shape, strict=True)
    ]


def _run(
    function: Callable[..., np.ndarray],
    chosen: str,
    place: Place,
    regions: Sequence[Assembly],
    shape: tuple[int, ...],
    dtype: np.dtype,
    *inputs: Any,
) -> np.ndarray:
    arrays = [region.gather(inputs, reuse=i == 0) for i, region in enumerate(regions)]
    with engine(chosen), single_threaded():  # Dask runs a task on every core already.
        result = function(place, *arrays)
    return result.reshape(shape).astype(dtype, copy=np.may_share_memory(result, arrays[0]))
