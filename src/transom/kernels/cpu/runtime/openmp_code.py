"""A parallel-for on a library's OpenMP team. Its context holds the two functions that it needs."""

from transom.kernels.cpu.compiler.intrinsics import (
    call_at,
    call_for_int,
    reader,
    set_word,
    stack,
    word,
)
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.runtime.tables import OpenMP

_openmp = reader(OpenMP)


@compiled
def openmp_for(context: int, count: int, body: int, data: int) -> None:
    team, region = _openmp(context, 0), stack()
    set_word(region, 0, team.thread_number)
    set_word(region, 1, count)
    set_word(region, 2, body)
    set_word(region, 3, data)
    # The whole team, since a smaller one would end the other threads, for the library to restart.
    call_at(team.parallel, (team.member, region, 0, 0))


@compiled
def openmp_member(region: int) -> None:
    thread = call_for_int(word(region, 0))
    if thread < word(region, 1):
        call_at(word(region, 2), (word(region, 3), thread))
