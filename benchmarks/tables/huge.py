"""Calls whose indices overflow 32 bits, checked at the far end. They need about 12 GB."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

import transom as tr

from ..rows import Cost, check_close, normal
from ..timing import Effort

SIDE, CHANNELS = 8208, 32  # The last rows lie past element 2**31.
TAIL = 4
TILING = {"layout": "HWC", "stride": 2}


def fold(x: np.ndarray) -> np.ndarray:
    patches = x.reshape(len(x) // 2, SIDE // 2, 2, 2, CHANNELS)
    return tr.fold(patches, 2, output_size=x.shape[:2], **TILING)


def far_end(operation: Callable[[np.ndarray], np.ndarray], _: Effort) -> float:
    """Time `operation`, whose last rows must be what it gives for the input's last rows alone."""
    x = np.zeros((SIDE, SIDE, CHANNELS), "float32")  # Pages never written take no memory.
    x[-TAIL:] = normal(TAIL, SIDE, CHANNELS)
    expected = operation(x[-TAIL:].copy())
    start = time.perf_counter()
    result = operation(x)
    elapsed = time.perf_counter() - start
    check_close(result[-len(expected) :], expected, 1e-5, "the call on the last rows")
    if result[: -len(expected)].any():
        raise AssertionError("Rows of zeros gave other values: an index has wrapped around.")
    return elapsed


OPERATIONS = {
    "patches": lambda x: tr.patches(x, 2, **TILING),
    "fold": fold,
    "conv": lambda x: tr.conv(x, normal(2, 2, CHANNELS, 16), **TILING),
    "max_pool": lambda x: tr.max_pool(x, 2, **TILING),
    "avg_pool": lambda x: tr.avg_pool(x, 2, **TILING),
}

ROWS = [
    Cost(f"{name} 2x2, stride 2, {SIDE}x{SIDE}x{CHANNELS}", partial(far_end, operation), "s")
    for name, operation in OPERATIONS.items()
]
