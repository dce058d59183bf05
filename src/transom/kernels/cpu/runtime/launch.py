"""Makes a program of a schedule's jobs, and launches it from Python."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from transom.kernels.cpu.compiler.units import Unit, load
from transom.kernels.cpu.runtime import memory
from transom.kernels.cpu.runtime.tables import (
    ALIGNMENT,
    HEADER_BYTES,
    JobRow,
    Launch,
    Program,
    StageRow,
    Table,
)

#: Another thread pays off only for about this many cycles of work.
_CYCLES_PER_THREAD = 30_000
#: Python gets control back about this often, in cycles, so that Ctrl-C is heard.
_LONGEST_RUN = 400_000_000
#: All threads together take no more workspace than this plus the size of the input.
_WORKSPACE_BYTES = 24 << 20

#: The type of the entry point, which `entry_code.py` describes.
EntryPoint = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
#: `team(wanted)` gives at most so many threads: their number, a parallel-for and its context.
Team: TypeAlias = Callable[[int], tuple[int, int, int]]


class Job(NamedTuple):
    """The tasks that one unit runs, and the table that it follows."""

    unit: Unit
    row: tuple[Any, ...]
    tasks: int
    cycles: int
    #: The bytes of workspace that a thread needs for them.
    workspace: int
    #: Where the unit finds each of its arrays.
    slots: tuple[int, ...] = ()
    #: If not 0, each task continues the work of the one so many before it.
    wave: int = 0

    def on(self, *slots: int) -> "Job":
        return self._replace(slots=slots)


class Retry(list[Job]):
    """The jobs of a stage that runs only if an earlier one has failed."""


class Schedule(NamedTuple):
    """All that a call runs."""

    #: The jobs of each stage.
    stages: Sequence[Sequence[Job]]
    #: The jobs of a last stage, which is a `Retry`.
    retry: Sequence[Job] = ()
    #: The bytes of partial results.
    temporary: int = 0
    #: What packs the weights, if the stages take them packed.
    packing: Any = None


class Executable:
    """A schedule as a program, with all that a caller of the entry point must know about it."""

    def __init__(self, schedule: Schedule, pointers: int, input_bytes: int = 0) -> None:
        """`pointers` counts the operands and results. The input's size bounds the workspace."""
        stages, retry, temporary, self.packing = schedule
        jobs = [job for stage in (*stages, retry) for job in stage]
        #: The pointers that some job is given.
        self.slots = {slot for job in jobs for slot in job.slots}
        self._thread_bytes = max([job.workspace for job in jobs], default=ALIGNMENT)
        self._shared_bytes = HEADER_BYTES + temporary + -temporary % ALIGNMENT
        memory.check_fits((self._thread_bytes,), 1, "The workspace")
        rows = [_stage(each) for each in (*stages, Retry(retry)) if each]
        self._table = Table(Program(rows, self._shared_bytes, self._thread_bytes))
        self.program, self.entry_point = self._table.address, load(Unit("run"))
        self.tasks = sum([job.tasks for job in jobs])
        #: Whether the result is written once, so that it may be the residual.
        self.single_pass = len(rows) <= 1
        affordable = (_WORKSPACE_BYTES + input_bytes) // self._thread_bytes
        self.most_threads = max(1, min(affordable, max([row.threads for row in rows], default=1)))
        self._pauses = _pauses(jobs)
        self._run = EntryPoint(self.entry_point)
        self._pack = struct.Struct(f"{len(Launch._fields) + pointers}Q").pack
        self._least_bytes = self.workspace_bytes(1)

    def workspace_bytes(self, threads: int) -> int:
        """What a call on so many threads needs, at any address."""
        return ALIGNMENT - 1 + self._shared_bytes + threads * self._thread_bytes

    def launch(self, team: Team, pointers: Sequence[int]) -> None:
        """Run the program, without the interpreter lock, in this thread's workspace."""
        threads, loop, context, size = 1, 0, 0, self._least_bytes
        if self.most_threads > 1:
            threads, loop, context = team(self.most_threads)
            size = self.workspace_bytes(threads)
        _, workspace = borrowed = memory.borrow(size)
        program, first = self.program, 0
        for last in (*self._pauses[threads - 1 :: threads], self.tasks):
            self._run(
                self._pack(program, workspace, threads, loop, context, first, last, *pointers)
            )
            first = last
        memory.give_back(borrowed)


def _pauses(jobs: Sequence[Job]) -> list[int]:
    """The tasks before which a single thread gives Python control back."""
    pauses: list[int] = []
    first = spent = 0
    for job in jobs:
        each = min(max(job.cycles // job.tasks, 1), _LONGEST_RUN)
        start, step = (_LONGEST_RUN - spent) // each, _LONGEST_RUN // each
        found = range(start, job.tasks, step)
        pauses += [first + task for task in found]
        spent = (job.tasks - found[-1]) * each if found else spent + job.tasks * each
        first += job.tasks
    return pauses


def _stage(jobs: Sequence[Job]) -> StageRow:
    tasks, cycles = sum([job.tasks for job in jobs]), sum([job.cycles for job in jobs])
    rows = [JobRow(job.unit, job.row, list(job.slots), job.tasks) for job in jobs]
    wave = min([job.wave or tasks for job in jobs])
    threads = max(1, min(wave, cycles // _CYCLES_PER_THREAD))
    return StageRow(rows, tasks, wave, threads, isinstance(jobs, Retry))
