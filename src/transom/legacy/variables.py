"""Making variables and changing them."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from transom.legacy import scopes
from transom.legacy.arguments import dtype_name, dtype_of, full_shape, is_tensor, tensor
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import inline
from transom.legacy.tensors import get_value


def _can_hold_state() -> bool:
    """False in the middle of a compiled step, which cannot gain a variable."""
    return scopes.building() or not (scopes.stateless() or native.tracing())


def initialized(
    initializer: Callable[..., Tensor], shape: Any, dtype: Any, name: str | None
) -> Tensor:
    """A variable of `initializer(shape, dtype)`, or just that tensor where none can be made."""
    shape, dtype = full_shape("shape", shape), native.held(dtype_name(dtype))
    if not (_can_hold_state() and all(isinstance(n, int) for n in shape)):
        return initializer(shape, dtype=dtype)
    return native.variable_class(
        initializer, shape, dtype, trainable="float" in dtype, name=name and name.replace("/", "_")
    )


def variable(
    value: Any, dtype: Any = None, name: str | None = None, constraint: Any = None
) -> Tensor:
    """A Keras variable, by default of `floatx`. A SciPy sparse matrix gives a sparse tensor.

    In the middle of a compiled step, such as a loss, the result is a plain tensor.
    """
    if hasattr(value, "tocoo"):
        matrix = value.tocoo()
        indices = np.stack([matrix.row, matrix.col], -1)
        return native.sparse(indices, matrix.data, matrix.shape)
    if not _can_hold_state():
        return tensor(value, dtype_name(dtype))
    if ops.is_tensor(value) and native.known(value) is None:
        if not scopes.building():
            return tensor(value, dtype_name(dtype))
        raise ValueError(
            "value is a tensor, which has no values while Keras builds this layer inside another. "
            "Give a NumPy array, or use self.add_weight(shape=..., initializer=...)."
        )
    values = np.array(get_value(value))
    result = initialized(lambda _, dtype: tensor(values, dtype), values.shape, dtype, name)
    if constraint is not None:
        result.constraint = (
            constraint
            if isinstance(constraint, keras.constraints.Constraint)
            else _Projection(constraint)
        )
    return result


class _Projection(keras.constraints.Constraint):
    """Keras 2 took any function as a constraint."""

    def __init__(self, project: Callable[[Tensor], Tensor]) -> None:
        self.project = project

    def __call__(self, w: Tensor) -> Tensor:
        return self.project(w)


@inline
def zeros(shape: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """A variable of zeros; in a compiled step, a tensor."""
    return initialized(ops.zeros, shape, dtype, name)


@inline
def ones(shape: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """A variable of ones; in a compiled step, a tensor."""
    return initialized(ops.ones, shape, dtype, name)


@inline
def eye(size: int, dtype: Any = None, name: str | None = None) -> Tensor:
    """A variable that holds an identity matrix; in a compiled step, a tensor."""
    return initialized(lambda shape, dtype: ops.eye(*shape, dtype=dtype), (size, size), dtype, name)


def update(x: Tensor, new_x: Any) -> Tensor:
    """Assign to the variable `x`, and return it."""
    _check_assignable(x)
    x.assign(tensor(new_x, dtype_of(x)))
    return x


def update_add(x: Tensor, increment: Any) -> Tensor:
    """Add to the variable `x`, and return it."""
    return update(x, _stored(x) + tensor(increment, dtype_of(x)))


def update_sub(x: Tensor, decrement: Any) -> Tensor:
    """Subtract from the variable `x`, and return it."""
    return update(x, _stored(x) - tensor(decrement, dtype_of(x)))


def moving_average_update(x: Tensor, value: Any, momentum: Any) -> Tensor:
    """Set the variable `x` to `momentum * x + (1 - momentum) * value`, and return it."""
    stored, dtype = _stored(x), dtype_of(x)
    return update_sub(x, (stored - tensor(value, dtype)) * (1 - tensor(momentum, dtype)))


def set_value(x: Tensor, value: Any) -> None:
    """Copy an array into the variable `x`."""
    update(x, value if is_tensor(value) else np.array(value))


def batch_set_value(tuples: Iterable[tuple[Tensor, Any]]) -> None:
    """`set_value` for each pair of a variable and an array."""
    for x, value in tuples:
        set_value(x, value)


def _stored(x: Tensor) -> Tensor:
    """The value of a variable in its own dtype, which mixed precision would round."""
    _check_assignable(x)
    with scopes.full_precision():
        return tensor(x)


def _check_assignable(x: Tensor) -> None:
    if not hasattr(x, "assign"):
        raise TypeError(
            f"x is a {type(x).__name__}, which cannot be assigned to. Make it with K.variable or "
            "add_weight, in a layer's __init__ or build rather than its call."
        )
    if scopes.stateless() and not (scopes.carried(x) or scopes.inferring_shapes()):
        raise NotImplementedError(
            f"x, the variable {x.name!r}, is no part of the state of this compiled step, so its "
            "update would be lost. Make it an attribute of the layer or metric that updates it, "
            "or call K.set_value from a callback."
        )
