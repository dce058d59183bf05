"""Arrays that are read and written through slices, such as memory maps, Zarr and HDF5 arrays."""

import os
from typing import Any

import array_api_compat
import numpy as np

from transom.backends import backend_of
from transom.backends.foreign import is_dask, stored_address
from transom.backends.numpy.bridge import overlap
from transom.geometry.arguments import show


def is_stored(x: Any) -> bool:
    """Whether `x` belongs to no library that computes, but has slices that NumPy can read."""
    sliceable = isinstance(getattr(x, "dtype", None), np.dtype) and hasattr(x, "__getitem__")
    return sliceable and (is_dask(x) or not array_api_compat.is_array_api_obj(x))


def is_sliced(x: Any) -> bool:
    """Whether the slices of `x` are NumPy arrays, be it in memory or in a store."""
    return isinstance(x, np.ndarray) or is_stored(x)


def _memory(x: Any) -> Any:
    """The backend's `memory`, if `x` is a framework's array that can be written to."""
    computes = array_api_compat.is_array_api_obj(x) and not is_dask(x)
    return backend_of("out", x)[0].memory if computes and not isinstance(x, np.ndarray) else None


def check_unmasked(x: Any) -> None:
    """Refuse a Dask array of masked chunks, whose hidden values `fn` would get as data."""
    if is_dask(x) and hasattr(x._meta, "mask"):
        raise TypeError(
            "x has masked chunks, whose masks would be lost. "
            "Fill it first: dask.array.ma.filled(x, 0)."
        )


def check_out(out: Any, x: Any) -> None:
    """Refuse an `out` that cannot be written to, or whose writing would change `x`."""
    if not (_memory(out) or (is_sliced(out) and hasattr(out, "__setitem__") and not is_dask(out))):
        raise TypeError(
            f"out={show(out)} is a {type(out).__name__}, which cannot be written to in place. "
            "Pass a NumPy array, a memory map, a Zarr or HDF5 array, or a PyTorch tensor."
        )
    if not out.flags.writeable if isinstance(out, np.ndarray) else getattr(out, "read_only", False):
        raise ValueError("out is read-only. Open it for writing, with mode='r+' for example.")
    if any(_overlap(out, source) for source in _sources(x)):
        raise ValueError(
            "out overlaps x, so results would overwrite elements that later tiles still read. "
            "Pass a separate array or file."
        )


def _sources(x: Any) -> list[Any]:
    """`x`, and the stored arrays that it is a lazy view of."""
    if not is_dask(x):
        return [x]
    sources = [x]
    for name, layer in x.dask.layers.items():
        if name.startswith("original-"):
            sources += layer.values()
        # With `inline_array` a store has no layer of its own, and is an argument of every read.
        sources += [value for value, _ in getattr(layer, "indices", ()) if is_stored(value)]
    return sources


def _overlap(a: Any, b: Any) -> bool:
    if a is b:
        return True
    for x, other in (a, b), (b, a):
        if memory := _memory(x):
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


def _dtype_of(out: Any) -> np.dtype:
    if not _memory(out):
        return out.dtype
    name = backend_of("out", out)[0].dtype(out)
    return np.dtype("float32" if name == "bfloat16" else name)


def check_dtype(out: Any, dtype: np.dtype) -> None:
    """Refuse an `out` that would drop the fractions or imaginary parts of results of `dtype`."""
    own = _dtype_of(out)
    if not (np.can_cast(dtype, own, "same_kind") or (dtype.kind in "iu" and own.kind in "iu")):
        raise TypeError(
            f"out has dtype {own}, which cannot hold the {dtype} that fn returns. "
            f"Pass an out of dtype {dtype}, or convert the tiles in fn."
        )


def read(x: Any, index: tuple[Any, ...]) -> np.ndarray:
    """Load some values. A store such as NetCDF masks those that are missing."""
    values = x[index]
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise ValueError(
            "x has masked elements, whose hidden values fn would get as data. "
            "Fill them first, or turn the store's masking off."
        )
    return np.asarray(values)


def write(out: Any, index: tuple[Any, ...], values: np.ndarray) -> None:
    """Store finished values. Means of integers are rounded, if `out` holds integers."""
    dtype = _dtype_of(out)
    if dtype.kind in "biu" and values.dtype.kind == "f":
        values = np.rint(values)
    if dtype.kind in "iu" and values.size and not np.can_cast(values.dtype, dtype):
        for value in (int(values.min()), int(values.max())):
            if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                raise ValueError(
                    f"out has dtype {dtype}, which cannot hold the {value} that fn returned. "
                    "Pass an out of a wider dtype."
                )
    values = values.astype(dtype, copy=False)
    out[index] = backend_of("out", out)[0].from_numpy(values) if _memory(out) else values
