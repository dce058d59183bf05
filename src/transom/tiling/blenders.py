"""Moving the values of a NumPy array, in place, part of the way towards those of another."""

from collections.abc import Iterable, Iterator
from itertools import chain
from math import isfinite
from typing import Any

import numpy as np


class Blender:
    """Blends into arrays of `dtype` with NumPy."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def tiles(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The tiles that will be blended."""
        return chain.from_iterable(batches)

    def blend(self, old: np.ndarray, new: np.ndarray, share: np.ndarray) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            change = np.subtract(new, old, dtype=self.dtype)
            finite = np.isfinite(change)
            change *= share
            # The difference of two infinities is NaN, but their mean is their sum.
            old += change if finite.all() else np.where(finite, change, new)


class LibraryBlender(Blender):
    """Blends views of a framework's arrays with the `lerp` of its backend's `memory`."""

    def __init__(self, dtype: np.dtype, memory: Any) -> None:
        super().__init__(dtype)
        self.memory, self.usable = memory, dtype in (np.float32, np.float64)

    def tiles(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for batch in batches:
            self.usable = self.usable and batch.dtype == self.dtype
            # `lerp` makes NaN of an infinity, and one that is painted stays on the canvas.
            self.usable = self.usable and isfinite(self.memory.from_view(batch).sum())
            yield from batch

    def blend(self, old: np.ndarray, new: np.ndarray, share: np.ndarray) -> None:
        (self.memory.lerp if self.usable else super().blend)(old, new, share)
