"""The helper threads.

Python starts them, and from then on they run `code/serve.py` alone. So they never wait for the
interpreter lock, and one that has just finished a call is still awake for the next. The
caller always works too, and never waits for a helper that has not started on its call, so
concurrent calls cannot block one another.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

from transom.kernels import compiler
from transom.kernels.cpu.runtime.memory import ALIGNMENT
from transom.kernels.tables import POST_BYTES, Crew
from transom.kernels.threads import MOST_THREADS, preparing

_WORD = ctypes.c_int64
_SIZE = Crew._fields.index("size")


def _python(name: str, *arguments: Any) -> int:
    """Call a function of Python's C interface, whose locks work without the interpreter's."""
    kind = ctypes.PYFUNCTYPE(_WORD, *[_WORD] * len(arguments))
    return kind(_address(name))(*arguments)


def _address(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _held_lock() -> int:
    lock = _python("PyThread_allocate_lock")
    _python("PyThread_acquire_lock", lock, 0)
    return lock


def _thread_id() -> int:
    return _python("PyThread_get_thread_ident")


def _help(starter: int, serve: Callable[..., int], *arguments: int) -> None:
    # Under gevent this is a coroutine on the starter's own thread, which `serve` would never give
    # back. Its post then stays empty.
    if _thread_id() != starter:
        serve(*arguments)


class _Helpers:
    def __init__(self) -> None:
        # Never freed: a helper may still be spinning as the process ends.
        memory = _python("PyMem_RawCalloc", MOST_THREADS + 2, POST_BYTES)
        self.address = memory + -memory % ALIGNMENT
        self.posts, self.size = self.address + POST_BYTES, 0
        acquire, release = map(_address, ("PyThread_acquire_lock_timed", "PyThread_release_lock"))
        self.row = (_WORD * len(Crew._fields)).from_address(self.address)
        self.row[:] = list(Crew(self.posts, self.size, acquire, release, _held_lock()))

    def grow(self, size: int) -> None:
        with preparing:
            serve = compiler.function("serve", _WORD, _WORD)
            while self.size < size:
                # Counted first, so that a signal handler cannot leave two threads at one post.
                post, self.size = self.posts + self.size * POST_BYTES, self.size + 1
                _WORD.from_address(post + 8).value = _held_lock()
                self.row[_SIZE] = self.size
                arguments = _thread_id(), serve, self.address, post
                try:
                    threading.Thread(None, _help, "transom", arguments, daemon=True).start()
                except RuntimeError:
                    return  # No new threads, as at shutdown: offers to this post are withdrawn.


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    # A child has none of the parent's threads.
    os.register_at_fork(after_in_child=lambda: globals().update(_helpers=_Helpers()))


def of(size: int) -> int:
    """The address of the `Crew`, which has at least `size` helpers."""
    if _helpers.size < size:
        _helpers.grow(size)
    return _helpers.address
