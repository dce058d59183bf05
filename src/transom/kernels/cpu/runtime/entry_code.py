"""The entry point, which runs a `Program` with no help from Python.

    typedef void Body(void *data, int64_t thread);
    typedef void ParallelFor(void *context, int64_t count, Body *body, void *data);
    struct Launch {
        void *program, *workspace;
        int64_t threads;
        ParallelFor *parallel_for;
        void *context;
        int64_t first, last;
        void *operands[];
    };
    void run(const struct Launch *launch);

`parallel_for` calls `body` for one or more different threads below `count`, at once or in turn, and
returns when those calls have. It is not used where `threads` is 1. A whole call is the tasks from 0
to the program's last; a caller that wants control back now and then runs them in consecutive
ranges, with the other fields unchanged.

Each thread computes in the floating-point mode of the one that called `run`, and then gets its own
back.
"""

from transom.kernels.cpu.compiler.intrinsics import (
    atomic_load,
    call_at,
    clear,
    compare_exchange,
    length,
    reader,
    set_word,
    stack,
    word,
)
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.processor import float_mode, set_float_mode
from transom.kernels.cpu.runtime.tables import (
    ALIGNMENT,
    FAILED,
    HEADER_BYTES,
    HELD_BLOCK,
    HELD_JOB,
    JobRow,
    Launch,
    Program,
    StageRow,
)

#: The words of the header: what is running, on how many threads, the range of tasks left, and the
#: caller's floating-point mode.
_PROGRAM, _OPERANDS, _JOBS, _THREADS, _NEXT, _UNTIL, _FLOAT_MODE = range(7)

_launch, _program, _stage, _job = map(reader, (Launch, Program, StageRow, JobRow))
_OPERANDS_AT = 8 * len(Launch._fields)


@compiled
def run(launch: int) -> None:
    program, workspace, threads, parallel_for, context, first, last = _launch(launch, 0)
    plan, shared = _program(program, 0), workspace + -workspace % ALIGNMENT
    if first == 0:
        clear(shared, HEADER_BYTES)
        for thread in range(threads):  # Weights that it holds from another call may have changed.
            set_word(shared + plan.shared_bytes + thread * plan.thread_bytes, HELD_JOB, 0)
    set_word(shared, _PROGRAM, program)
    set_word(shared, _OPERANDS, launch + _OPERANDS_AT)
    set_word(shared, _FLOAT_MODE, float_mode())
    for i in range(length(plan.stages)):
        stage = _stage(plan.stages, i)
        wanted = not stage.retries or word(shared - FAILED, 0) != 0
        start, end = max(first, 0), min(last, stage.tasks)
        while wanted and start < end:
            count = min(threads, stage.threads)
            set_word(shared, _JOBS, stage.jobs)
            set_word(shared, _THREADS, count)
            set_word(shared, _NEXT, start)
            start = min(start + stage.wave, end)
            set_word(shared, _UNTIL, start)
            if count > 1:
                call_at(parallel_for, (context, count, plan.work, shared))
            else:
                call_at(plan.work, (shared, 0))
        first, last = first - stage.tasks, last - stage.tasks


@inlined
def _run_tasks(shared: int, own: int, first: int, last: int) -> None:
    """Run a range of the stage's tasks, which may belong to several jobs."""
    jobs, operands, arrays = word(shared, _JOBS), word(shared, _OPERANDS), stack()
    for i in range(length(jobs)):
        unit, table, slots, tasks = _job(jobs, i)
        if first < tasks and last > 0:
            if word(own, HELD_JOB) != table:
                set_word(own, HELD_JOB, table)
                set_word(own, HELD_BLOCK, -1)
            for j in range(length(slots)):
                slot = word(slots, j)
                set_word(arrays, j, word(operands, slot) if slot >= 0 else shared - slot)
            call_at(unit, (table, arrays, own, max(first, 0), min(last, tasks)))
        first, last = first - tasks, last - tasks


@compiled
def work(shared: int, thread: int) -> None:
    """Take runs of tasks, which shrink towards the end, until none is left."""
    plan, threads = _program(word(shared, _PROGRAM), 0), word(shared, _THREADS)
    own, until = shared + plan.shared_bytes + thread * plan.thread_bytes, word(shared, _UNTIL)
    usual, mode = float_mode(), word(shared, _FLOAT_MODE)
    if mode != usual:
        set_float_mode(mode)
    while True:
        first = atomic_load(shared + 8 * _NEXT)
        if first >= until:
            break
        last = until if threads == 1 else first + max((until - first) // (2 * threads), 1)
        if compare_exchange(shared + 8 * _NEXT, first, last):
            _run_tasks(shared, own, first, last)
    if mode != usual:
        set_float_mode(usual)
