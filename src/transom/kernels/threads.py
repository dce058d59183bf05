"""Transom's own thread pool.

The kernels release the interpreter lock. A call's tasks are fixed by its shapes, and threads only
share them out, so a result never depends on the number of threads. The caller always works too and
never waits for a helper that has not started, so concurrent calls cannot block one another.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from transom.geometry.arguments import integer

#: Waking a thread pays off only for about this many cycles of work.
CYCLES_PER_THREAD = 250_000
#: Python gets control back this often, in cycles, so that Ctrl-C is heard.
_LONGEST_RUN = 100_000_000
#: Taking a share of the tasks costs a little, so none is shorter than this.
_SHORTEST_RUN = 100_000
_MOST_THREADS = 1024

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
    if count > _MOST_THREADS:
        raise ValueError(f"n={count} is too many threads. Use at most {_MOST_THREADS}.")
    _chosen = count


def get_num_threads() -> int:
    """How many threads the NumPy kernels may use.

    That is the number given to `set_num_threads`, else `TRANSOM_NUM_THREADS`, else
    `OMP_NUM_THREADS`, else the number of CPUs that the process may run on.
    """
    if _chosen is not None:
        return _chosen
    for name in ("TRANSOM_NUM_THREADS", "OMP_NUM_THREADS"):
        text = os.environ.get(name, "").split(",")[0].strip()
        if text.isdecimal() and int(text) > 0:
            return min(int(text), _MOST_THREADS)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's calls on this thread, for callers that are parallel themselves."""
    before = getattr(_local, "alone", False)
    _local.alone = True
    try:
        yield
    finally:
        _local.alone = before


class _Job:
    """The tasks of one call, handed out in runs that shrink towards the end."""

    def __init__(
        self, work: Callable[[int, int], None], tasks: int, cycles: int, threads: int
    ) -> None:
        self.work: Callable[[int, int], None] | None = work
        self.tasks, self.threads, self.next = tasks, threads, 0
        self.most = max(1, _LONGEST_RUN * tasks // max(cycles, 1))
        self.least = max(1, _SHORTEST_RUN * tasks // max(cycles, 1))
        self.error: BaseException | None = None
        self.lock = threading.Lock()
        #: A lock for each helper that has joined, held until it is done.
        self.helpers: list[threading.Lock] = []

    def drain(self) -> None:
        while True:
            with self.lock:
                work, first = self.work, self.next
                left = self.tasks - first
                if work is None or left <= 0:
                    return
                share = left if self.threads == 1 else left // (2 * self.threads)
                self.next = last = first + min(max(share, self.least), self.most, left)
            work(first, last)

    def help(self) -> None:
        busy = threading.Lock()
        with busy:
            with self.lock:
                self.helpers.append(busy)
            try:
                self.drain()
            except BaseException as error:
                self.error, self.work = error, None

    def close(self) -> None:
        """Hand out nothing more, and wait for the runs that have begun."""
        with self.lock:
            self.work, helpers = None, list(self.helpers)
        for busy in helpers:
            with busy:
                pass


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.size = 0
        self.lock = threading.Lock()

    def invite(self, job: _Job, helpers: int) -> None:
        with self.lock:
            while self.size < helpers:
                try:
                    threading.Thread(target=self._serve, name="transom", daemon=True).start()
                except RuntimeError:
                    break  # No new threads, as at shutdown: the caller does the work.
                self.size += 1
        for _ in range(min(helpers, self.size)):
            self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            self.jobs.get().help()


_pool = _Pool()
#: Held while importing or compiling. A fork waits for it, or the child would find their locks held.
preparing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=preparing.acquire,
        after_in_parent=preparing.release,
        after_in_child=preparing.release,
    )
    # A child has none of the parent's threads, and one of them may have held the lock.
    os.register_at_fork(after_in_child=lambda: globals().update(_pool=_Pool()))


def share_out(work: Callable[[int, int], None], tasks: int, cycles: int, most_threads: int) -> None:
    """Call `work(first, last)` on ranges that cover `tasks`, which take about `cycles` in all."""
    threads = 1 if getattr(_local, "alone", False) else get_num_threads()
    threads = max(1, min(threads, most_threads, tasks, cycles // CYCLES_PER_THREAD))
    job = _Job(work, tasks, cycles, threads)
    try:
        _pool.invite(job, threads - 1)
        job.drain()
    finally:
        job.close()
    if job.error is not None:
        raise job.error
