"""What importing `backend` adds to Keras's own classes, where old code needs them to differ."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import keras

from transom.backends.foreign import unconverted
from transom.legacy import recipes

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_OTHERS = ("lt", "le", "gt", "ge", "neg", "abs", "getitem")


def install() -> None:
    for name in (*_ARITHMETIC, *[f"r{name}" for name in _ARITHMETIC], *_OTHERS):
        method = f"__{name}__"
        setattr(keras.Variable, method, _for_graphs(getattr(keras.Variable, method)))
    keras.Layer._lock_state = _freezing(keras.Layer._lock_state)
    keras.KerasTensor.__array_priority__ = 100  # NumPy then leaves `array * symbolic` to Keras.
    keras.KerasTensor.__getitem__ = _taking_a_slice(keras.KerasTensor.__getitem__)


def _for_graphs(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Let a variable's operator take part in a graph, as in `weight - 0.1 * gradient`."""
    indexes = operator.__name__ == "__getitem__"

    @unconverted
    @wraps(operator)
    def operate(variable: Any, *others: Any) -> Any:
        if others and isinstance(others[0], keras.KerasTensor) and not indexes:
            # Python now asks the symbolic operand. Keras itself would raise.
            return NotImplemented
        return recipes.call(operator, variable, *others)

    return operate


def _taking_a_slice(getitem: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Keras refuses `symbolic[1:]`, though it takes `symbolic[1:, ]`."""
    return lambda x, key: getitem(x, (key,) if isinstance(key, slice) else key)


def _freezing(lock_state: Callable[[Any], None]) -> Callable[[Any], None]:
    """In a frozen layer, Keras freezes what `add_weight` makes, but no other variable."""

    @unconverted
    @wraps(lock_state)
    def lock(layer: Any) -> None:
        lock_state(layer)
        if not layer.trainable:
            for variable in layer._trainable_variables:
                if hasattr(variable, "_follows_its_layer"):
                    variable.trainable = False

    return lock
