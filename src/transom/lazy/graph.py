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
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from transom.geometry.runs import Run
from transom.kernels.threads import single_threaded
from transom.lazy.cuts import Chunks, Cuts, Place, edges_of, sizes_of, unchanged
from transom.lazy.limits import check_chunk
from transom.lazy.regions import Assembly, Box, Portion, cut_rim, portions
from transom.ops.engine import engine
from transom.spec import engines

#: A task that reads less than this fraction of a chunk gets it from the rim.
_RIM_SHARE = 0.25

Key: TypeAlias = tuple[Any, ...]
#: For each axis of a result: the label of the cut that it follows, or "", and its chunks.
Axes: TypeAlias = Sequence[tuple[str, Chunks]]


class Source(NamedTuple):
    """An array that tasks read: along each axis what its label's piece reads, or else all of it."""

    array: da.Array
    labels: Sequence[str]
    cuts: Cuts
    #: That of the regions, if not the array's own.
    dtype: np.dtype | None = None
    #: Rims don't pay where many tasks read small parts of a chunk, each of which would be copied.
    rims: bool = True


class _Reads:
    """A source without its array: for each axis, the portions that each piece reads."""

    def __init__(self, source: Source) -> None:
        array, labels, cuts, dtype, self.rims = source
        self.dtype = array.dtype if dtype is None else dtype
        self.labels = [label if label in cuts else "" for label in labels]
        self.portions: list[list[list[Portion]]] = []
        for label, chunks in zip(self.labels, array.chunks, strict=True):
            edges = edges_of(chunks)
            reads = [piece.reads for piece in cuts[label]] if label else [(Run(0, edges[-1]),)]
            self.portions.append([portions(runs, edges) for runs in reads])

    @property
    def largest(self) -> list[int]:
        """The shape of the largest region."""
        return [max([sum([p.run.length for p in own]) for own in axis]) for axis in self.portions]


class _Reader:
    """Finds the inputs of each task in the array `name`, and notes what the rims must hold."""

    def __init__(self, source: _Reads, name: str, rim_name: str) -> None:
        self.source, self.name, self.rim_name = source, name, rim_name
        self.rims: dict[tuple[int, ...], set[Box]] = defaultdict(set)

    def region(self, index: Mapping[str, int], inputs: dict[Key, int]) -> Assembly:
        """The region of the task at `index`, whose `inputs` gain the keys that it needs."""
        source, slots = self.source, []
        axes = [own[index.get(label, 0)] for label, own in zip(source.labels, source.portions)]
        for picks in product(*axes):
            chunk, box, _, shares = zip(*picks) if picks else ((), (), (), ())
            name = self.name
            if source.rims and prod(shares) < _RIM_SHARE:
                name = self.rim_name
                self.rims[chunk].add(box)
            slots.append(inputs.setdefault((name, *chunk), len(inputs)))
        return Assembly(tuple(axes), tuple(slots), source.dtype)

    def rim_tasks(self) -> dict[Key, Any]:
        return {
            (self.rim_name, *chunk): (partial(cut_rim, boxes), (self.name, *chunk))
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
    arrays, reads = [source.array for source in sources], [_Reads(source) for source in sources]
    chunks, meta = tuple([sizes for _, sizes in axes]), np.empty((0,) * len(axes), dtype)
    check_chunk("A chunk of shape {}", [max(sizes) for sizes in chunks], dtype.itemsize, arrays)
    for read in reads:
        check_chunk("The padded input of a chunk", read.largest, read.dtype.itemsize, arrays)
    chosen, inputs = engines.current(), [array.name for array in arrays]
    forms = [(read.labels, read.dtype) for read in reads]
    token = tokenize(function, inputs, forms, repr(cuts), axes, dtype, chosen)
    tasks = partial(_tasks, partial(_run, function, chosen, dtype), reads, cuts, axes)
    if hasattr(arrays[0], "expr"):  # Dask's "array.query-planning" is on.
        from transom.lazy.expression import Planned

        return da.Array(Planned(name, token, tasks, meta, chunks, *arrays))
    name = f"{name}-{token}"
    graph = HighLevelGraph.from_collections(name, tasks(name, inputs), arrays)
    return da.Array(graph, name, chunks, meta=meta)


def _tasks(
    run: Callable[..., np.ndarray],
    reads: Sequence[_Reads],
    cuts: Cuts,
    axes: Axes,
    name: str,
    sources: Sequence[str],
) -> dict[Key, Any]:
    """The tasks of the array `name`, on the arrays with the names `sources`."""
    readers = [_Reader(read, sources[i], f"rim-{i}-{name}") for i, read in enumerate(reads)]
    tasks = {}
    for numbers in product(*[range(len(chunks)) for _, chunks in axes]):
        index = {label: i for (label, _), i in zip(axes, numbers) if label}
        place = {label: pieces[index.get(label, 0)] for label, pieces in cuts.items()}
        shape = tuple([chunks[i] for (_, chunks), i in zip(axes, numbers)])
        inputs: dict[Key, int] = {}
        regions = [reader.region(index, inputs) for reader in readers]
        tasks[name, *numbers] = (partial(run, place, regions, shape), *inputs)
    for reader in readers:
        tasks.update(reader.rim_tasks())
    return tasks


def unmerged(result: da.Array, labels: Sequence[str], cuts: Cuts) -> da.Array:
    """Split a result whose axes follow `cuts` into the chunks that their pieces have merged."""
    chunks = [
        tuple([size for piece in cuts.get(label, ()) for size in piece.parts]) or own
        for label, own in zip(labels, result.chunks)
    ]
    if tuple(chunks) == result.chunks:
        return result
    thin = {label: unchanged(sizes) for label, sizes in zip(labels, chunks)}
    # Dask's own `rechunk` takes two tasks for each chunk.
    source = Source(result, labels, thin, rims=False)
    return build(
        "split", copied, [source], thin, following(labels, thin, result.shape), result.dtype
    )


def copied(place: Place, region: np.ndarray) -> np.ndarray:
    """The function of a result that only lies in other chunks than its source."""
    return region


def following(labels: Sequence[str], cuts: Cuts, shape: Sequence[int]) -> Axes:
    """The axes of a result of `shape` with these labels. One that has no cut is a single chunk."""
    return [
        (label, sizes_of(cuts[label])) if label in cuts else ("", (size,))
        for label, size in zip(labels, shape, strict=True)
    ]


def _run(
    function: Callable[..., np.ndarray],
    chosen: str,
    dtype: np.dtype,
    place: Place,
    regions: Sequence[Assembly],
    shape: tuple[int, ...],
    *inputs: Any,
) -> np.ndarray:
    arrays = [region.gather(inputs, reuse=i == 0) for i, region in enumerate(regions)]
    with engine(chosen), single_threaded():  # Dask runs a task on every core already.
        result = function(place, *arrays)
    return result.reshape(shape).astype(dtype, copy=np.may_share_memory(result, arrays[0]))
