"""SciPy's filters."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import fft, ndimage, signal

from .. import THREADS
from ..rows import Runner


def median(x: np.ndarray, window: int) -> dict[str, Runner]:
    """With the border that NumPy calls "edge"."""
    return {"SciPy": Runner(partial(ndimage.median_filter, x, window, mode="nearest"))}


def filter_image(x: np.ndarray, kernel: np.ndarray) -> dict[str, Runner]:
    """A cross-correlation through the FFT, at any rank, with a kernel of odd sizes."""

    def run(convolve: Callable[..., np.ndarray], workers: int) -> np.ndarray:
        with fft.set_workers(workers):
            return convolve(x, np.flip(kernel), "same")

    return {
        f"SciPy ({convolve.__name__}, {workers} workers)": Runner(partial(run, convolve, workers))
        for convolve in (signal.fftconvolve, signal.oaconvolve)
        for workers in {1, THREADS}
    }
