"""Results and workspaces, refused early if the machine could not hold them."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from math import prod

import numpy as np

#: A load that straddles two cache lines costs two.
ALIGNMENT = 64
#: A caller keeps a workspace up to this size, which spares later calls its page faults.
_KEPT_BYTES = 128 << 20
_local = threading.local()


class TooLargeError(MemoryError, ValueError):
    """An array would not fit in the machine's memory, most likely because of a mistyped setting."""


@cache
def capacity() -> int:
    """The bytes of physical memory, or the limit of the container or process if that is lower."""
    limits = [1 << 47]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError), open(f"/sys/fs/cgroup/{name}") as file:
            limits.append(int(file.read()))
    return min([limit for limit in limits if limit > 0])


def check_fits(shape: Sequence[int], itemsize: int, what: str) -> None:
    size = prod(shape) * itemsize
    if size > capacity():
        raise TooLargeError(
            f"{what} of shape {tuple(shape)} would take {size / 1e9:,.1f} GB, but only "
            f"{capacity() / 1e9:,.1f} GB of memory are at hand. Check window, stride, padding and "
            "output_size, or work on the array in parts."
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
