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
    if call.op == "max_unpool":
        return "it has no kernel"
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


def run(call: Call, *arrays: Any) -> Any:
    """Compute a supported call on canonical arrays."""
    return _routines().run(call, *arrays)


def describe(call: Call, dtype: str) -> str:
    """Name the kernel that runs a supported call."""
    if call.op not in ("conv", "conv_transpose"):
        return {"conv_kernel_grad": "direct"}.get(call.op, "pool" if "pool" in call.op else call.op)
    from transom.kernels.schedule.choice import choose
    from transom.kernels.schedule.problem import convolutions

    image, kernel = [0] * (call.rank + 2), [0] * len(call.kernel_shape)
    problems = convolutions(call, 4 if dtype == "float32" else 8, image, kernel, image, 0)
    names = " and ".join(sorted({choose(p, call.algorithm) for p in problems})) or "direct"
    return names if call.op == "conv" else f"{names}, by output phase"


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
