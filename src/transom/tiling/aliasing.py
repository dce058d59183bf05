"""Whether writing to one array could change another, in memory or in a store."""

import gc
import os
from contextlib import suppress
from itertools import product
from typing import Any

import array_api_compat
import numpy as np

from transom.backends import backend_of
from transom.backends.foreign import is_dask, stored_address
from transom.backends.numpy.bridge import overlap


def may_alias(a: Any, b: Any) -> bool:
    return any(_overlap(*pair) for pair in product(_holdings(a), _holdings(b)))


def memory_of(x: Any) -> Any:
    """The backend's `memory`, if `x` is a framework's array that can be written to."""
    computes = array_api_compat.is_array_api_obj(x) and not is_dask(x)
    return backend_of("out", x)[0].memory if computes and not isinstance(x, np.ndarray) else None


def _holdings(x: Any) -> list[Any]:
    """The arrays and stores that `x` is, wraps or lazily reads. No value is loaded."""
    found, pending, seen = [], [x], {}
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, np.ndarray) or memory_of(value) or stored_address(value) is not None:
            found.append(value)
        else:
            pending += [part for part in _parts(value) if _may_hold(part)]
    return found if any(value is x for value in found) else [x, *found]


def _may_hold(value: Any) -> bool:
    return isinstance(value, list | tuple) or hasattr(type(value), "shape")


def _parts(x: Any) -> list[Any]:
    """What a wrapper refers to. Its public attributes won't do, since they may load a store."""
    parts = [*gc.get_referents(x), *getattr(x, "__dict__", {}).values()]
    if is_dask(x) and not hasattr(x, "expr"):
        for name, layer in x.dask.layers.items():
            if name.startswith("original-"):
                parts += layer.values()
            # With `inline_array` a store has no layer of its own, and is an argument of every read.
            parts += [value for value, _ in getattr(layer, "indices", ())]
    # A library may have taken a NumPy array's memory as its own. A tracer or a device has no view.
    with suppress(AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        parts.append(np.from_dlpack(x))
    return parts


def _overlap(a: Any, b: Any) -> bool:
    if a is b:
        return True
    for x, other in (a, b), (b, a):
        if memory := memory_of(x):
            return memory.overlap(x, other)
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return stored_address(a) is not None and stored_address(a) == stored_address(b)
    (file_a, a_low, a_high), (file_b, b_low, b_high) = _in_file(a), _in_file(b)
    if file_a is not None and file_b is not None and file_a is not file_b:
        # Two maps of one file lie at different addresses.
        return _same_file(file_a, file_b) and a_low < b_high and b_low < a_high
    return overlap(a, b)


def _in_file(x: np.ndarray) -> tuple[np.memmap | None, int, int]:
    """The memory map that `x` is a view of, if any, and the bytes of its file that `x` spans."""
    root = x
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not isinstance(root, np.memmap) or root.filename is None:
        return None, 0, 0
    low, high = np.lib.array_utils.byte_bounds(x)
    shift = root.offset - root.ctypes.data
    return root, low + shift, high + shift


def _same_file(a: np.memmap, b: np.memmap) -> bool:
    paths = [str(array.filename) for array in (a, b)]
    return os.path.samefile(*paths) if all(map(os.path.exists, paths)) else paths[0] == paths[1]
