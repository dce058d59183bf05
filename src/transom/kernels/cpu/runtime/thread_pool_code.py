"""The parallel-for of Transom's thread pool, none of which needs Python's interpreter lock.

The caller offers each free helper a ticket, works itself, withdraws the offers that nobody has
taken up, and waits for the rest. A ticket is a word on the caller's stack, which points to the
start of its list. The list begins with the body and its data, and a ticket's place in it gives the
thread's number.
"""

from transom.kernels.cpu.compiler.intrinsics import (
    allocator,
    atomic_load,
    call_at,
    compare_exchange,
    reader,
    set_word,
    word,
)
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.processor import pause
from transom.kernels.cpu.runtime.tables import ASLEEP, IDLE, MAILBOX_BYTES, SPINS, ThreadPool
from transom.kernels.threads import MOST_THREADS

_pool, ticket_list = reader(ThreadPool), allocator(1 + MOST_THREADS)


@inlined
def _invite(pool: int, tickets: int, count: int) -> None:
    """Offer the tickets of the threads from 1 to `count - 1` to helpers that have none."""
    (mailboxes, size, _, release, _, _), thread = _pool(pool, 0), 1
    for mailbox in range(mailboxes, mailboxes + size * MAILBOX_BYTES, MAILBOX_BYTES):
        while thread < count:
            state = atomic_load(mailbox)
            if state != IDLE and state != ASLEEP:
                break
            set_word(tickets, 1 + thread, tickets)
            if compare_exchange(mailbox, state, tickets + 8 * (1 + thread)):
                thread += 1
                if state == ASLEEP:
                    call_at(release, (word(mailbox, 1),))


@inlined
def dismiss(pool: int, tickets: int, count: int) -> None:
    """Withdraw the offers that no helper has taken up, and wait for the others."""
    mailboxes, size, _, _, sleep, nap = _pool(pool, 0)
    for mailbox in range(mailboxes, mailboxes + size * MAILBOX_BYTES, MAILBOX_BYTES):
        spins, state = 0, atomic_load(mailbox)
        while tickets <= state < tickets + 8 * (1 + count):
            if state % 2 == 0:
                compare_exchange(mailbox, state, IDLE)
            elif spins < SPINS:
                pause()
            else:
                call_at(sleep, (nap,))  # The helper may be waiting for this very core.
            spins, state = spins + 1, atomic_load(mailbox)


@compiled
def parallel_for(pool: int, count: int, body: int, data: int) -> None:
    tickets = ticket_list()
    set_word(tickets, 0, body)
    set_word(tickets, 1, data)
    _invite(pool, tickets, count)
    call_at(body, (data, 0))
    dismiss(pool, tickets, count)


@inlined
def take(mailbox: int, ticket: int) -> None:
    """Do a ticket's share of the work, unless the offer has been withdrawn."""
    if compare_exchange(mailbox, ticket, ticket + 1):
        tickets = word(ticket, 0)
        call_at(word(tickets, 0), (word(tickets, 1), (ticket - tickets) // 8 - 1))
        compare_exchange(mailbox, ticket + 1, IDLE)


@compiled
def serve(pool: int, mailbox: int) -> None:
    """A helper's whole life: take each ticket; between calls, spin for a moment, then sleep."""
    spins = 0
    while True:
        ticket = atomic_load(mailbox)
        if ticket != IDLE:
            take(mailbox, ticket)
            spins = 0
        elif spins < SPINS:
            pause()
            spins += 1
        elif compare_exchange(mailbox, IDLE, ASLEEP):
            call_at(_pool(pool, 0).acquire, (word(mailbox, 1), -1, 0))
            spins = 0
