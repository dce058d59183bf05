"""Steps that several operations share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from transom.geometry.layout import Layout
from transom.lazy.cuts import Place, follow
from transom.lazy.graph import Source, build, following, unmerged
from transom.lazy.request import Request
from transom.ops.wrappers import FUNCTIONS


@dataclass(frozen=True)
class OnChunk:
    """A public operation with its settings, to be called on the regions that a chunk reads."""

    op: Callable[..., Any]
    #: The names of its arrays.
    arrays: tuple[str, ...]
    settings: Mapping[str, Any]
    spatial: tuple[str, ...]
    #: Whether each chunk passes its own `padding`, and whether its own `output_size`.
    padded: bool
    sized: bool

    @classmethod
    def of(cls, request: Request) -> "OnChunk":
        call = request.call
        return cls(
            FUNCTIONS[request.name],
            tuple(request.arrays),
            request.chunk_settings(),
            tuple([axis.name for axis in call.axes or call.bins]),
            padded=bool(call.axes),
            sized=bool(call.bins) or call.op.transposed,
        )

    def __call__(self, place: Place, *regions: Any) -> Any:
        arguments = {**dict(zip(self.arrays, regions)), **self.settings}
        if self.padded:
            arguments["padding"] = [place[label].note for label in self.spatial]
        if self.sized:
            arguments["output_size"] = [place[label].size for label in self.spatial]
        if not regions[0].size:  # Windows that lie wholly in the padding suit no fast algorithm.
            arguments.pop("algorithm", None)
        return self.op(**arguments)


def slide(
    request: Request, function: Callable[..., Any], dtype: np.dtype, others: Sequence[Source] = ()
) -> da.Array:
    """The result whose chunks are `function(place, *regions)`, first the one under the windows."""
    x, labels = request.x, request.layout.labels
    cuts = follow(request.call, dict(zip(labels, x.chunks)))
    axes = following(labels, cuts, request.plan.result.shape)
    result = build(request.name, function, [Source(x, labels, cuts), *others], cuts, axes, dtype)
    return unmerged(result, labels, cuts)


def along(chunks: tuple[int, ...], function: Callable[[np.ndarray], np.ndarray]) -> da.Array:
    """An integer for each position on an axis with these chunks."""
    positions = da.arange(sum(chunks), chunks=(chunks,), dtype=np.int64)
    return positions.map_blocks(function, meta=np.empty(0, np.int64))


def divide(sums: da.Array, layout: Layout, counts: Sequence[da.Array]) -> da.Array:
    """Divide by the product of `counts`, a vector for each spatial axis, where that is not 0."""
    vectors = [
        count[tuple([slice(None) if i == dim else None for i in range(sums.ndim)])]
        for dim, count in zip(layout.spatial_axes, counts)
    ]
    return da.map_blocks(_divide, sums, *vectors, meta=np.empty((0,) * sums.ndim, sums.dtype))


def _divide(sums: np.ndarray, *counts: np.ndarray) -> np.ndarray:
    return sums / np.maximum(prod(counts), 1).astype(sums.dtype)


def pair_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of maxima that travel with their indices, since a task has one result."""
    return np.dtype([("value", dtype), ("index", np.int64)])


def to_pairs(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    pairs = np.empty(values.shape, pair_dtype(values.dtype))
    pairs["value"], pairs["index"] = values, indices
    return pairs


def from_pairs(pairs: da.Array) -> tuple[da.Array, da.Array]:
    """The maxima and the indices of an array of `pair_dtype`."""
    values, indices = [
        pairs.map_blocks(partial(_field, name), meta=np.empty((0,) * pairs.ndim, pairs.dtype[name]))
        for name in ("value", "index")
    ]
    return values, indices


def _field(name: str, pairs: np.ndarray) -> np.ndarray:
    return pairs[name].copy()
