"""The CPUs and the memory that this process may use.

`proclimits` reads the limits of a container, a batch job or a service. It takes milliseconds to
import, so it is asked only when a call is large enough for the answer to matter, and only once.
"""

import os
import sys
from functools import cache
from math import ceil

from transom.kernels.exclusion import undisturbed


def cpus() -> int:
    """The number of CPUs that the process may run on, or its group's quota if that is lower."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, _cpu_quota())


@cache
@undisturbed()
def _cpu_quota() -> int:
    import proclimits

    return ceil(proclimits.get_cpu_limit() or sys.maxsize)


@cache
@undisturbed()
def memory() -> int:
    """The bytes of physical memory, or the limit of the process or its group if that is lower."""
    import proclimits

    group = proclimits.get_memory_budget()
    limits = [1 << 47, proclimits.get_machine_memory_bytes(), group and group.limit]
    if sys.platform != "win32":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min([limit for limit in limits if limit and limit > 0])
