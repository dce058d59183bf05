"""Making variables and changing them."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from transom.legacy import recipes, scopes
from transom.legacy.arguments import dtype_name, dtype_of, full_shape, is_tensor, tensor
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import inline, node
from transom.legacy.tensors import get_value, identity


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
    result = native.variable_class(
        initializer, shape, dtype, trainable="float" in dtype, name=name and name.replace("/", "_")
    )
    result._follows_its_layer = True  # `hooks` freezes it if that layer is frozen.
    return result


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
    if ops.is_tensor(value) and not is_variable(value) and native.known(value) is None:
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


def is_variable(x: Any) -> bool:
    """Whether `x` is a variable, of Keras or of its library."""
    return is_tensor(x) and hasattr(x, "assign")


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


@node
def update(x: Tensor, new_x: Any) -> Tensor:
    """Assign to the variable `x`, and return it.

    With a symbolic `new_x` the result is symbolic too, and the `function` that runs it assigns.
    """
    if isinstance(x, keras.Variable) and recipes.recording():
        x._last_update = identity(x), new_x
    _assign(x, new_x)
    return x


def undo_update(x: Tensor) -> Any:
    """Take back the last `update` of a variable, and return what it was told to assign.

    Keras 2 only described an update, which ran once a `function` was given it.
    """
    if "_last_update" not in vars(x):
        raise ValueError(
            f"updates holds the variable {x.path!r} without a new value of its own. Give each "
            "variable once, as K.update(variable, value) or as a pair (variable, value)."
        )
    before, new_x = x.__dict__.pop("_last_update")
    x.assign(before)
    return new_x


def update_add(x: Tensor, increment: Any) -> Tensor:
    """Add to the variable `x`, and return it."""
    return update(x, _moved(x, increment, 1))


def update_sub(x: Tensor, decrement: Any) -> Tensor:
    """Subtract from the variable `x`, and return it."""
    return update(x, _moved(x, decrement, -1))


def moving_average_update(x: Tensor, value: Any, momentum: Any) -> Tensor:
    """Set the variable `x` to `momentum * x + (1 - momentum) * value`, and return it."""
    return update(x, _averaged(x, value, momentum))


@node
def _moved(x: Tensor, step: Any, sign: int) -> Tensor:
    stored, step = _in_own_dtype(x, x, step)
    return stored + step if sign > 0 else stored - step


@node
def _averaged(x: Tensor, value: Any, momentum: Any) -> Tensor:
    stored, value, momentum = _in_own_dtype(x, x, value, momentum)
    return stored - (stored - value) * (1 - momentum)


def set_value(x: Tensor, value: Any) -> None:
    """Copy an array into the variable `x`."""
    _assign(x, value if is_tensor(value) else np.array(value))


def batch_set_value(tuples: Iterable[tuple[Tensor, Any]]) -> None:
    """`set_value` for each pair of a variable and an array."""
    for x, value in tuples:
        set_value(x, value)


def _assign(x: Tensor, value: Any) -> None:
    (value,) = _in_own_dtype(x, value)
    x.assign(value)


def _in_own_dtype(x: Tensor, *values: Any) -> list[Tensor]:
    """Tensors in the dtype that the variable `x` is stored in, which mixed precision hides."""
    _check_assignable(x)
    with scopes.full_precision():
        return [tensor(value, dtype_of(x)) for value in values]


def _check_assignable(x: Tensor) -> None:
    if not hasattr(x, "assign"):
        raise TypeError(
            f"x is a {type(x).__name__}, which cannot be assigned to. Make it with K.variable or "
            "add_weight, in a layer's __init__ or build rather than its call."
        )
    throwaway = scopes.inferring_shapes() or scopes.in_sandbox()
    if scopes.stateless() and not (scopes.carried(x) or throwaway):
        raise NotImplementedError(
            f"x, the variable {x.name!r}, is no part of the state of this compiled step, so its "
            "update would be lost. Make it an attribute of the layer or metric that updates it, "
            "or call K.set_value from a callback."
        )
