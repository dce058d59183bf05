"""Transom's own thread pool.

Python starts the helpers, and from then on they run `serve` alone. So they never wait for the
interpreter lock, and one that has just finished a call is still awake for the next. The
caller always works too, and never waits for a helper that has not started on its call, so
concurrent calls cannot block one another.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from transom.kernels.cpu.compiler.units import Unit, load
from transom.kernels.cpu.runtime.tables import ALIGNMENT, MAILBOX_BYTES, OpenMP, Table, ThreadPool
from transom.kernels.exclusion import preparing
from transom.kernels.threads import MOST_THREADS

_WORD = ctypes.c_int64
_SIZE = ThreadPool._fields.index("size")


def _python(name: str, *arguments: Any) -> int:
    """Call a function of Python's C interface, whose locks work without the interpreter's."""
    kind = ctypes.PYFUNCTYPE(_WORD, *[_WORD] * len(arguments))
    return kind(_address(name))(*arguments)


def _address(name: str, library: Any = ctypes.pythonapi) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def _nap() -> tuple[int, int]:
    """The C function with which a caller leaves its core to a helper, and its argument."""
    if sys.platform == "win32":
        # Any time but none would be rounded up to a tick of the timer, which is 16 ms.
        return _address("Sleep", ctypes.CDLL("kernel32")), 0
    return _address("usleep", ctypes.CDLL(None)), 50


def _held_lock() -> int:
    lock = _python("PyThread_allocate_lock")
    _python("PyThread_acquire_lock", lock, 0)
    return lock


def _thread_id() -> int:
    return _python("PyThread_get_thread_ident")


def _help(starter: int, serve: Callable[..., int], *arguments: int) -> None:
    # Under gevent this is a coroutine on the starter's own thread, which `serve` would never give
    # back. Its mailbox then stays empty.
    if _thread_id() != starter:
        serve(*arguments)


class _Helpers:
    def __init__(self) -> None:
        # Never freed: a helper may still be spinning as the process ends.
        memory = _python("PyMem_RawCalloc", MOST_THREADS + 2, MAILBOX_BYTES)
        self.address = memory + -memory % ALIGNMENT
        self.mailboxes, self.size = self.address + MAILBOX_BYTES, 0
        self.parallel_for = 0
        acquire, release = map(_address, ("PyThread_acquire_lock_timed", "PyThread_release_lock"))
        self.row = (_WORD * len(ThreadPool._fields)).from_address(self.address)
        self.row[:] = list(ThreadPool(self.mailboxes, self.size, acquire, release, *_nap()))

    def grow(self, size: int) -> None:
        with preparing:
            serve = ctypes.CFUNCTYPE(None, _WORD, _WORD)(load(Unit("serve")))
            self.parallel_for = load(Unit("parallel_for"))
            while self.size < size:
                # Counted first, so that a signal handler cannot leave two threads at one mailbox.
                mailbox, self.size = self.mailboxes + self.size * MAILBOX_BYTES, self.size + 1
                _WORD.from_address(mailbox + 8).value = _held_lock()
                self.row[_SIZE] = self.size
                arguments = _thread_id(), serve, self.address, mailbox
                try:
                    threading.Thread(None, _help, "transom", arguments, daemon=True).start()
                except RuntimeError:
                    return  # No new threads, as at shutdown: offers to this mailbox are withdrawn.


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    # A child has none of the parent's threads.
    os.register_at_fork(after_in_child=lambda: globals().update(_helpers=_Helpers()))


def team(count: int) -> tuple[int, int, int]:
    """`count`, and the parallel-for and its context for so many threads, the caller's included."""
    if _helpers.size < count - 1:
        _helpers.grow(count - 1)
    return count, _helpers.parallel_for, _helpers.address


def unattended(size: int) -> int:
    """A `ThreadPool` of so many mailboxes, for threads that belong to another library."""
    helpers = _Helpers()
    helpers.row[_SIZE] = min(size, MOST_THREADS)
    return helpers.address


def on_openmp(parallel: int, thread_number: int) -> tuple[int, Table]:
    """In place of this pool: the parallel-for on a library's OpenMP team, and its context."""
    return load(Unit("openmp_for")), Table(OpenMP(parallel, thread_number))
