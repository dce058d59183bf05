"""The demo's operations in plain NumPy, on height x width x channels, with "same" padding.

They check Transom's results, so they take none of its geometry.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import compress
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def _padding(size: int, window: int, stride: int) -> tuple[int, int]:
    total = window - (size % stride or stride)
    return total // 2, total - total // 2


def _windows(
    x: np.ndarray, window: int, stride: int, mode: Literal["constant", "edge"] = "constant"
) -> np.ndarray:
    """View the windows as rows x columns x window x window x channels."""
    padded = np.pad(x, [*(_padding(n, window, stride) for n in x.shape[:2]), (0, 0)], mode)
    view = sliding_window_view(padded, (window, window), axis=(0, 1))
    return view[::stride, ::stride].transpose(0, 1, 3, 4, 2)


def _taps(windows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the image that each place in the window sees. NumPy is fastest on these."""
    return (windows[:, :, i, j] for i, j in np.ndindex(windows.shape[2:4]))


def _overlap_add(
    taps: Iterator[np.ndarray], window: int, stride: int, shape: tuple[int, ...]
) -> np.ndarray:
    height, width, channels = shape
    (top, bottom), (left, right) = (_padding(n, window, stride) for n in (height, width))
    out = np.zeros((top + height + bottom, left + width + right, channels), np.float32)
    for (i, j), tap in zip(np.ndindex(window, window), taps):
        out[i::stride, j::stride][: tap.shape[0], : tap.shape[1]] += tap
    return out[top : top + height, left : left + width]


def patches(x: np.ndarray, window: int, stride: int) -> np.ndarray:
    return _windows(x, window, stride).copy()


def fold_mean(cut: np.ndarray, stride: int, size: tuple[int, ...]) -> np.ndarray:
    window, channels = cut.shape[3:]
    ones = np.broadcast_to(np.float32(1), (*cut.shape[:4], 1))
    counts = _overlap_add(_taps(ones), window, stride, (*size, 1))
    return _overlap_add(_taps(cut), window, stride, (*size, channels)) / counts


def filter_each_channel(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    taps = _taps(_windows(x, len(kernel), 1, "edge"))
    return reduce(np.add, (tap * weight for tap, weight in zip(taps, kernel.flat)))


def conv(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return np.tensordot(_windows(x, len(kernel), 1, "edge"), kernel, 3)


def median(x: np.ndarray, window: int) -> np.ndarray:
    # A row at a time, since NumPy copies the windows that it sorts.
    return np.stack([np.median(row, axis=(1, 2)) for row in _windows(x, window, 1, "edge")])


def minimum(x: np.ndarray, footprint: np.ndarray) -> np.ndarray:
    taps = _taps(_windows(x, len(footprint), 1, "edge"))
    return reduce(np.minimum, compress(taps, footprint.flat))


def deviation(x: np.ndarray, window: int) -> np.ndarray:
    windows = _windows(x, window, 1, "edge")
    mean = reduce(np.add, _taps(windows)) / window**2
    return np.sqrt(reduce(np.add, ((tap - mean) ** 2 for tap in _taps(windows)))) / window


def max_pool(x: np.ndarray, window: int, stride: int) -> np.ndarray:
    # A repeated edge element is in the window already, so it changes no maximum.
    return reduce(np.maximum, _taps(_windows(x, window, stride, "edge")))


def avg_pool(x: np.ndarray, window: int) -> np.ndarray:
    inside = np.ones_like(x[..., :1])
    total, counts = (reduce(np.add, _taps(_windows(a, window, window))) for a in (x, inside))
    return total / counts


def upsample(x: np.ndarray, kernel: np.ndarray, stride: int, size: tuple[int, ...]) -> np.ndarray:
    taps = (x * weight for weight in kernel.flat)
    return _overlap_add(taps, len(kernel), stride, (*size, x.shape[-1]))
