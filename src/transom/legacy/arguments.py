"""Brings the many forms that Keras 2 took for a tensor, a size or a dtype to one."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import keras
import numpy as np
from keras import ops

from transom.conventions.keras import is_channels_first
from transom.legacy.native import native
from transom.legacy.native.base import Tensor


def is_tensor(x: Any) -> bool:
    """Whether `x` belongs to Keras or its library, unlike a number, a list or a NumPy array."""
    return isinstance(x, (keras.Variable, keras.KerasTensor)) or ops.is_tensor(x)


def holds(kind: Any, value: Any) -> bool:
    """Whether there is an instance of `kind` in the nest `value`."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return any(holds(kind, item) for item in value)
    return isinstance(value, kind)


def tensor(x: Any, dtype: str | None = None) -> Tensor:
    """`x` as a tensor of the library, or as it is if it is symbolic."""
    if isinstance(x, keras.Variable):
        x = x.value
    if isinstance(x, np.ndarray) and x.dtype == object:  # Symbols for JAX's unknown sizes.
        x = x.tolist()
    if isinstance(x, np.ndarray) and min(x.strides, default=0) < 0:
        x = x.copy()  # PyTorch refuses a reversed view.
    if isinstance(x, (list, tuple)) and any(map(is_tensor, keras.tree.flatten(x))):
        x = ops.stack(alike(*x))
    if is_tensor(x):
        x = native.read(x)
        return x if dtype is None else ops.cast(x, native.held(dtype))
    if dtype is not None and np.asarray(x).dtype != object:
        # Through NumPy, because TensorFlow refuses to make integers of floats.
        return ops.convert_to_tensor(np.asarray(x), native.held(dtype))
    return ops.convert_to_tensor(x, dtype and native.held(dtype))


def tensors_of(nest: Any) -> Any:
    """`tensor` of each leaf."""
    return keras.tree.map_structure(tensor, nest)


def alike(*values: Any) -> list[Tensor]:
    """Tensors, of which those made from numbers or NumPy arrays take the dtype of the others."""
    leader = next((x for x in values if is_tensor(x)), values[0])
    dtype = dtype_of(tensor(leader))

    def follows(x: Any) -> bool:  # Never at the price of a fraction.
        return not is_tensor(x) and ("float" in dtype or "float" not in dtype_of(tensor(x)))

    return [tensor(x, dtype if dtype != "bool" and follows(x) else None) for x in values]


def dtype_of(x: Tensor) -> str:
    return keras.backend.standardize_dtype(x.dtype)


def dtype_name(dtype: Any) -> str:
    """The name of any library's dtype; `floatx` for None."""
    if isinstance(dtype, str) and dtype in ("float", "double", "half"):
        return {"float": "float32", "double": "float64", "half": "float16"}[dtype]
    return keras.backend.standardize_dtype(dtype)


def size(name: str, value: Any) -> Any:
    """The length of an axis: an integer if it is known, else what the library has for it."""
    if isinstance(value, Integral) or (isinstance(value, np.ndarray) and value.dtype != object):
        return int(value)
    return native.size(name, tensor(value)) if is_tensor(value) else value


def sizes(name: str, shape: Any) -> tuple[Any, ...]:
    """A shape as a tuple of `size`, given as a sequence, a vector or a single length."""
    if is_tensor(shape) and len(shape.shape) == 1:
        shape = tensor(shape)
        known = native.known(shape)
        shape = [shape[i] for i in range(shape.shape[0])] if known is None else known
    elif not isinstance(shape, Iterable) or getattr(shape, "shape", None) == ():
        shape = [shape]
    return tuple([size(name, item) for item in shape])


def full_shape(name: str, shape: Any) -> tuple[Any, ...]:
    """`sizes`, of which none may be missing."""
    result = sizes(name, shape)
    if any(item is None for item in result):
        raise ValueError(
            f"{name}={result} holds None. Take sizes that are only known when the model runs "
            "from K.shape(x) rather than K.int_shape(x)."
        )
    return result


def differ(a: Any, b: Any) -> bool:
    """Whether two sizes are both known and unequal."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def check_rank(name: str, x: Tensor, rank: int, *, or_more: bool = False) -> None:
    if getattr(x.shape, "rank", 0) is None and not or_more:  # TensorFlow may not know it yet.
        x.set_shape([None] * rank)
    if len(x.shape) < rank or (len(x.shape) > rank and not or_more):
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}, but needs {'at least ' if or_more else ''}{rank} "
            "axes. Add or remove axes with K.expand_dims or K.squeeze."
        )


def channels_first(data_format: str | None) -> bool:
    """Read a `data_format` argument, for which None means Keras's setting."""
    if data_format is None:
        data_format = keras.config.image_data_format()
    return is_channels_first(data_format)
