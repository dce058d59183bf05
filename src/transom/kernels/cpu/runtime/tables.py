"""Tables, through which a schedule tells its code what to do, and those of the runtime itself.

Rank, layout, stride and dilation are all data in tables, which is why a new shape compiles nothing.
`Table` lays rows out as 64-bit words. A field that holds a row, a list or a unit becomes its
address, and a list's length is the word before it. Strides, pitches and places are in bytes.
"""

from typing import Any, NamedTuple

import numpy as np

from transom.kernels.cpu.compiler.units import Unit, load
from transom.kernels.cpu.runtime.memory import ALIGNMENT

#: The workspace of a call starts with a part that its threads share, and that with a header.
HEADER_BYTES = 2 * ALIGNMENT
#: A job finds each of its arrays by a slot: an index into the caller's list of pointers or, if it
#: is negative, minus a place in the shared part. These are a flag that a result cannot be trusted,
#: a zero that stands in for an array that was left out, and the room for partial results.
FAILED, ZERO, TEMPORARY = -ALIGNMENT, -ALIGNMENT - 8, -HEADER_BYTES
#: The first words of a thread's own part: the weight block that it holds, and that block's job.
HELD_BLOCK, HELD_JOB = range(2)

#: A helper's mailbox is a cache line with its state and the lock that it sleeps on. The state is
#: one of these two, or the address of a ticket on offer, or one more once it has taken that.
MAILBOX_BYTES, IDLE, ASLEEP = 64, 0, 1
#: The turns that a waiting thread spins before it sleeps: some 0.1 to 0.3 ms on x86. Waking can
#: take longer than that, most of all in a virtual machine.
SPINS = 8192


class Launch(NamedTuple):
    """The argument of the entry point, which a pointer for each operand and result follows."""

    program: int
    workspace: int
    threads: int
    parallel_for: int
    context: int
    first: int
    last: int


class Program(NamedTuple):
    """Stages, each of which ends before the next begins. Their tasks are numbered as one list."""

    stages: Any
    #: The sizes of the workspace's shared part, and of each thread's own.
    shared_bytes: int
    thread_bytes: int
    #: The unit that each thread runs.
    work: Any = Unit("work")


class StageRow(NamedTuple):
    """Jobs whose tasks may run on any threads."""

    jobs: Any
    tasks: int
    #: A task starts only when the one so many before it has ended. Otherwise any order will do.
    wave: int
    #: The most threads that pay off.
    threads: int
    #: Whether it runs only if an earlier stage has set `FAILED`.
    retries: int


class JobRow(NamedTuple):
    """`unit(table, arrays, workspace, first, last)` runs a range of the tasks."""

    unit: Any
    table: Any
    slots: Any
    tasks: int


class ThreadPool(NamedTuple):
    """The helpers' mailboxes, and the C functions with which a thread waits."""

    mailboxes: int
    size: int
    acquire: int
    release: int
    #: `sleep(nap)` leaves the core to other threads for a moment.
    sleep: int
    nap: int


class XlaHandler(NamedTuple):
    """All that the handler of XLA's custom calls knows of this process."""

    #: A hash table: the first `XlaEntry`, or 0, for each remainder of a digest.
    buckets: Any
    #: A `ThreadPool`, whose mailboxes XLA's threads attend.
    pool: int
    #: The version of XLA's interface, with the minor number in the upper half.
    version: int
    #: What XLA says if a digest is not in the table, as a C string.
    message: Any
    run: Any = Unit("run")
    parallel_for: Any = Unit("xla_parallel_for")
    helper: Any = Unit("xla_helper")


class XlaEntry(NamedTuple):
    """An executable that a custom call may name."""

    #: The next entry of its bucket, or 0.
    next: int
    digest: int
    program: int
    tasks: int
    #: The threads that its workspace has room for.
    threads: int


class OpenMP(NamedTuple):
    """`GOMP_parallel` and `omp_get_thread_num`, and the unit that each thread of the team runs."""

    parallel: int
    thread_number: int
    member: Any = Unit("openmp_member")


class Table:
    """A row and all that it refers to, in memory at `address`."""

    def __init__(self, row: tuple[Any, ...]) -> None:
        self._blocks: list[np.ndarray] = []
        self.address = self._put(row)

    def _put(self, value: Any) -> int:
        if isinstance(value, Unit):
            return load(value)
        if isinstance(value, tuple):
            value = [value]
        elif not isinstance(value, list | np.ndarray):
            # Only a stride that is never taken, on an axis of one element, can be out of range.
            return min(max(int(value), -(2**62)), 2**62)
        words = value
        if len(value) and isinstance(value[0], tuple):
            words = [self._put(field) for row in value for field in row]
        block = np.empty(1 + len(words), np.int64)
        block[0], block[1:] = len(value), words
        self._blocks.append(block)
        return block.ctypes.data + 8
