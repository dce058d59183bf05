"""Brings what `fn` returns into the library in which it is stitched."""

from typing import Any

import numpy as np

from transom.backends import backend_of, companion, numpy_backend
from transom.ops.wrappers import underlying
from transom.spec.backend import Array, Backend
from transom.spec.dtypes import is_integer


class Converter:
    """Results are stitched in place by NumPy where nothing is lost by that, else by `x`'s library.

    The first result settles which; `in_place` then tells. With `leaves`, the results go to NumPy
    from any library and device, and without their gradients.
    """

    def __init__(self, source: Backend, leaves: bool, path: str) -> None:
        self.name = f"The result of fn{path}"
        self.source, self._leaves, self.in_place = source, leaves, leaves
        self._dtype = ""

    @property
    def backend(self) -> Backend:
        return numpy_backend() if self.in_place else self.source

    def __call__(self, result: Any) -> Array:
        result = underlying(self.name, result)
        if not self._leaves:
            result = companion(self.source, self.name, result)
        b, result = backend_of(self.name, result)
        dtype, viewable = b.dtype(result), self._leaves or _is_plain_memory(b, result)
        if not self._dtype:
            self.in_place, self._dtype = viewable, dtype
        if dtype != self._dtype and not _holds(self._dtype, dtype):
            raise TypeError(
                f"fn returned {dtype} after {self._dtype}, which could not hold it. "
                "Return the same dtype for every batch."
            )
        if not self.in_place:
            return result
        if not viewable:
            raise ValueError(
                "fn returned a tensor with a gradient after one without, and it would be lost. "
                "Track gradients for every batch, or run under torch.no_grad()."
            )
        return b.to_numpy(result)

    def restore(self, stitched: np.ndarray) -> Array:
        """A result that NumPy stitched, in the library of `x`, without a copy."""
        return stitched if self._leaves else self.source.memory.from_view(stitched)


def _holds(first: str, later: str) -> bool:
    """Whether a result begun in the dtype `first` loses no more than rounding of `later`."""
    if is_integer(first):
        return is_integer(later) and bool(np.can_cast(later, first))
    return first.startswith("complex") or not later.startswith("complex")


def _is_plain_memory(b: Backend, x: Array) -> bool:
    """Whether `x` is a framework's array that its NumPy view says everything about."""
    return b.memory is not None and not b.differentiable and b.memory.has_view(x)
