"""One typical call of each operation, on images of any size, for the tables of costs."""

from collections.abc import Callable
from functools import partial

import numpy as np

import transom as tr

from .rows import normal

NHWC = {"layout": "NHWC"}
SAME = {"layout": "NHWC", "padding": "same"}


def _kernel(x: np.ndarray) -> np.ndarray:
    return normal(3, 3, x.shape[-1], x.shape[-1])


def _fold(x: np.ndarray) -> partial:
    batch, *size, channels = x.shape
    return partial(tr.fold, normal(batch, *size, 3, 3, channels), 3, output_size=size, **SAME)


def _depthwise(x: np.ndarray) -> partial:
    return partial(tr.conv, x, normal(7, 7, 1, x.shape[-1]), groups=x.shape[-1], **SAME)


#: Each takes NHWC images and gives the call, without running anything of Transom's.
WORKLOADS: dict[str, Callable[[np.ndarray], partial]] = {
    "patches": lambda x: partial(tr.patches, x, 3, **SAME),
    "fold": _fold,
    "conv": lambda x: partial(tr.conv, x, _kernel(x), **SAME),
    "strided conv": lambda x: partial(tr.conv, x, _kernel(x), stride=2, **SAME),
    "depthwise conv": _depthwise,
    "conv_transpose": lambda x: partial(tr.conv_transpose, x, _kernel(x), stride=2, **SAME),
    "conv_kernel_grad": lambda x: partial(tr.conv_kernel_grad, x, x, 3, **SAME),
    "max_pool": lambda x: partial(tr.max_pool, x, 3, stride=2, **SAME),
    "avg_pool": lambda x: partial(tr.avg_pool, x, 13, stride=1, **SAME),
    "adaptive_avg_pool": lambda x: partial(tr.adaptive_avg_pool, x, 3, **NHWC),
}


def workload(name: str, shape: tuple[int, ...]) -> partial:
    """Return the call of this name on images of this shape."""
    return WORKLOADS[name](normal(*shape))
