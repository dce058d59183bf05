"""PyTorch's OpenMP threads as the kernels' parallel-for.

They spin for a while after each of PyTorch's operations, and a pool of Transom's own would have to
fight them for the cores.
"""

import ctypes
import os
from functools import cache
from typing import Any

import torch

from transom.kernels.bridge import executables


def _find_openmp() -> tuple[int, ...]:
    """The addresses of the functions that PyTorch itself is bound to, if it uses this interface."""
    if os.name != "posix" or "backend: OpenMP" not in torch.__config__.parallel_info():
        return ()
    process = ctypes.CDLL(None)
    found: list[Any] = [
        getattr(process, name, None) for name in ("GOMP_parallel", "omp_get_thread_num")
    ]
    return (
        () if None in found else tuple([ctypes.cast(f, ctypes.c_void_p).value or 0 for f in found])
    )


OPENMP = _find_openmp()


def team(wanted: int) -> tuple[int, int, int]:
    """At most so many threads, within PyTorch's setting, as `Bridge.team` gives them."""
    count = min(wanted, torch.get_num_threads())
    if count == 1:
        return 1, 0, 0
    if not OPENMP:  # Then only `engine("kernels")` leads here.
        return executables().thread_pool.team(count)
    parallel_for, context = _parallel_for()
    return count, parallel_for, context.address


@cache
def _parallel_for() -> tuple[int, Any]:
    return executables().thread_pool.on_openmp(*OPENMP)
