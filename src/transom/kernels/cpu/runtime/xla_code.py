"""The handler of XLA's custom calls, which runs a program on XLA's own threads.

A call's arguments are the program's operands. Its results are the program's, and then a workspace.
Its one attribute is the digest under which the program is in the handler's table.

XLA runs a task that is scheduled on its pool at any time, perhaps long after the call has ended.
So a task is given nothing but a mailbox, which lives as long as the process, and takes whatever
ticket it finds there. Tickets are offered and withdrawn as in `thread_pool_code.py`.

The offsets are in words, and follow `xla/ffi/api/c_api.h`. The structures that go to XLA's
functions all begin with their size in bytes and a null pointer.
"""

from typing import NamedTuple

from transom.kernels.cpu.compiler.intrinsics import (
    atomic_load,
    call_at,
    compare_exchange,
    length,
    reader,
    result_at,
    set_word,
    stack,
    word,
)
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.runtime.tables import (
    IDLE,
    MAILBOX_BYTES,
    Launch,
    ThreadPool,
    XlaEntry,
    XlaHandler,
)
from transom.kernels.cpu.runtime.thread_pool_code import dismiss, take, ticket_list

#: In `XLA_FFI_CallFrame`. The number of arguments or results lies two words before their list.
_EXTENSION, _API, _CONTEXT, _ARGUMENTS, _RESULTS, _ATTRIBUTES = 1, 2, 3, 9, 14, 20
#: In `XLA_FFI_Api`.
_CREATE_ERROR, _DESTROY_ERROR, _SCHEDULE, _COUNT_THREADS = 6, 8, 17, 18
#: In `XLA_FFI_Buffer`, in `XLA_FFI_Scalar`, in the extension for metadata, and in the metadata.
_DATA, _VALUE, _METADATA, _VERSION = 3, 1, 3, 3
#: Values of `XLA_FFI_Extension_Type` and `XLA_FFI_Error_Code`.
_ASKS_FOR_METADATA, _NOT_FOUND = 1, 5
_LAUNCH_WORDS = len(Launch._fields)


class _Team(NamedTuple):
    """The context of the parallel-for."""

    handler: int
    frame: int


_handler, _entry, _pool, _team = map(reader, (XlaHandler, XlaEntry, ThreadPool, _Team))


@inlined
def _ask(frame: int, function: int, size: int, first: int, second: int, third: int) -> int:
    """Call one of XLA's functions with so many bytes of arguments. Returns its error, or 0."""
    arguments = stack()
    set_word(arguments, 0, 16 + size)
    set_word(arguments, 1, 0)
    set_word(arguments, 2, first)
    set_word(arguments, 3, second)
    set_word(arguments, 4, third)
    return result_at(word(word(frame, _API), function), arguments)


@inlined
def _ignore(frame: int, error: int) -> None:
    """Without a thread pool, the caller does all the work."""
    if error != 0:
        _ask(frame, _DESTROY_ERROR, 8, error, 0, 0)


@inlined
def _threads(frame: int) -> int:
    count = stack()
    set_word(count, 0, 1)
    _ignore(frame, _ask(frame, _COUNT_THREADS, 16, word(frame, _CONTEXT), count, 0))
    return max(word(count, 0), 1)


@inlined
def _find(buckets: int, digest: int) -> int:
    entry = word(buckets, digest % length(buckets))
    while entry != 0 and _entry(entry, 0).digest != digest:
        entry = _entry(entry, 0).next
    return entry


@compiled
def xla_call(handler: int, frame: int, error: int) -> None:
    own, extension = _handler(handler, 0), word(frame, _EXTENSION)
    if extension != 0 and word(extension, 1) & 0xFFFFFFFF == _ASKS_FOR_METADATA:
        set_word(word(extension, _METADATA), _VERSION, own.version)
        return
    found = _find(own.buckets, word(word(word(word(frame, _ATTRIBUTES), 0), _VALUE), 0))
    if found == 0:
        set_word(error, 0, _ask(frame, _CREATE_ERROR, 12, own.message, _NOT_FOUND, 0))
        return
    entry, launch, team = _entry(found, 0), stack(), stack()
    arguments, results = word(frame, _ARGUMENTS - 2), word(frame, _RESULTS - 2) - 1
    for i in range(arguments):
        set_word(launch, _LAUNCH_WORDS + i, word(word(word(frame, _ARGUMENTS), i), _DATA))
    for i in range(results):
        set_word(launch, _LAUNCH_WORDS + arguments + i, word(word(word(frame, _RESULTS), i), _DATA))
    set_word(team, 0, handler)
    set_word(team, 1, frame)
    workspace = word(word(word(frame, _RESULTS), results), _DATA)
    threads = min(entry.threads, _threads(frame))
    fields = entry.program, workspace, threads, own.parallel_for, team, 0, entry.tasks
    for i in range(_LAUNCH_WORDS):
        set_word(launch, i, fields[i])
    call_at(own.run, (launch,))


@compiled
def xla_parallel_for(team: int, count: int, body: int, data: int) -> None:
    handler, frame = _team(team, 0)
    own, tickets, thread = _handler(handler, 0), ticket_list(), 1
    pool = _pool(own.pool, 0)
    set_word(tickets, 0, body)
    set_word(tickets, 1, data)
    for mailbox in range(pool.mailboxes, pool.mailboxes + pool.size * MAILBOX_BYTES, MAILBOX_BYTES):
        if thread < count:
            set_word(tickets, 1 + thread, tickets)
            if compare_exchange(mailbox, IDLE, tickets + 8 * (1 + thread)):
                thread += 1
                context = word(frame, _CONTEXT)
                _ignore(frame, _ask(frame, _SCHEDULE, 24, context, own.helper, mailbox))
    call_at(body, (data, 0))
    dismiss(own.pool, tickets, count)


@compiled
def xla_helper(mailbox: int) -> None:
    ticket = atomic_load(mailbox)
    if ticket != IDLE and ticket % 2 == 0:  # An odd one has been taken by a task that came late.
        take(mailbox, ticket)
