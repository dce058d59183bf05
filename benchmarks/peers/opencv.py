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
