"""Results and workspaces, refused early if the machine could not hold them."""

import threading
from collections.abc import Sequence
from math import prod

import numpy as np

from transom.kernels import limits

#: A load that straddles two cache lines costs two.
ALIGNMENT = 64
#: A caller keeps a workspace up to this size, which spares later calls its page faults.
_KEPT_BYTES = 128 << 20
#: Python and NumPy alone take more than this.
_ALWAYS_FITS = 16 << 20
_REMEDY = "Check window, stride, padding and output_size, or work on the array in parts."
_local = threading.local()


class TooLargeError(MemoryError, ValueError):
    """An array would not fit in the machine's memory, most likely because of a mistyped setting."""


def check_fits(shape: Sequence[int], itemsize: int, what: str, remedy: str = _REMEDY) -> None:
    """`what` has a "{}" for the shape if the caller would recognise it, unlike a canonical one."""
    size = prod(shape) * itemsize
    if size > _ALWAYS_FITS and size > limits.memory():
        amount = f"{size / 1e9:,.1f} GB" if size < 2**80 else f"2**{size.bit_length() - 1} bytes"
        raise TooLargeError(
            f"{what.format(tuple(shape))} would take {amount}, but only "
            f"{limits.memory() / 1e9:,.1f} GB of memory are at hand. {remedy}"
        )


def aligned(size: int) -> np.ndarray:
    """So many zero bytes, at the start of a cache line. NumPy aligns to 16 bytes only."""
    check_fits((size,), 1, "The packed kernel")
    room = np.zeros(size + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :]


def borrow(size: int) -> tuple[np.ndarray, int]:
    """At least `size` bytes, and their address. A signal handler's call meanwhile gets others."""
    kept, _local.workspace = getattr(_local, "workspace", None), None
    if kept is not None and len(kept[0]) >= size:
        return kept
    workspace = np.zeros(size, np.uint8)
    return workspace, workspace.ctypes.data


def give_back(borrowed: tuple[np.ndarray, int]) -> None:
    if len(borrowed[0]) <= _KEPT_BYTES:
        _local.workspace = borrowed
