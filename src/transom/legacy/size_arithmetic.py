"""Arithmetic on sizes that keeps them on the host.

Old code computes shapes with tensor functions: `K.reshape(x, K.stack([K.shape(x)[0], -1]))`. Under
JAX's jit the result of any such function is a tracer, which is no use as a shape.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from transom.legacy.arguments import dtype_name
from transom.legacy.native import native
from transom.legacy.native.base import LONGEST_SHAPE

#: Python's operators, by the names of their special methods.
OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("getitem", "add", "sub", "mul", "floordiv", "mod")
}


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def on_host(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        x = np.asarray(x)
        axis = tuple(axis) if isinstance(axis, list) else axis
        return reduce(x, axis, dtype=x.dtype, keepdims=keepdims)

    return on_host


def _cast(x: Any, dtype: Any) -> Any:
    if dtype_name(dtype) not in ("int32", "int64"):
        return None
    return x if np.asarray(x).dtype == object else np.asarray(x, dtype_name(dtype))


def _constant(value: Any, dtype: Any = None, shape: Any = None, name: Any = None) -> Any:
    return _cast(value, dtype) if shape is None else None


_ON_HOST: dict[str, Any] = {
    **OPERATORS,
    "cast": _cast,
    "concatenate": lambda tensors, axis=-1: np.concatenate(tensors, axis),
    "constant": _constant,
    "expand_dims": lambda x, axis=-1: np.expand_dims(x, axis),
    "gather": lambda reference, indices: np.take(reference, indices, 0),
    "maximum": lambda x, y: np.maximum(x, y),
    "minimum": lambda x, y: np.minimum(x, y),
    "prod": _reduction(np.prod),
    "stack": lambda x, axis=0: np.stack(x, axis),
    "sum": _reduction(np.sum),
}


def _is_plain(value: Any) -> bool:
    """Whether `value` is a setting, a size or a shape, held on the host."""
    if isinstance(value, (list, tuple)):
        return len(value) <= LONGEST_SHAPE and all(map(_is_plain, value))
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "iO" and value.ndim <= 1 and value.size <= LONGEST_SHAPE
    if isinstance(value, (int, str, slice, type, np.dtype)) or value is None:
        return True
    return native.is_unknown_size(value)


def applies(function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether this call of the function so named is arithmetic on sizes."""
    return function in _ON_HOST and all(map(_is_plain, (*args, *kwargs.values())))


def compute(function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a call that `applies`, or None if it is no longer a size."""
    result = _ON_HOST[function](*args, **kwargs)
    if function not in ("cast", "constant") and getattr(result, "dtype", None) == np.int64:
        return result.astype("int32")  # Python's integers widened it.
    return result
