"""Runs the jobs of a schedule on the caller's thread and on helpers."""

import ctypes
from collections.abc import Sequence
from itertools import starmap
from operator import call

import numpy as np

from transom.kernels import compiler, crew, memory, tables, threads
from transom.kernels.cpu.tiles.grid import Job

#: Another thread pays off only for about this many cycles of work.
_CYCLES_PER_THREAD = 100_000
#: Python gets control back about this often, in cycles, so that Ctrl-C is heard.
_LONGEST_RUN = 100_000_000
#: All threads together take no more scratch than this plus the size of the input.
_SCRATCH_BYTES = 24 << 20
#: What helpers are using, by its `id`. It stays alive even if the wait for them is interrupted.
_in_use: dict[int, object] = {}


class Launch:
    """Jobs that run as one list of tasks."""

    def __init__(self, jobs: Sequence[Job], dtype: np.dtype) -> None:
        self.seat_bytes = max([job.scratch for job in jobs], default=memory.ALIGNMENT)
        memory.check_fits((self.seat_bytes,), 1, "The scratch space")
        self.tasks, cycles = sum([job.tasks for job in jobs]), sum([job.cycles for job in jobs])
        self.most_threads = max(1, min(self.tasks, cycles // _CYCLES_PER_THREAD))
        self.longest_run = max(1, _LONGEST_RUN * self.tasks // max(cycles, 1))
        entries = [
            tables.Entry(
                compiler.load(job.kernel, dtype.name),
                0 if job.kernel in compiler.UNTYPED else dtype.itemsize,
                job.row,
                job.tasks,
            )
            for job in jobs
        ]
        row = tables.Launch(entries, self.tasks, self.longest_run, self.seat_bytes)
        self.table, word = tables.Table(row), ctypes.c_int64
        self.entry = compiler.function("entry", word, ctypes.py_object, word, word, word, word)

    def __call__(self, *arrays: np.ndarray) -> None:
        """Run on two inputs, a bias, the result and a further result."""
        table, tasks = self.table.address, self.tasks
        if self.most_threads == 1 and tasks <= self.longest_run:
            scratch = memory.borrow(self.seat_bytes)
            self.entry(table, (*arrays, scratch), 0, 1, 0, tasks)
            memory.give_back(scratch)
            return
        affordable = (_SCRATCH_BYTES + arrays[0].nbytes) // self.seat_bytes
        count = max(1, min(threads.allowed(), self.most_threads, affordable))
        helpers, step = crew.of(count - 1), count * self.longest_run
        arrays = (*arrays, memory.borrow(count * self.seat_bytes))
        stop = self.entry, table, arrays, helpers, count, tasks, tasks
        # No Python runs between these two steps, so a second interrupt cannot part them.
        give_up = starmap(call, (stop, (_in_use.pop, id(arrays))))
        _in_use[id(arrays)] = self, arrays
        try:
            for done in range(0, tasks, step):
                self.entry(table, arrays, helpers, count, done, min(done + step, tasks))
        except BaseException:
            list(give_up)
            raise
        del _in_use[id(arrays)]
        memory.give_back(arrays[-1])
