"""How many threads a call may use.

A call's tasks are fixed by its shapes, and threads only share them out, so a result never depends
on the number of threads.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from transom.geometry.arguments import integer
from transom.kernels import limits

MOST_THREADS = 1024

_chosen: int | None = None
_local = threading.local()


def set_num_threads(n: int) -> None:
    """Set how many threads the NumPy kernels may use, for the whole process.

    Examples:
        >>> before = tr.get_num_threads()
        >>> tr.set_num_threads(1)
        >>> tr.get_num_threads()
        1
        >>> tr.set_num_threads(before)
    """
    global _chosen
    count = integer("n", n)
    if count > MOST_THREADS:
        raise ValueError(f"n={count} is too many threads. Use at most {MOST_THREADS}.")
    _chosen = count


def get_num_threads() -> int:
    """How many threads the NumPy kernels may use.

    That is the number given to `set_num_threads`, else `TRANSOM_NUM_THREADS`, else
    `OMP_NUM_THREADS`, else the number of CPUs that the process may run on, within the quota of
    its container.
    """
    if _chosen is not None:
        return _chosen
    for name in ("TRANSOM_NUM_THREADS", "OMP_NUM_THREADS"):
        text = os.environ.get(name, "").split(",")[0].strip()
        if text.isdecimal() and int(text) > 0:
            return min(int(text), MOST_THREADS)
    return limits.cpus()


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's calls on this thread, for callers that are parallel themselves."""
    before = getattr(_local, "alone", False)
    _local.alone = True
    try:
        yield
    finally:
        _local.alone = before


def allowed() -> int:
    """How many threads a call from this thread may use."""
    return 1 if getattr(_local, "alone", False) else get_num_threads()
