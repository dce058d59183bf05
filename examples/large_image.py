"""Filter an image on disk that need not fit in memory, once with Dask and once with `tiled`.

    pip install ".[dask]"
    python examples/large_image.py [--side 8192] [--scheduler tcp://HOST:8786 --folder SHARED]

Both ways compute the same small network, which finds edges and halves the resolution.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import transom as tr

try:
    import dask.array as da
    import zarr
except ModuleNotFoundError as error:
    sys.exit(f'This example needs {error.name}. In the repository: pip install ".[dask]"')

CHUNK = 1024
SOBEL = np.outer([1, 2, 1], [-1, 0, 1]).astype("float32")
GRADIENTS = np.stack([SOBEL, SOBEL.T], axis=-1)[:, :, None]  # (H, W, I, O)


def edges(x):
    """The strongest gradient in each 2x2 block, of a NumPy or a Dask array."""
    gradients = tr.conv(x, GRADIENTS, layout="...HWC", padding="same", pad_mode="edge")
    strength = (gradients**2).sum(axis=-1, keepdims=True) ** 0.5
    return tr.max_pool(strength, 2, layout="...HWC", ceil=True)


def rings(side: int) -> da.Array:
    """A synthetic scene, made a chunk at a time."""
    offsets = da.arange(side, chunks=CHUNK, dtype="float32") - side / 2
    return (da.hypot(offsets[:, None], offsets) // 50 % 2)[..., None]


def run(side: int, folder: Path) -> float:
    """Write the scene and both results into `folder`, and return their largest difference."""
    rings(side).to_zarr(folder / "scene.zarr")
    scene = zarr.open_array(folder / "scene.zarr", mode="r")
    print(f"A scene of {side}x{side} ({scene.nbytes / 1e6:.0f} MB) is in {folder}.")

    start = time.perf_counter()
    lazy = edges(da.from_zarr(scene))
    lazy.to_zarr(folder / "by_dask.zarr")
    print(f"Dask: {lazy.npartitions} chunks in {time.perf_counter() - start:.1f} s")

    # `tiled` needs nothing of the function but its reach (1 element) and its total stride (2).
    start = time.perf_counter()
    out = zarr.create_array(
        folder / "by_tiles.zarr", shape=lazy.shape, chunks=lazy.chunksize, dtype="float32"
    )
    settings = {"overlap": 4, "align": 2, "blend": "crop", "batch_size": 4, "progress": True}
    tr.tiled(edges, scene, 512, layout="HWC", out=out, **settings)
    print(f"tiled: {time.perf_counter() - start:.1f} s")

    return float(abs(da.from_zarr(folder / "by_dask.zarr") - da.from_zarr(out)).max())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Filter a large image with Dask and with tiled.")
    parser.add_argument("--side", type=int, default=8192, help="default: %(default)s")
    parser.add_argument("--scheduler", help="a Dask cluster's address; default: local threads")
    parser.add_argument("--folder", type=Path, help="for temporary files; workers must reach it")
    options = parser.parse_args(arguments)
    if options.side < 1:
        parser.error(f"--side {options.side} is not positive")
    if options.folder and not options.folder.is_dir():
        parser.error(f"--folder {options.folder} is not a folder")

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=options.folder))
        if options.scheduler:
            from distributed import Client

            stack.enter_context(Client(options.scheduler))
        print(f"Largest difference between the two: {run(options.side, Path(folder).resolve()):g}")


if __name__ == "__main__":
    main()
