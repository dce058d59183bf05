"""OpenCV on a single image."""

from functools import partial

import cv2
import numpy as np

from .. import THREADS
from ..rows import Runner

cv2.setNumThreads(THREADS)


def filter_image(image: np.ndarray, kernel: np.ndarray) -> dict[str, Runner]:
    call = partial(cv2.filter2D, image, -1, kernel, borderType=cv2.BORDER_CONSTANT)
    return {"OpenCV": Runner(call)}


def gaussian(image: np.ndarray, taps: np.ndarray, sigma: float) -> dict[str, Runner]:
    """With the border that NumPy calls "reflect", as in `mean`."""
    return {
        "OpenCV (GaussianBlur)": Runner(partial(cv2.GaussianBlur, image, (len(taps),) * 2, sigma)),
        "OpenCV (sepFilter2D)": Runner(partial(cv2.sepFilter2D, image, -1, taps, taps)),
    }


def mean(image: np.ndarray, window: int) -> dict[str, Runner]:
    return {"OpenCV": Runner(partial(cv2.blur, image, (window, window)))}


def extremum(image: np.ndarray, footprint: np.ndarray, reduction: str) -> dict[str, Runner]:
    """The border takes no part."""
    function = {"min": cv2.erode, "max": cv2.dilate}[reduction]
    return {"OpenCV": Runner(partial(function, image, footprint.astype(np.uint8)))}


def median(image: np.ndarray, window: int) -> dict[str, Runner]:
    """With the border that NumPy calls "edge"."""
    return {"OpenCV": Runner(partial(cv2.medianBlur, image, window))}
