"""The arithmetic that blends one NumPy array into another, in place."""

from math import isfinite
from typing import Any

import numpy as np

#: A framework would use a single thread for fewer elements, and takes longer to call than NumPy.
_THREADED = 1 << 15


class Blender:
    """Blends into arrays of `dtype` with NumPy."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def notice(self, batch: np.ndarray) -> None:
        """See a batch of tiles before they are given to `blend`."""

    def copy(self, old: np.ndarray, new: np.ndarray) -> None:
        old[...] = new

    def divide(self, sums: np.ndarray, total: np.ndarray) -> None:
        sums /= total

    def add_product(self, old: np.ndarray, new: np.ndarray, weights: np.ndarray) -> None:
        with np.errstate(invalid="ignore"):
            old += new * weights

    def blend(self, old: np.ndarray, new: np.ndarray, share: np.ndarray) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            change = np.subtract(new, old, dtype=self.dtype)
            finite = np.isfinite(change)
            change *= share
            # The difference of two infinities is NaN, but their mean is their sum.
            old += change if finite.all() else np.where(finite, change, new)


class LibraryBlender(Blender):
    """Blends views of a framework's real arrays on its threads, through its backend's `memory`."""

    def __init__(self, dtype: np.dtype, memory: Any) -> None:
        super().__init__(dtype)
        self.memory, self.view, self.lerps = memory, memory.from_view, True

    def notice(self, batch: np.ndarray) -> None:
        # `lerp` makes NaN of an infinity, and one that is painted stays on the canvas.
        self.lerps = self.lerps and batch.dtype == self.dtype and isfinite(self.view(batch).sum())

    def copy(self, old: np.ndarray, new: np.ndarray) -> None:
        super().copy(*((old, new) if old.size < _THREADED else (self.view(old), self.view(new))))

    def divide(self, sums: np.ndarray, total: np.ndarray) -> None:
        super().divide(self.view(sums), self.view(total))

    def add_product(self, old: np.ndarray, new: np.ndarray, weights: np.ndarray) -> None:
        own = self.memory.add_product if new.dtype == self.dtype else super().add_product
        own(old, new, weights)

    def blend(self, old: np.ndarray, new: np.ndarray, share: np.ndarray) -> None:
        (self.memory.lerp if self.lerps else super().blend)(old, new, share)
