"""A helper thread's whole life, none of which needs Python's interpreter lock."""

from transom.kernels.code.tasks import LAUNCH, LEADER, read_launch
from transom.kernels.cpu.compiler.intrinsics import call_c, linked, pause, peek, reader, swap, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.tables import ASLEEP, IDLE, SPINS, Crew

_tasks, _crew = linked("tasks"), reader(Crew)


@compiled
def serve(crew: int, post: int) -> None:
    """Take each seat that is offered at `post`. Between calls, spin for a moment, then sleep."""
    spins = 0
    while True:
        seat = peek(post)
        if seat != IDLE:
            if swap(post, seat, seat + 1):
                _tasks((seat, read_launch(word(word(seat, LEADER), LAUNCH), 0).tasks))
                swap(post, seat + 1, IDLE)
            spins = 0
        elif spins < SPINS:
            pause()
            spins += 1
        elif swap(post, IDLE, ASLEEP):
            call_c(_crew(crew, 0).acquire, word(post, 1), -1, 0)
            spins = 0
