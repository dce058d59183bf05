"""A filter's `input`, `output` and `cval`: what it reads, and how its result is stored."""

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from functools import wraps
from numbers import Real
from typing import Any, TypeVar, cast

import numpy as np

from transom.backends import backend_of, masks
from transom.compat._shared import in_keras, of_keras
from transom.compat.ndimage._sides import Side, as_settings
from transom.geometry.arguments import show
from transom.ops.reduce import reduce
from transom.spec import dtypes
from transom.spec.backend import Array, Backend

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def public(function: FunctionT) -> FunctionT:
    """Decorate a filter, so that a call on a tensor of Keras goes to Keras as a whole."""

    @wraps(function)
    def hooked(input: Any, *args: Any, **kwargs: Any) -> Any:
        if of_keras(input):
            return in_keras(f"ndimage.{function.__name__}", input, *args, **kwargs)
        return function(input, *args, **kwargs)

    return cast(FunctionT, hooked)


def adopt(name: str, value: Any) -> tuple[Backend, Array]:
    """As in SciPy, whatever is no array of a supported library goes through `numpy.asarray`."""
    masks.check_no_gaps(name, value)
    try:
        b, array = backend_of(name, value)
    except TypeError:
        b, array = backend_of(name, np.asarray(value))
    if b.dtype(array) not in dtypes.NUMERIC:
        raise RuntimeError(f"{name} has dtype {b.dtype(array)}, which is not supported.")
    return b, array


class Arrays:
    """The input `x` of one call of a filter, and the `dtype` and place of its result."""

    def __init__(self, input: Any, output: Any, cval: Any, complex_weights: bool = False) -> None:
        self.b, self.x = adopt("input", input)
        self.shape, own = self.b.shape(self.x), self.b.dtype(self.x)
        self.ndim, self.cval = len(self.shape), _read_cval(cval, own, complex_weights)
        given = hasattr(output, "ndim") and not isinstance(output, type | np.dtype)
        self._out = output if given else None
        if given and tuple(output.shape) != self.shape:
            raise RuntimeError(
                f"output has shape {show(tuple(output.shape))}, but input has {show(self.shape)}. "
                "Pass an array of that shape, or a dtype."
            )
        if given:
            _check_library(self.b, self.x, output)
        dtype = dtypes.dtype_name(output.dtype if given else output) or own
        if (complex_weights or "complex" in own) and "complex" not in dtype:
            if given or isinstance(output, str):
                raise RuntimeError(f"output must have complex dtype, as the result, not {dtype}.")
            if output is not None:
                message = f"promoting specified output dtype to complex, since {dtype} is real"
                warnings.warn(message, stacklevel=4)
            dtype = "complex64" if is_single(dtype) else "complex128"
        self.dtype = dtypes.converted(self.b, dtype, dtype)  # The library may have no 64 bits.

    def reading(self, x: Array) -> "Arrays":
        """The same with another input."""
        other = copy(self)
        other.x, other.shape = x, self.b.shape(x)
        return other

    @property
    def is_exact(self) -> bool:
        """Whether the result is an integer."""
        return dtypes.is_integer(self.dtype)

    def reduce(
        self, x: Array, sides: Sequence[Side], name: str, mask: Any = None, **more: Any
    ) -> Any:
        """Reduce a box, or the footprint `mask`. The result has the dtype of `x` unless told."""
        every, settings = as_settings(sides, self.ndim)
        window = [side.size for side in every]
        if any(side.is_filled for side in sides):
            if not holds(self.b.dtype(x), self.cval):
                x = self.b.cast(x, self.b.widest_float)
            settings["pad_value"] = self.cval
        settings = {"dtype": self.b.dtype(x), **settings, **more}
        return reduce(x, window if mask is None else mask.reshape(window), name, **settings)

    def stored(self, y: Array, dtype: str | None = None) -> Array:
        """`y` in `dtype`, or the result's. As in C, an integer is truncated and wraps around."""
        b, dtype = self.b, dtype or self.dtype
        if dtype == "bool" != b.dtype(y):  # SciPy stores a boolean as it does any byte.
            y = self.stored(y, "uint8")
        if dtypes.is_integer(b.dtype(y)) or not dtypes.is_integer(dtype):
            return b.cast(y, dtype)
        # Libraries agree on a float outside the range only if it goes by way of a signed integer.
        signed = "int32" if dtypes.integer_range(dtype)[1] < 2**31 else b.widest_int
        with np.errstate(invalid="ignore"):
            wrapped = b.cast(b.cast(y, signed), dtype)
            return b.where(y < 2.0**63, wrapped, b.cast(y, dtype)) if dtype == "uint64" else wrapped

    def finish(self, y: Array) -> Any:
        """Return `y` as the result, which never shares its memory with the input."""
        y = self.stored(y)
        if self._out is not None:
            self._out[...] = y
            return self._out
        return self.b.finish(self.b.where(y == y, y, y) if y is self.x else y)


def _check_library(b: Backend, x: Array, output: Any) -> None:
    """A framework's array can be assigned only its own kind. Others take what NumPy can read."""
    try:
        own, _ = backend_of("output", output)
    except TypeError:
        return
    if own.memory is not None and not isinstance(x, own.array_types):
        raise TypeError(
            f"output belongs to {own.name}, but input belongs to {b.name}. Pass an array of the "
            "input's library, or a dtype."
        )


def is_single(dtype: str) -> bool:
    """Whether single precision holds every value of a dtype."""
    if dtypes.is_integer(dtype):
        return dtypes.integer_range(dtype)[1] < dtypes.WHOLE_32
    return dtype not in ("float64", "complex128")


def holds(dtype: str, value: Any) -> bool:
    if not dtypes.is_integer(dtype):
        return True
    least, most = dtypes.integer_range(dtype)
    return least <= value <= most and value == int(value)


def _read_cval(cval: Any, dtype: str, complex_weights: bool) -> Any:
    value = cval.item() if hasattr(cval, "item") else cval
    if isinstance(value, Real) or (isinstance(value, complex) and "complex" in dtype):
        return value
    error = ValueError if isinstance(value, complex) and complex_weights else TypeError
    raise error(f"cval={show(cval)} is not a real number, which an input of {dtype} needs.")
