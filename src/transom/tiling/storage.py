"""Arrays that are read and written through slices, such as memory maps, Zarr and HDF5 arrays."""

from typing import Any

import array_api_compat
import numpy as np

from transom.backends import backend_of, masks
from transom.backends.foreign import is_dask
from transom.geometry.arguments import show
from transom.tiling.aliasing import may_alias, memory_of


def is_stored(x: Any) -> bool:
    """Whether `x` belongs to no library that computes, but has slices that NumPy can read."""
    sliceable = isinstance(getattr(x, "dtype", None), np.dtype) and hasattr(x, "__getitem__")
    return sliceable and (is_dask(x) or not array_api_compat.is_array_api_obj(x))


def is_sliced(x: Any) -> bool:
    """Whether the slices of `x` are NumPy arrays, be it in memory or in a store."""
    return isinstance(x, np.ndarray) or is_stored(x)


def check_unmasked(x: Any) -> None:
    """Refuse a Dask array of masked chunks, whose hidden values `fn` would get as data."""
    if is_dask(x) and masks.is_masked_type(type(x._meta)):
        raise TypeError(f"x has masked chunks, whose masks would be lost. {masks.REMEDY}")


def check_out(name: str, out: Any, x: Any) -> None:
    """Refuse an `out` that cannot be written to, or whose writing would change `x`."""
    if not (
        memory_of(out) or (is_sliced(out) and hasattr(out, "__setitem__") and not is_dask(out))
    ):
        raise TypeError(
            f"{name}={show(out)} is a {type(out).__name__}, which cannot be written to in place. "
            "Pass a NumPy array, a memory map, a Zarr or HDF5 array, or a PyTorch tensor."
        )
    if not out.flags.writeable if isinstance(out, np.ndarray) else getattr(out, "read_only", False):
        raise ValueError(f"{name} is read-only. Open it for writing, with mode='r+' for example.")
    if may_alias(out, x):
        raise ValueError(
            f"{name} overlaps x, so results would overwrite elements that later tiles still read. "
            "Pass a separate array or file."
        )


def _dtype_of(out: Any) -> np.dtype:
    if not memory_of(out):
        return out.dtype
    name = backend_of("out", out)[0].dtype(out)
    return np.dtype("float32" if name == "bfloat16" else name)


def check_dtype(name: str, out: Any, dtype: np.dtype) -> None:
    """Refuse an `out` that would drop the fractions or imaginary parts of results of `dtype`."""
    own = _dtype_of(out)
    if not (np.can_cast(dtype, own, "same_kind") or (dtype.kind in "iu" and own.kind in "iu")):
        raise TypeError(
            f"{name} has dtype {own}, which cannot hold the {dtype} that fn returns. "
            f"Pass an out of dtype {dtype}, or convert the tiles in fn."
        )


def read(x: Any, index: tuple[Any, ...]) -> np.ndarray:
    """Load some values. A store such as NetCDF masks those that are missing."""
    values = x[index].compute() if is_dask(x) else x[index]
    masks.check_no_gaps("x", values, ValueError)
    return np.asarray(values)


def write(name: str, out: Any, index: tuple[Any, ...], values: np.ndarray) -> None:
    """Store finished values. Means of integers are rounded, if `out` holds integers."""
    dtype = _dtype_of(out)
    if dtype.kind in "biu" and values.dtype.kind == "f":
        values = np.rint(values)
    if dtype.kind in "iu" and values.size and not np.can_cast(values.dtype, dtype):
        for value in (int(values.min()), int(values.max())):
            if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                raise ValueError(
                    f"{name} has dtype {dtype}, which cannot hold the {value} that fn returned. "
                    "Pass an out of a wider dtype."
                )
    values = values.astype(dtype, copy=False)
    out[index] = backend_of("out", out)[0].from_numpy(values) if memory_of(out) else values
