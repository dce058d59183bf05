"""`tiled` beside MONAI's inferer, in time and in memory; and `cover` and `weights`."""

import multiprocessing
import tempfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import transom as tr

from .. import THREADS
from ..rows import Contest, Cost, Runner, compare, normal, spelled
from ..timing import Effort
from .large_data import most_resident


def inferers(model, shape: tuple[int, ...], window: int, overlap: float, blend: str):
    """Transom's and MONAI's call, which stitch the same tiles of a PyTorch tensor."""
    import torch
    from monai.data.utils import compute_importance_map
    from monai.inferers import sliding_window_inference

    torch.set_num_threads(THREADS)
    x, windows = torch.from_numpy(normal(*shape)), (window,) * (len(shape) - 2)
    mode = "constant" if blend == "mean" else "gaussian"
    weights = compute_importance_map(windows, mode) if blend == "MONAI's weights" else blend
    ours = partial(tr.tiled, model, x, window, layout="NC*", overlap=overlap, batch_size=4)
    theirs = partial(sliding_window_inference, x, windows, 4, model, overlap, mode)
    return torch.no_grad()(partial(ours, blend=weights)), torch.no_grad()(theirs)


def stitching(*settings) -> Contest:
    """Through a model that takes no time."""
    ours, theirs = inferers(lambda tiles: tiles, *settings)
    return Contest(Runner(ours), {"MONAI": Runner(theirs)})


def u_net(shape: tuple[int, ...], window: int) -> Contest:
    from monai.networks.nets import UNet

    model = UNet(len(shape) - 2, 1, 8, channels=(8, 16, 32), strides=(2, 2)).eval()
    ours, theirs = inferers(model, shape, window, 0.25, "MONAI's weights")
    return Contest(Runner(ours), {"MONAI": Runner(theirs)})


def beyond_the_result(which: int, shape: tuple[int, ...], window: int) -> float:
    """The megabytes by which one call raises the most that this process had resident."""
    call = inferers(lambda tiles: tiles, shape, window, 0.25, "gaussian")[which]
    before = most_resident()
    result = call()
    return most_resident() - before - result.nbytes / 1e6


def resident(which: int, shape: tuple[int, ...], window: int, _: Effort) -> float:
    # A process that is spawned would inherit the peak of this one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(beyond_the_result, which, shape, window).result()


def disk_to_disk(shape: tuple[int, ...], window: int, _: Effort) -> float:
    """The most that is allocated, over the size of one row of tiles of all three arrays."""
    import zarr

    with tempfile.TemporaryDirectory() as folder:
        chunks = (window // 4, *shape[1:])
        x, *out = [
            zarr.create_array(
                Path(folder, name), shape=shape, chunks=chunks, dtype="f4", compressors=()
            )
            for name in "xab"
        ]
        x[...] = 1
        tracemalloc.start()
        tr.tiled(lambda t: [t, -t], x, window, layout="*", overlap=0.25, blend="hann", out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak / (3 * x.nbytes * window / shape[0])


def weighted_fold(shape: tuple[int, ...], layout: str, window: int) -> Contest:
    """Beside the two steps that it stands for, on Transom's own kernel."""
    sizes = [size for size, letter in zip(shape, layout) if letter != "C"]
    settings = {"window": window, "layout": layout, "stride": window // 2, "cover": "shift"}
    patches, weights = tr.patches(normal(*shape), **settings), normal(*[window] * len(sizes))
    fold = partial(tr.fold, output_size=sizes, **settings)
    factor = weights[..., np.newaxis] if layout[-1] == "C" else weights
    two_steps = Runner(lambda: fold(patches * factor))
    return Contest(Runner(partial(fold, patches, weights=weights)), {"product and fold": two_steps})


ROWS = [
    *(
        compare(
            f"tiled, {blend}, {spelled(shape)}, window {window}"
            + ", overlap 0.5" * (overlap > 0.25),
            1,
            stitching,
            shape,
            window,
            overlap,
            blend,
        )
        for shape, window, overlap in [
            ((1, 3, 2048, 2048), 256, 0.25),
            ((1, 1, 1024, 1024), 64, 0.25),
            ((1, 1, 256, 256, 256), 96, 0.25),
            ((1, 4, 160, 160, 160), 64, 0.5),
        ]
        for blend in ("mean", "gaussian", "MONAI's weights")
    ),
    *(
        compare(f"tiled U-Net, {spelled(shape)}, window {window}", 1, u_net, shape, window)
        for shape, window in [((1, 1, 1024, 1024), 128), ((1, 1, 112, 112, 112), 64)]
    ),
    *(
        compare(
            f"fold with weights, {spelled(shape)}, window {window}",
            1,
            weighted_fold,
            shape,
            layout,
            window,
        )
        for shape, layout, window in [
            ((3, 2000, 2000), "CHW", 256),
            ((2000, 2000, 3), "HWC", 256),
            ((150, 150, 150), "DHW", 64),
        ]
    ),
    *(
        Cost(
            f"resident beyond the result: {name}, {spelled(shape)}, window {window}",
            partial(resident, which, shape, window),
            "MB",
        )
        for shape, window in [((1, 1, 8192, 8192), 256), ((1, 1, 384, 384, 384), 96)]
        for which, name in enumerate(["tiled", "MONAI"])
    ),
    *(
        Cost(
            f"Zarr to two Zarrs, {spelled(shape)}, window {window}: memory over a row of each",
            partial(disk_to_disk, shape, window),
            "x",
            at_most=2,
        )
        for shape, window in [((4096, 4096), 256), ((384, 256, 256), 64)]
    ),
]
