"""Moving the values of a NumPy array, in place, part of the way towards those of another."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from math import isfinite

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


class TorchBlender(Blender):
    """Blends views of tensors with PyTorch, which takes one pass, on all threads."""

    def __init__(self, dtype: np.dtype) -> None:
        super().__init__(dtype)
        self.usable = dtype in (np.float32, np.float64)
        self.view = sys.modules["torch"].from_numpy

    def tiles(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for batch in batches:
            if self.usable:
                # Its `lerp` makes NaN of an infinity, and one that is painted stays on the canvas.
                self.usable = batch.dtype == self.dtype and isfinite(self.view(batch).sum().item())
            yield from batch

    def blend(self, old: np.ndarray, new: np.ndarray, share: np.ndarray) -> None:
        if self.usable:
            self.view(old).lerp_(self.view(new), self.view(share))
        else:
            super().blend(old, new, share)
