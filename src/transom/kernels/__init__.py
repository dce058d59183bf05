"""Compiled kernels for NumPy arrays.

`routines.py` has `schedule/` turn a call into the tables of `tables.py`, and `launch.py` runs those
on the threads of `crew.py`. `code/` holds the Numba functions that follow the tables, which
`compiler.py` builds and loads. None of these is imported before the first call.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from transom.geometry.call import Call
from transom.kernels.threads import preparing

if TYPE_CHECKING:
    from pathlib import Path

_FLOATS = ("float32", "float64")
#: The names of dtypes whose elements are references, or have no bytes.
_NOT_BYTES = ("object", "void", "str", "bytes")


@lru_cache
def _routines() -> ModuleType:
    with preparing:
        from transom.kernels import routines

    return routines


def unsupported(call: Call, dtype: str) -> str | None:
    """Why no kernel serves the call, or `None` if one does."""
    if dtype in _NOT_BYTES if call.op == "patches" else dtype not in _FLOATS:
        return f"the kernels compute in float32 and float64, not in {dtype}"
    if call.op == "max_unpool" and not _has_space_together(call):
        return "its kernel needs the spatial axes side by side, and some values"
    if call.op == "fold" and call.pad_mode != "constant":
        return "its kernel knows constant padding only"
    if not (call.channels and call.filters and all(call.sizes)):
        return "the input has no elements"
    # The name promises F(4x4, 3x3). Only "auto" takes that kernel to other windows.
    if call.algorithm == "winograd":
        last = [(axis.window, axis.stride, axis.dilation) for axis in call.axes[-2:]]
        if last != [(3, 1, 1)] * 2:
            return "it needs a 3x3 window, stride 1 and dilation 1 on the last two spatial axes"
    return None


def _has_space_together(call: Call) -> bool:
    places = [i for i, axis in enumerate(call.memory_order) if 1 <= axis <= call.rank]
    return all(call.positions) and (not places or places[-1] - places[0] < call.rank)


def run(call: Call, *arrays: Any) -> Any:
    """Compute a supported call on canonical arrays."""
    return _routines().run(call, *arrays)


def describe(call: Call, dtype: str) -> str:
    """Name the kernel that runs a supported call."""
    return _routines().describe(call, 4 if dtype == "float32" else 8)


def warmup_steps() -> list[tuple[str, Callable[[], object]]]:
    """A name and a function for each kernel; the function compiles it unless it is on the disk."""
    from transom.kernels.compiler import UNITS, UNTYPED, load

    return [
        (f"{name} {dtype}".strip(), partial(load, name, dtype))
        for name in UNITS
        for dtype in (("",) if name in UNTYPED else _FLOATS)
    ]


def cache_folder() -> "Path | None":
    """The folder that compiled kernels are written to, or `None` if none is writable."""
    from transom.kernels import cache as disk

    return disk.cache_folder()
