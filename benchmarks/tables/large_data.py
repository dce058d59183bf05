"""Dask arrays: memory, the price of chunks, and the usual ways to do the same."""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import transom as tr

from .. import THREADS
from ..rows import Contest, Cost, Runner, check_close, compare, normal, spelled
from ..timing import Effort

SIDE = 1024  # Of a volume of 4.3 GB.
ON_THREADS = {"scheduler": "threads", "num_workers": THREADS}


def conv_and_pool(volume):
    features = tr.conv(volume, normal(3, 3, 3), layout="DHW", padding="same")
    return tr.max_pool(features, 2, layout="DHW")


def most_resident() -> float:
    """The most megabytes that this process has had resident, from its start."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def zarr_to_zarr(folder: Path, chunks: tuple[int, ...]) -> float:
    import dask
    import dask.array as da
    import zarr

    shape = (SIDE,) * 3
    volume = zarr.create_array(
        folder / "in", shape=shape, chunks=chunks, dtype="f4", compressors=()
    )
    with dask.config.set(ON_THREADS):
        values = da.random.default_rng(0).random(shape, "float32", chunks=chunks)
        da.store(values, volume, lock=False)
        conv_and_pool(da.from_zarr(volume)).to_zarr(folder / "out")
    peak = most_resident()

    # A box in which chunks meet along every axis that has several.
    result = zarr.open_array(folder / "out")[249:263, 249:263, 249:263]
    expected = conv_and_pool(volume[496:528, 496:528, 496:528])[1:-1, 1:-1, 1:-1]
    check_close(result, expected, 1e-5, "the call in memory")
    return peak


def resident(chunks: tuple[int, ...], _: Effort) -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(zarr_to_zarr, Path(folder), chunks).result()


def in_chunks(x: np.ndarray, chunks: tuple[int, ...]):
    """`x` as chunks in memory, each an array of its own, as a store would deliver them."""
    import dask.array as da

    return da.from_array(x, chunks, name=False).map_blocks(np.copy).persist(**ON_THREADS)


def persisted(operation, x) -> Runner:
    """Build the graph and compute every chunk. Joining them is no part of a large job."""
    return Runner(lambda: operation(x).persist(**ON_THREADS))


def beside_memory(shape: tuple[int, ...], chunks: tuple[int, ...], kernel: tuple, layout: str):
    x = normal(*shape)
    conv = partial(tr.conv, kernel=normal(*kernel), layout=layout, padding="same")
    return Contest(persisted(conv, in_chunks(x, chunks)), {"in memory": Runner(partial(conv, x))})


def beside_scipy(side: int, chunk: int, window: int) -> Contest:
    from scipy.ndimage import correlate

    x, kernel = in_chunks(normal(side, side), (chunk, chunk)), normal(window, window)
    ours = partial(tr.conv, kernel=kernel, layout="HW", padding="same", pad_mode="symmetric")

    def theirs(x):
        filtered = partial(correlate, weights=kernel, mode="reflect")
        return x.map_overlap(filtered, window // 2, boundary="none", meta=np.empty((0, 0), "f4"))

    return Contest(persisted(ours, x), {"map_overlap and SciPy": persisted(theirs, x)})


ROWS = [
    *(
        Cost(
            f"resident: conv 3x3x3 and max_pool, 4.3 GB of Zarr, chunks of {spelled(chunks)}",
            partial(resident, chunks),
            "MB",
            at_most=1000,
        )
        for chunks in [(8, SIDE, SIDE), (128, 128, 128)]
    ),
    *(
        compare(
            f"Dask conv {spelled(kernel)}, {spelled(shape)} in chunks of {spelled(chunks)}",
            0.7,
            beside_memory,
            shape,
            chunks,
            kernel,
            layout,
        )
        for shape, chunks, kernel, layout in [
            ((512, 512, 512), (16, 512, 512), (3, 3, 3), "DHW"),
            ((512, 512, 512), (128, 128, 128), (3, 3, 3), "DHW"),
            ((8192, 8192), (2048, 2048), (7, 7), "HW"),
            ((1024, 1024, 32), (256, 256, 32), (3, 3, 32, 32), "HWC"),
        ]
    ),
    compare("Dask 7x7 filter, 4096x4096 in chunks of 1024x1024", 3, beside_scipy, 4096, 1024, 7),
]
