"""Two-dimensional patches and their sum, the way that NumPy's users write them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..rows import Runner


def patches(x: np.ndarray, window: int, channels_first: bool) -> dict[str, Runner]:
    """NHWC to NHWhwC, or NCHW to N(Chw)(HW)."""
    edge, none = (window // 2,) * 2, (0, 0)

    def last():
        view = sliding_window_view(np.pad(x, (none, edge, edge, none)), (window, window), (1, 2))
        return view.transpose(0, 1, 2, 4, 5, 3).copy()

    def first():
        view = sliding_window_view(np.pad(x, (none, none, edge, edge)), (window, window), (2, 3))
        return view.transpose(0, 1, 4, 5, 2, 3).copy().reshape(len(x), -1, x[0, 0].size)

    return {"NumPy": Runner(first if channels_first else last)}


def fold(
    patches: np.ndarray, window: int, size: tuple[int, int], channels_first: bool
) -> dict[str, Runner]:
    """The adjoint of `patches`: one slice added for each tap."""
    height, width = size
    edge = window // 2
    padded = (height + 2 * edge, width + 2 * edge)

    def last():
        out = np.zeros((len(patches), *padded, patches.shape[-1]), patches.dtype)
        for i, j in np.ndindex(window, window):
            out[:, i : i + height, j : j + width] += patches[:, :, :, i, j]
        return out[:, edge : edge + height, edge : edge + width]

    def first():
        taps = patches.reshape(len(patches), -1, window, window, height, width)
        out = np.zeros((*taps.shape[:2], *padded), patches.dtype)
        for i, j in np.ndindex(window, window):
            out[:, :, i : i + height, j : j + width] += taps[:, :, i, j]
        return out[:, :, edge : edge + height, edge : edge + width]

    return {"NumPy": Runner(first if channels_first else last)}
