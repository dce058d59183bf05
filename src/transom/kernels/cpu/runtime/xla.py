"""The executables that XLA's custom calls may run, and the handler that finds them.

JAX may keep a program on disk for another process, so no program holds an address. It names its
executable by a digest, and each process enters that in the table as it lowers the program.
"""

import ctypes
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from transom.kernels import limits
from transom.kernels.cpu.compiler.units import Unit, closure
from transom.kernels.cpu.executable import prepare
from transom.kernels.cpu.runtime import thread_pool
from transom.kernels.cpu.runtime.tables import Table, XlaEntry, XlaHandler
from transom.kernels.cpu.target import target
from transom.kernels.exclusion import preparing
from transom.kernels.operand import Operand
from transom.spec.call import Call

_BUCKETS = 1021
_MISSING = (
    b"This program calls a kernel of Transom's that this process has not prepared. Compile it here "
    b"with jax.jit, or use jax.export for a program that is to run elsewhere."
)


class CustomCall(NamedTuple):
    """What a program must say to run an executable."""

    digest: int
    workspace_bytes: int


class Handler:
    """A handler must never be freed: nothing tells when the last program that uses it is gone."""

    def __init__(self, major: int, minor: int) -> None:
        # XLA says how large its pool is only at run time, when the workspace is fixed.
        self._threads = limits.cpus()
        message = np.frombuffer(_MISSING + bytes(8 - len(_MISSING) % 8), np.int64)
        # More mailboxes than threads, so that one call's offers leave some for the next.
        mailboxes = thread_pool.unattended(2 * self._threads)
        self._table = Table(XlaHandler([0] * _BUCKETS, mailboxes, minor << 32 | major, message))
        self._entries: dict[str, tuple[CustomCall, Any, Table]] = {}
        #: The address of the C function to register with XLA.
        self.address = closure(Unit("xla_call"), self._table.address)

    def enter(self, call: Call, operands: Sequence[Operand]) -> CustomCall:
        """Prepare a supported call for operands like these, unless that has been done."""
        footprint = call.statistic and call.statistic.footprint  # Its `repr` has only the shape.
        key = repr((call, footprint and footprint.mask, operands, target()))
        with preparing:
            if key not in self._entries:
                executable = prepare(call, operands)
                threads = min(executable.most_threads, self._threads)
                size = executable.workspace_bytes(threads)
                digest = hashlib.sha256(f"{key} {threads} {size}".encode()).digest()
                named = CustomCall(int.from_bytes(digest[:8], "little") >> 2, size)
                row = Table(
                    XlaEntry(0, named.digest, executable.program, executable.tasks, threads)
                )
                self._entries[key] = named, executable, row
                self._append(named.digest, row.address)
            return self._entries[key][0]

    def _append(self, digest: int, entry: int) -> None:
        """At the bucket's end, which no call that is running now will reach."""
        word = ctypes.c_int64.from_address
        link = word(word(self._table.address).value + 8 * (digest % _BUCKETS))
        while link.value:
            link = word(link.value)
        link.value = entry
