"""What the demo does to an image: each stage by Transom and by plain NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import transom as tr
from transom.cli.demo import picture, plain


@dataclass(frozen=True)
class Stage:
    """One operation, two ways. `show` turns its result into an image for the picture."""

    operation: str
    work: str
    caption: str
    input: np.ndarray
    #: Takes `input` as an array of any library.
    transom: Callable[[Any], Any]
    numpy: Callable[[], np.ndarray]
    show: Callable[[np.ndarray], np.ndarray] = np.asarray


def stages(x: np.ndarray) -> list[Stage]:
    """List the stages for a float32 image of height x width x channels."""
    size, channels = x.shape[:2], x.shape[2]
    same: dict[str, Any] = {"layout": "HWC", "padding": "same"}

    bell = np.exp(-0.5 * (np.arange(-4, 5) / 2) ** 2, dtype=np.float32)
    bell /= bell.sum()
    disk = np.hypot(*np.mgrid[-3:4, -3:4]) <= 3
    ramp = 1 - np.abs(np.arange(8, dtype=np.float32) - 3.5) / 4
    tent = np.outer(ramp, ramp)
    sobel = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32) / (4 * channels)
    slopes = np.repeat(np.stack([sobel, sobel.T], axis=-1)[:, :, None], channels, axis=2)
    tents = np.repeat(tent[:, :, None, None], channels, axis=3)
    cut, small = plain.patches(x, 16, 8), plain.avg_pool(x, 4)

    return [
        Stage(
            "patches",
            "16x16, stride 8",
            "central patches",
            x,
            lambda x: tr.patches(x, 16, stride=8, **same),
            lambda: plain.patches(x, 16, 8),
            picture.mosaic,
        ),
        Stage(
            "fold",
            "the patches, back to the image",
            "folded back",
            cut,
            lambda cut: tr.fold(cut, 16, stride=8, output_size=size, reduce="mean", **same),
            lambda: plain.fold_mean(cut, 8, size),
        ),
        Stage(
            "conv_separable",
            "9x9 blur of each channel",
            "blurred",
            x,
            lambda x: tr.conv_separable(x, [bell, bell], pad_mode="edge", **same),
            lambda: plain.filter_each_channel(x, np.outer(bell, bell)),
        ),
        Stage(
            "conv",
            "3x3 slopes in x and y",
            "edges",
            x,
            lambda x: tr.conv(x, slopes, pad_mode="edge", **same),
            lambda: plain.conv(x, slopes),
            picture.strength,
        ),
        Stage(
            "reduce",
            "5x5 median",
            "medians",
            x,
            lambda x: tr.reduce(x, 5, "median", pad_mode="edge", **same),
            lambda: plain.median(x, 5),
        ),
        Stage(
            "reduce",
            "minimum over a disk",
            "eroded",
            x,
            lambda x: tr.reduce(x, disk, "min", pad_mode="edge", **same),
            lambda: plain.minimum(x, disk),
        ),
        Stage(
            "reduce",
            "7x7 standard deviation",
            "texture",
            x,
            lambda x: tr.reduce(x, 7, "std", pad_mode="edge", **same),
            lambda: plain.deviation(x, 7),
            picture.strength,
        ),
        Stage(
            "max_pool",
            "7x7, stride 2",
            "maxima",
            x,
            lambda x: tr.max_pool(x, 7, stride=2, **same),
            lambda: plain.max_pool(x, 7, 2),
        ),
        Stage(
            "avg_pool",
            "4x4, stride 4",
            "means",
            x,
            lambda x: tr.avg_pool(x, 4, **same),
            lambda: plain.avg_pool(x, 4),
        ),
        Stage(
            "conv_transpose",
            "the means, upsampled 4 times",
            "means upsampled",
            small,
            lambda small: tr.conv_transpose(
                small, tents, stride=4, groups=channels, output_size=size, **same
            ),
            lambda: plain.upsample(small, tent, 4, size),
        ),
    ]
