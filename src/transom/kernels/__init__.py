"""Transom's compiled kernels, which any library can hand memory to.

A library's `Bridge` gives the addresses of its arrays, allocates results and lends threads. All
else is in `cpu/`, little of which is imported before the first call.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from transom.kernels.bridge import Bridge, Prepared, Signature
from transom.kernels.cpu.support import IMPLEMENTATIONS, SEPARABLE, can_convert
from transom.kernels.operand import Operand

if TYPE_CHECKING:
    from pathlib import Path

__all__ = [
    "IMPLEMENTATIONS",
    "SEPARABLE",
    "Bridge",
    "Operand",
    "Prepared",
    "Signature",
    "cache_folder",
    "can_convert",
    "warmup_steps",
]


def warmup_steps() -> list[tuple[str, Callable[[], object]]]:
    """A name and a function for each unit, which puts it on the disk or raises `OSError`."""
    from transom.kernels.cpu.compiler import units

    return [(" ".join(unit).strip(), partial(units.store, unit)) for unit in units.every_unit()]


def cache_folder() -> "Path | None":
    """The folder that compiled kernels are written to, or `None` if none is writable."""
    from transom.kernels.cpu.compiler import cache

    return cache.cache_folder()
