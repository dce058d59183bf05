"""The host's memory, for the libraries that would not refuse an array too large for it."""

from collections.abc import Sequence

import numpy as np

from transom.kernels.cpu.runtime.memory import check_fits


def check_fits_host(shape: Sequence[int], dtype: str, what: str) -> None:
    check_fits(shape, np.dtype(dtype).itemsize if dtype in np.sctypeDict else 1, what)
