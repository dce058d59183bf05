"""Keeps forks and signal handlers out of imports and compilations, which they would break."""

import logging  # noqa: F401  Now, so that a fork comes to its lock only after waiting for ours.
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

#: Held while importing or compiling. A fork waits for it, or the child would find their locks held.
preparing = threading.RLock()
_forking: set[int] = set()


def _before_fork() -> None:
    if threading.get_ident() not in _forking:
        preparing.acquire()
        _forking.add(threading.get_ident())


def _after_fork() -> None:
    _forking.clear()
    preparing.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


@contextmanager
def undisturbed() -> Iterator[None]:
    """Hold `preparing`, and handle signals afterwards, for Numba's and llvmlite's sake.

    An exception from a handler, such as Ctrl-C's, would leave them half imported for good.
    """
    import signal

    if hasattr(os, "register_at_fork"):
        # The latest of these runs first. A fork must not wait for us with the lock of another
        # library in its hand, since a compilation logs, and so may need any of them.
        os.register_at_fork(before=_before_fork)
    with preparing, ExitStack() as arrived, ExitStack() as restore:
        postpone: Callable[..., object] = arrived.callback
        with suppress(ValueError):  # Not the main thread, which alone runs handlers.
            for number in signal.valid_signals():
                if callable(handler := signal.getsignal(number)):
                    signal.signal(number, partial(postpone, handler))
                    restore.callback(signal.signal, number, handler)
        yield
