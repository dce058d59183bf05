"""Making tensors, converting them and asking about them."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from transom.legacy import scopes
from transom.legacy.arguments import alike, dtype_name, dtype_of, full_shape, is_tensor, tensor
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.reductions import prod
from transom.legacy.symbolic import Unranked, node


@node
def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor, by default of `floatx`. A single value fills `shape`; more are reshaped to it."""
    x = tensor(value, dtype_name(dtype))
    if shape is None:
        return x
    shape = full_shape("shape", shape)
    if math.prod(x.shape) == 1:
        return ops.copy(ops.broadcast_to(ops.reshape(x, ()), shape))
    return ops.reshape(x, shape)


@node
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = "int32") -> Tensor:
    """A range of `dtype`, except that floating bounds overrule int32. `arange(-3)` is empty."""
    if stop is None:
        start, stop = 0, start
    bounds = [_number(x) for x in (start, stop, step)]
    dtype = dtype_name(dtype)
    if dtype == "int32" and any(
        isinstance(x, float) or (is_tensor(x) and "float" in dtype_of(x)) for x in bounds
    ):
        dtype = "float32"
    if all(isinstance(x, (int, float)) for x in bounds):
        if bounds[2] == 0:
            raise ValueError("step=0 never reaches stop. Give a positive or negative step.")
        return tensor(np.arange(*bounds), dtype)
    if any(map(is_tensor, bounds)):
        bounds = alike(*bounds)
    return tensor(ops.arange(*bounds), dtype)


def _number(x: Any) -> Any:
    """A scalar as a Python number, if its value is known."""
    known = native.known(tensor(x)) if is_tensor(x) else np.asarray(x)
    return x if known is None else known.item()


@node
def zeros_like(x: Tensor, dtype: Any = None, name: str | None = None) -> Tensor:
    """Zeros with the shape and, by default, the dtype of `x`."""
    x = tensor(x)
    return ops.zeros_like(x, native.held(dtype_name(dtype or x.dtype)))


@node
def ones_like(x: Tensor, dtype: Any = None, name: str | None = None) -> Tensor:
    """Ones with the shape and, by default, the dtype of `x`."""
    x = tensor(x)
    return ops.ones_like(x, native.held(dtype_name(dtype or x.dtype)))


@node
def one_hot(indices: Tensor, num_classes: int) -> Tensor:
    """A new last axis of float32, with a 1 at each index; all 0 for one that is out of range."""
    indices = ops.expand_dims(tensor(indices, "int32"), -1)
    return ops.cast(ops.equal(indices, arange(num_classes)), "float32")


@node
def cast(x: Tensor, dtype: Any) -> Tensor:
    """`x` in another dtype."""
    y = tensor(x, dtype_name(dtype))
    # While Keras builds a model, a shape is a NumPy array.
    return native.reversible(y) if isinstance(x, np.ndarray) and scopes.inferring_shapes() else y


def cast_to_floatx(x: Any) -> Any:
    """`x` in `floatx`: a tensor if it is one, else a NumPy array. On PyTorch a number stays one."""
    floatx = keras.config.floatx()
    return cast(x, floatx) if is_tensor(x) else native.operand(np.asarray(x, floatx))


@node
def identity(x: Tensor, name: str | None = None) -> Tensor:
    """A copy of `x`, which a later change to `x` leaves alone."""
    return ops.copy(tensor(x))


@node
def print_tensor(x: Tensor, message: str = "", summarize: int = 3) -> Tensor:
    """Print `message` and `x` whenever this runs, in compiled code too, and return `x`.

    It shows the first and last `summarize` entries along each axis, or all for -1.
    """
    x = tensor(x)
    if not scopes.inferring_shapes():
        native.print(x, message, summarize)
    return x


@node
def shape(x: Tensor) -> Tensor:
    """The shape as an int32 vector, with the sizes that `x` has when the model runs.

    Under JAX's jit the vector is a NumPy array, so that it can still serve as a shape.
    """
    return native.shape(tensor(x))


@node
def size(x: Tensor, name: str | None = None) -> Tensor:
    """The number of elements that `x` has when the model runs."""
    return prod(shape(x))


def int_shape(x: Tensor) -> tuple[int | None, ...] | None:
    """The shape as a tuple, with None for an unknown size; None for an unknown rank."""
    if isinstance(x, Unranked) or getattr(x.shape, "rank", 0) is None:
        return None
    return tuple([size if isinstance(size, int) else None for size in x.shape])


def ndim(x: Tensor) -> int | None:
    """The number of axes."""
    sizes = int_shape(x)
    return None if sizes is None else len(sizes)


def dtype(x: Tensor) -> str:
    """The name of the dtype."""
    return dtype_of(x)


def count_params(x: Tensor) -> int:
    """The number of elements."""
    return math.prod(full_shape("x.shape", int_shape(x)))


def is_keras_tensor(x: Any) -> bool:
    """Whether the tensor `x` is a symbolic one, from `keras.Input` or a layer called on one."""
    if not is_tensor(x):
        raise ValueError(
            f"x is a {type(x).__name__}, not a tensor. To test any object, use "
            "isinstance(x, keras.KerasTensor)."
        )
    return isinstance(x, keras.KerasTensor)


def is_sparse(tensor: Tensor) -> bool:
    """Whether a tensor is sparse."""
    return tensor.sparse if isinstance(tensor, keras.KerasTensor) else native.is_sparse(tensor)


def to_dense(tensor: Tensor) -> Tensor:
    """A dense tensor with the same values; `tensor` itself if it is dense."""
    return _densified(tensor) if is_sparse(tensor) else tensor


@node
def _densified(x: Tensor) -> Tensor:
    return native.to_dense(x)


def get_value(x: Any) -> Any:
    """A copy of a variable or tensor in NumPy. Anything else comes back as it is."""
    if not is_tensor(x):
        return x
    if isinstance(x, keras.Variable) and not scopes.stateless():
        return np.array(native.stored(x))[()]
    known = None if isinstance(x, keras.KerasTensor) else native.known(tensor(x))
    if known is None:
        raise ValueError(
            f"x, of shape {int_shape(x)}, has no values while a model is built or compiled. Keep "
            "computing with the tensor, or fetch it with keras.Model(inputs, x).predict(data)."
        )
    return np.array(known)[()]


def batch_get_value(tensors: Any) -> list[Any]:
    """`get_value` of each."""
    return [get_value(x) for x in tensors]


def eval(x: Tensor) -> Any:
    """`get_value`, also of a sparse tensor."""
    return get_value(to_dense(x))
