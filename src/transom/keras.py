"""Keras 3 support. Import this module before loading a saved model that calls Transom.

Keras is not a backend. A call on symbolic tensors becomes a node of the model's graph, and one on
real tensors or variables goes to the library that Keras runs on.

This is a wrapper, as `ops/wrappers.py` describes. It also has `call_compat`, `reshape` and `cast`
for `compat`, which lies below it and so reaches them through `wrapper_of`.
"""

import inspect
from functools import partial
from typing import Any

import numpy as np

from transom.backends import backend_of, companion
from transom.extras import needs
from transom.geometry.arguments import option, plain
from transom.geometry.sizes import Shape
from transom.ops.wrappers import ARRAYS, FUNCTIONS, Function
from transom.spec.backend import Backend
from transom.spec.dtypes import dtype_name
from transom.spec.epilogue import Activation
from transom.spec.operations import OPERATIONS, ArraySpec, infer
from transom.spec.plan_separable import each_array, operand_spec

with needs("keras", __name__):
    import keras

    # Importing it also registers its node, which saved models may hold too.
    from transom.compat._keras_node import ON_OPENVINO, as_tensors, own_copy
    from transom.compat._keras_node import call_compat as call_compat

__all__: list[str] = []


def call(op: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run `op` on arguments among which are objects of Keras."""
    if isinstance(kwargs.get("like"), keras.KerasTensor):  # It only names the library.
        kwargs = {**kwargs, "like": _real_tensor()}
    if not any(isinstance(value, keras.KerasTensor) for value in (*args, *kwargs.values())):
        return _compute(op, args, kwargs)
    given = inspect.signature(op).bind(*args, **kwargs).arguments
    if op.__name__ not in OPERATIONS:  # Without a plan there is no shape to give a node.
        return op(**{name: underlying(name, value) for name, value in given.items()})
    arrays = {
        name: each_array(own_copy, name, value)
        for name, value in given.items()
        if name in ARRAYS and value is not None
    }
    settings = {name: value for name, value in given.items() if name not in ARRAYS}
    if "dtype" in settings:  # A saved model can hold only its name.
        settings["dtype"] = dtype_name(settings["dtype"])
    return WindowOperation(op.__name__, settings)(**arrays)


def underlying(name: str, value: Any) -> Any:
    """The real array in a variable or tensor of Keras."""
    if isinstance(value, keras.KerasTensor):
        raise TypeError(
            f"{name} is a symbolic KerasTensor, which has no values. "
            "Make this call inside a layer's call method."
        )
    return _unwrap(value)


def finish(y: Any, residual: Any, activation: Activation | None) -> Any:
    """Apply an epilogue with Keras's own operations, which a saved model can hold."""
    y = y if residual is None else keras.ops.add(y, keras.ops.cast(residual, y.dtype))
    if activation is None:
        return y
    name = "hard_silu" if activation.name == "hardswish" else activation.name
    if name == "gelu":
        return keras.ops.gelu(y, approximate=False)
    return getattr(keras.ops, name)(y, *activation.parameters)


def reshape(x: Any, shape: Shape) -> Any:
    return keras.ops.reshape(x, [-1 if size is None else size for size in shape])


def cast(x: Any, dtype: str) -> Any:
    return keras.ops.cast(x, dtype)


def _real_tensor() -> Any:
    return keras.ops.convert_to_tensor(np.zeros(1, "float32"))


def _compute(op: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    settings = {name: _unwrap(value) for name, value in kwargs.items()}
    if ON_OPENVINO and callable(quantize := kwargs.get("quantize")):
        settings["quantize"] = lambda node: _unwrap(quantize(as_tensors(node)))
    return as_tensors(op(*[_unwrap(value) for value in args], **settings))


def _unwrap(value: Any) -> Any:
    """A variable or tensor of Keras as an array of the library underneath."""
    if isinstance(value, keras.Variable):
        value = value.value  # This follows mixed precision and stateless scopes.
    if ON_OPENVINO:
        if isinstance(value, (list, tuple)):  # Sizes from `keras.ops.shape` may be tensors.
            return [_unwrap(item) for item in value]
        if keras.ops.is_tensor(value) and hasattr(value, "output"):
            return value.output
    return value


@keras.saving.register_keras_serializable(package="transom")
class WindowOperation(keras.Operation):
    """One of Transom's operations with its settings, as a node of a functional model.

    Saved models hold this class's name and configuration, so neither may change.
    """

    def __init__(self, op: str, settings: dict[str, Any], name: str | None = None) -> None:
        super().__init__(name=name or f"transom_{op}_{keras.backend.get_uid(f'transom_{op}')}")
        self.op = option("op", op, tuple(OPERATIONS))
        self.settings = settings

    def call(self, **arrays: Any) -> Any:
        first = "patches" if "patches" in arrays else "x"
        if isinstance(arrays[first], np.ndarray):
            arrays[first] = keras.ops.convert_to_tensor(arrays[first])
        return _compute(FUNCTIONS[self.op].__wrapped__, (), {**arrays, **self.settings})

    def compute_output_spec(self, **arrays: Any) -> Any:
        b, _ = backend_of("x", _unwrap(_real_tensor()))
        specs = {
            name: operand_spec(b, partial(_describe, b), name, x) for name, x in arrays.items()
        }
        found = infer(b, OPERATIONS[self.op], specs, self.settings)
        results = [keras.KerasTensor(*spec) for spec in found]
        # The settings have passed their checks now. Copy them, as the caller may change a list.
        self.settings = {name: plain(value) for name, value in self.settings.items()}
        return results[0] if len(results) == 1 else tuple(results)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "op": self.op, "settings": dict(self.settings)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "WindowOperation":
        settings = {
            # Only a function is stored as a dict. Keras would look up a plain string as a name.
            name: keras.saving.deserialize_keras_object(value) if isinstance(value, dict) else value
            for name, value in config["settings"].items()
        }
        return cls(config["op"], settings, config["name"])


def _describe(b: Backend, name: str, array: Any) -> ArraySpec:
    """The shape and dtype that an argument will have when the model runs."""
    if not isinstance(array, keras.KerasTensor):
        array = companion(b, name, _unwrap(array))
        return b.shape(array), b.dtype(array)
    if array.sparse or getattr(array, "ragged", False):
        raise TypeError(
            f"{name} is a {'sparse' if array.sparse else 'ragged'} tensor, but windows slide over "
            "dense ones. Make it dense first."
        )
    return tuple(array.shape), array.dtype
