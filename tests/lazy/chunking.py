"""Random chunkings, for comparing a lazy call with the reference."""

import random

import dask
import dask.array as da
import numpy as np

from tests import cases


def chunked(array, rng, most=24):
    """`array` in at most `most` chunks: equal or uneven ones, of one element or of none."""
    chunks = [(size,) for size in array.shape]
    for dim in rng.sample(range(array.ndim), array.ndim):
        size = array.shape[dim]
        count = rng.randint(1, max(min(size, most), 1))
        most //= count
        if rng.random() < 0.3:
            chunks[dim] = max(-(-size // count), 1)
        elif size:
            edges = rng.sample(range(1, size), count - 1)
            edges += [rng.randint(0, size)] * (rng.random() < 0.1)
            chunks[dim] = tuple(np.diff([0, *sorted(edges), size]).tolist())
    return da.from_array(array, chunks=tuple(chunks))


def some_chunked(case, seed):
    """The case with its first array in chunks, and most of the others."""
    rng, first = random.Random(seed), case.arrays[0]
    return case.map(lambda a: chunked(a, rng) if a is first or rng.random() < 0.7 else a)


def computed(result):
    """Compute one or two lazy arrays, checking each chunk against what its array declares."""
    lazy = cases.results(result)
    assert all(isinstance(array, da.Array) for array in lazy)
    arrays = []
    grids = dask.compute(*[a.to_delayed().ravel().tolist() for a in lazy], scheduler="sync")
    for array, blocks in zip(lazy, grids):
        whole = np.empty(array.shape, array.dtype)
        for where, block in zip(da.core.slices_from_chunks(array.chunks), blocks, strict=True):
            assert (block.shape, block.dtype) == (whole[where].shape, array.dtype)
            whole[where] = block
        arrays.append(whole)
    return tuple(arrays) if isinstance(result, tuple) else arrays[0]
