"""Filters on images, signals and series with gaps. Each result has the dtype of its input."""

from dataclasses import replace
from functools import partial

import numpy as np

import transom as tr

from ..contests import peer
from ..rows import Contest, Cost, Runner, compare, normal, pixels, spelled
from ..timing import Effort, warm_race

IMAGE, VOLUME, CUBE, SIGNAL = (2048, 2048), (64, 256, 256), (3650, 45, 90), (2**22,)
DTYPES = ("uint8", "uint16", "float32")
OPENCV, SCIPY = "opencv", "sci_py"
BOX = np.ones((15, 15), bool)
DISK = np.hypot(*np.ogrid[-7:8, -7:8]) <= 7


def rounding(dtype: str) -> float:
    """The tolerance for a rounded result. OpenCV's are in fixed point, and may be off by one."""
    return 0.01 if dtype == "uint8" else 1e-4


def gaussian(shape: tuple[int, ...], dtype: str, sigma: float = 2, radius: int = 8) -> Contest:
    x, taps = pixels(shape, dtype), np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    taps = (taps / taps.sum()).astype("float32")
    settings = {"layout": "HWC"[: x.ndim], "padding": "same", "pad_mode": "reflect", "dtype": dtype}
    ours = Runner(partial(tr.conv_separable, x, [taps, taps], **settings))
    peers, blur = peer(OPENCV).gaussian(x, taps, sigma), "OpenCV (GaussianBlur)"
    if dtype == "uint8":
        # It rounds its taps too, and is up to 1.66 grey levels from the exact result, where ours
        # is 0.5. So the two may differ by 2, in a result whose brightest level is about 180.
        peers[blur] = replace(peers[blur], tolerance=0.015)
    return Contest(ours, peers, tolerance=rounding(dtype))


def reduced(x: np.ndarray, window: int | np.ndarray, reduction: str, pad_mode: str) -> Runner:
    settings = {"layout": "*", "padding": "same", "pad_mode": pad_mode, "dtype": x.dtype.name}
    return Runner(partial(tr.reduce, x, window, reduction, **settings))


def mean(dtype: str, window: int) -> Contest:
    x = pixels(IMAGE, dtype)
    ours = reduced(x, window, "mean", "reflect")
    return Contest(ours, peer(OPENCV).mean(x, window), tolerance=rounding(dtype))


def extremum(dtype: str, footprint: np.ndarray, reduction: str) -> Contest:
    x = pixels(IMAGE, dtype)
    ours = reduced(x, len(footprint) if footprint.all() else footprint, reduction, "ignore")
    return Contest(ours, peer(OPENCV).extremum(x, footprint, reduction), tolerance=0)


def median(shape: tuple[int, ...], dtype: str, window: int, library: str) -> Contest:
    x = pixels(shape, dtype)
    ours = reduced(x, window, "median", "edge")
    return Contest(ours, peer(library).median(x, window), tolerance=0)


def long_filter(shape: tuple[int, ...], dtype: str, window: int, library: str) -> Contest:
    x, kernel = normal(*shape), normal(*[window] * len(shape))
    if dtype == "complex64":
        x = x + 1j * x[::-1]
    ours = Runner(partial(tr.conv, x, kernel, layout="*", padding="same"))
    return Contest(ours, peer(library).filter_image(x, kernel))


def rolling(
    shape: tuple[int, ...], dtype: str, gaps: float, window: int, reduction: str
) -> Contest:
    x = normal(*shape, dtype=dtype)
    x[np.random.default_rng(0).random(shape) < gaps] = np.nan
    settings = {"layout": "T...", "padding": "causal", "min_count": window // 2}
    settings |= {"skip_nan": gaps > 0} | ({"ddof": 1} if reduction == "std" else {})
    marked = partial(np.nan_to_num, nan=-10)  # So that the check compares the gaps too.
    ours = Runner(partial(tr.reduce, x, window, reduction, **settings), marked)
    return Contest(ours, peer("rolling").statistic(x, window, reduction, window // 2, marked))


def growth(dtype: str, reduction: str, window: int, effort: Effort) -> float:
    x = pixels(IMAGE, dtype)
    calls = {str(side): reduced(x, side, reduction, "reflect").call for side in (15, window)}
    times = warm_race(calls, effort)
    return times[str(window)] / times["15"]


ROWS = [
    *(compare(f"Gaussian, 17 taps, {dtype}", 1, gaussian, IMAGE, dtype) for dtype in DTYPES),
    compare("Gaussian, 17 taps, RGB uint8", 1, gaussian, (*IMAGE, 3), "uint8"),
    *(compare(f"mean 15x15, {dtype}", 1, mean, dtype, 15) for dtype in DTYPES),
    *(
        compare(f"{name}, {dtype}", 1, extremum, dtype, footprint, reduction)
        for name, footprint, reduction in [
            ("minimum 15x15", BOX, "min"),
            ("maximum 15x15", BOX, "max"),
            ("maximum over a disk of radius 7", DISK, "max"),
        ]
        for dtype in DTYPES
    ),
    *(
        compare(f"median {k}x{k}, {dtype}", 0.8, median, IMAGE, dtype, k, OPENCV)
        for k in (3, 5)
        for dtype in DTYPES
    ),
    compare("median 15x15, uint8", 1, median, IMAGE, "uint8", 15, OPENCV),
    compare("median 15x15, float32", 15, median, IMAGE, "float32", 15, SCIPY),
    compare(f"median 3x3x3, {spelled(VOLUME)} uint16", 30, median, VOLUME, "uint16", 3, SCIPY),
    compare("one 63x63 filter, beside SciPy", 1.5, long_filter, IMAGE, "float32", 63, SCIPY),
    compare("one 63x63 filter, beside OpenCV", None, long_filter, IMAGE, "float32", 63, OPENCV),
    compare("4,097 taps on 4M samples", 1.2, long_filter, SIGNAL, "float32", 4097, SCIPY),
    compare("255 real taps on 4M complex samples", 2, long_filter, SIGNAL, "complex64", 255, SCIPY),
    *(
        compare(f"rolling {name} with gaps, {k:,}", target, rolling, CUBE, "float32", 0.05, k, name)
        for name, k, target in [
            ("mean", 30, 3),
            ("mean", 1000, 2.5),
            ("std", 30, 1.5),
            ("max", 30, 5),
            ("median", 30, 1),
        ]
    ),
    compare(
        "rolling mean of one float64 series, 30", 0.9, rolling, SIGNAL, "float64", 0, 30, "mean"
    ),
    *(
        Cost(
            f"time for a {k}x{k} box over 15x15: {name}, {dtype}",
            partial(growth, dtype, name, k),
            "x",
        )
        for dtype, name in [("uint8", "max"), ("float32", "mean"), ("float32", "var")]
        for k in (63, 255, 511)
    ),
]
