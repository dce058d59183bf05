"""The caller's part in a call: invite the helpers that are free, work, and wait for them."""

from transom.kernels.code.tasks import (
    ARRAYS,
    JOB,
    LAUNCH,
    LEADER,
    NEXT,
    THREADS,
    data_of,
    read_launch,
)
from transom.kernels.cpu.compiler.intrinsics import (
    call_c,
    linked,
    pause,
    peek,
    reader,
    set_word,
    swap,
    word,
)
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.tables import ASLEEP, IDLE, POST_BYTES, SPINS, Crew

_tasks, _crew = linked("tasks"), reader(Crew)
#: In microseconds.
_NAP = 50


@inlined
def _invite(crew: int, seat: int, end: int, step: int) -> None:
    """Offer the seats from `seat` to `end` to helpers that have none."""
    posts, size, _, release, _ = _crew(crew, 0)
    for post in range(posts, posts + size * POST_BYTES, POST_BYTES):
        while seat < end:
            state = peek(post)
            if state != IDLE and state != ASLEEP:
                break
            if swap(post, state, seat):
                seat += step
                if state == ASLEEP:
                    call_c(release, word(post, 1), 0, 0)


@inlined
def _dismiss(crew: int, first: int, end: int) -> None:
    """Withdraw the offers that no helper has taken up, and wait for the others."""
    posts, size, acquire, _, never = _crew(crew, 0)
    for post in range(posts, posts + size * POST_BYTES, POST_BYTES):
        spins, state = 0, peek(post)
        while first <= state < end:
            if state % 2 == 0:
                swap(post, state, IDLE)
            elif spins < SPINS:
                pause()
            else:
                call_c(acquire, never, _NAP, 0)  # The helper may be waiting for this very core.
            spins, state = spins + 1, peek(post)


@compiled
def entry(table: int, arrays: int, crew: int, threads: int, done: int, until: int) -> None:
    """Work on a `Launch` up to the task `until`. The last time this served up to `done`.

    `arrays` is a tuple of two inputs, a bias, the result, a further result and scratch space.
    With a `done` of all tasks, it gives up those that are left.
    """
    launch, leader = read_launch(table, 0), data_of(arrays, 5)
    end = leader + threads * launch.seat_bytes
    if done == 0:
        for seat in range(leader, end, launch.seat_bytes):
            set_word(seat, JOB, -1)  # Weights that it holds from another call may have changed.
            set_word(seat, LEADER, leader)
        set_word(leader, LAUNCH, table)
        set_word(leader, ARRAYS, arrays)
        set_word(leader, THREADS, threads)
        set_word(leader, NEXT, 0)
        if threads > 1:
            _invite(crew, leader + launch.seat_bytes, end, launch.seat_bytes)
    if done < launch.tasks:
        _tasks((leader, until))
    else:
        while not swap(leader + 8 * NEXT, peek(leader + 8 * NEXT), done):
            pass
    if threads > 1 and until == launch.tasks:
        _dismiss(crew, leader, end)
