"""How the threads of one call share out its tasks.

Each thread has a seat: a stretch of the call's scratch, whose first words are listed below. The
caller has the first seat, and that is where the call itself is described.
"""

from numba import float32, float64

from transom.kernels.code.jit import compiled, inlined
from transom.kernels.code.machine import call_at, length, peek, reader, set_word, swap, word
from transom.kernels.tables import Entry, Launch

#: Of every seat: the slab of weights that it holds, that slab's job, and the caller's seat.
SLAB, JOB, LEADER = range(3)
#: Of the caller's: the `Launch`, the tuple of arrays, the threads, and the first task left.
LAUNCH, ARRAYS, THREADS, NEXT = range(3, 7)
#: A tuple's items, and a NumPy array's data pointer, follow the object's header, by their ABIs.
_ITEMS, _DATA = tuple.__basicsize__, object.__basicsize__

read_launch, _entry = reader(Launch), reader(Entry)


@inlined
def data_of(arrays: int, i: int) -> int:
    return word(word(arrays + _ITEMS, i) + _DATA, 0)


@compiled
def _run(jobs: int, arrays: int, seat: int, first: int, last: int) -> None:
    """Run a range of the tasks of a list of jobs."""
    inputs = data_of(arrays, 0), data_of(arrays, 1), data_of(arrays, 2)
    outputs = data_of(arrays, 3), data_of(arrays, 4)
    for i in range(length(jobs)):
        kernel, itemsize, table, count = _entry(jobs, i)
        if first < count and last > 0:
            if word(seat, JOB) != i:
                set_word(seat, SLAB, -1)
            set_word(seat, JOB, i)
            arguments = (table,) + inputs + outputs + (seat, max(first, 0), min(last, count))
            if itemsize == 4:
                call_at(kernel, (float32(0),) + arguments)
            elif itemsize == 8:
                call_at(kernel, (float64(0),) + arguments)
            else:
                call_at(kernel, arguments)
        first, last = first - count, last - count


@compiled
def tasks(seat: int, until: int) -> None:
    """Take runs of tasks, which shrink towards the end, until those before `until` are taken."""
    leader = word(seat, LEADER)
    launch, threads = read_launch(word(leader, LAUNCH), 0), word(leader, THREADS)
    while True:
        first = peek(leader + 8 * NEXT)
        if first >= until:
            return
        left = launch.tasks - first
        share = left if threads == 1 else max(left // (2 * threads), 1)
        last = first + min(share, launch.longest_run)
        if swap(leader + 8 * NEXT, first, last):
            _run(launch.jobs, word(leader, ARRAYS), seat, first, last)
