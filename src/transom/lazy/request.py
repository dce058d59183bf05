"""A call on Dask arrays, checked as a whole before any chunk is touched."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from math import isnan
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from transom.backends import backend_of, companion, masks, numpy_backend
from transom.geometry.layout import Layout
from transom.ops.choice import choose, working_dtype
from transom.ops.wrappers import ARRAYS
from transom.spec.call import Call, Operation, Plan
from transom.spec.operations import PATCHES, infer, plan_from_shapes
from transom.spec.plan_separable import each_array, operand_spec


@dataclass(frozen=True)
class Request:
    """A function's name, arrays and other arguments, with its plan and its result's dtype."""

    name: str
    arrays: dict[str, da.Array]
    settings: dict[str, Any]
    plan: Plan
    dtype: np.dtype

    @classmethod
    def of(cls, op: Operation, arguments: Mapping[str, Any]) -> "Request":
        """Check `arguments`, by name, raising just what the operation would."""
        b, (arrays, settings) = numpy_backend(), separate(arguments)
        specs = {
            name: operand_spec(b, lambda _, a: (a.shape, b.dtype(a)), name, value)
            for name, value in arrays.items()
        }
        (_, name), *_ = infer(b, op, specs, settings)
        plan = plan_from_shapes(op, **{name: spec[0] for name, spec in specs.items()}, **settings)
        # Where elements are only moved, a dtype's name may not say all about it.
        dtype = arrays["x"].dtype if op is PATCHES else np.dtype(name)
        if plan.call.algorithm != "auto":
            sums = op.dtype(b, {name: spec[1] for name, spec in specs.items()}, {})
            choose(b, plan.call, working_dtype(b, plan.call, sums))
        return cls(op.name, arrays, settings, plan, dtype)

    @property
    def call(self) -> Call:
        return self.plan.call

    @property
    def x(self) -> da.Array:
        return self.arrays["x"]

    @property
    def layout(self) -> Layout:
        """The layout of `x`."""
        return Layout.of(self.settings["layout"], self.x.ndim)

    @property
    def working(self) -> np.dtype:
        """The dtype of sums that are not complete yet."""
        return np.dtype(working_dtype(numpy_backend(), self.call, self.dtype.name))

    def chunk_settings(self) -> dict[str, Any]:
        """The settings that all chunks share. Each has its own padding and size."""
        own = ("padding", "pad_mode", "ceil", "output_size")
        settings = {name: value for name, value in self.settings.items() if name not in own}
        # Plain integers, which any worker can load and which the caller cannot change later.
        for name in settings.keys() & {"window", "stride", "dilation"}:
            settings[name] = tuple([getattr(axis, name) for axis in self.call.axes])
        return settings


def separate(arguments: Mapping[str, Any]) -> tuple[dict[str, da.Array], dict[str, Any]]:
    """The arrays among `arguments`, all as Dask arrays, and the rest."""
    given = {name: value for name, value in arguments.items() if name in ARRAYS}
    for name in ("bias", "weights"):
        if given.get(name) is None:
            given.pop(name, None)
    first = next(iter(given))
    if not isinstance(given[first], da.Array):
        lazy = next(name for name, value in arguments.items() if isinstance(value, da.Array))
        raise TypeError(
            f"{lazy} belongs to Dask, but {first} belongs to "
            f"{backend_of(first, given[first])[0].name}. Call {lazy}.compute(), or make {first} a "
            "Dask array too, with dask.array.from_array."
        )
    lazily = partial(as_dask, first=first)
    arrays = {name: each_array(lazily, name, value) for name, value in given.items()}
    return arrays, {name: value for name, value in arguments.items() if name not in ARRAYS}


def has_masks(x: Any) -> bool:
    """Whether `x` is a Dask array that declares masked chunks."""
    return isinstance(x, da.Array) and masks.is_masked_type(type(meta_from_array(x)))


def as_dask(name: str, value: Any, first: str = "x") -> da.Array:
    """A further argument of a call on the Dask array `first`, checked."""
    if not isinstance(value, da.Array):
        clash = f"{first} belongs to Dask. Convert {name} to a NumPy or Dask array."
        array = companion(numpy_backend(), name, value, clash)
        # A copy, because the caller may change the array before the graph runs.
        return da.from_array(array.copy(), chunks=-1)
    if any(isnan(size) for size in value.shape):
        raise ValueError(
            f"{name} has shape {value.shape}, but windows need the size of every chunk. "
            f"Call {name}.compute_chunk_sizes() first."
        )
    chunk, masked = meta_from_array(value), has_masks(value)
    if masked or not isinstance(chunk, np.ndarray | np.generic):
        raise TypeError(
            f"{name} has chunks of type {type(chunk).__name__}, but only plain NumPy chunks are "
            f"supported. {masks.REMEDY if masked else f'Convert them with {name}.map_blocks.'}"
        )
    return value
