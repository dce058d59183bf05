"""What the machine can do at best: write memory, read it, multiply matrices."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from . import THREADS
from .rows import Limit, normal

_helpers = ThreadPoolExecutor(THREADS)


def _on_all_threads(work: Callable[[np.ndarray], object], flat: np.ndarray) -> None:
    mine, *others = np.array_split(flat, THREADS)
    pending = [_helpers.submit(work, part) for part in others]
    work(mine)
    for future in pending:
        future.result()


def filling(size: int, dtype: np.dtype) -> Limit:
    """Fill a new array of `size` elements."""
    return Limit(lambda: _on_all_threads(lambda part: part.fill(1), np.empty(size, dtype)))


def reading(x: np.ndarray) -> Limit:
    """Read `x` once."""
    # An integer maximum has no NaN to look for, so memory sets its pace.
    words = x.reshape(-1).view(np.int32)
    return Limit(lambda: _on_all_threads(np.max, words))


def multiplying(products: int, dtype: np.dtype) -> Limit:
    """Do this many multiply-adds at the rate of a large matrix product in BLAS.

    Winograd's algorithm needs fewer than the direct sum's count, so it can pass 100% of this.
    """
    side = 1024
    matrix = normal(side, side, dtype=dtype.name)
    other, out = matrix.copy(), np.empty_like(matrix)
    return Limit(lambda: np.matmul(matrix, other, out=out), scale=products / side**3)
