"""Runs on Keras's tensors those functions that take steps of their own beside Transom's operations.

The operations take symbolic tensors themselves, but the steps need a library's real arrays. So the
whole function becomes one node of the model.
"""

import inspect
import json
from typing import Any

import keras
import numpy as np

from transom import compat
from transom.backends import backend_of
from transom.compat._shared import dtype_name
from transom.conventions.jax import precision_name
from transom.conventions.settings import constant
from transom.geometry.arguments import option, show
from transom.ops.wrappers import underlying

ON_OPENVINO = keras.backend.backend() == "openvino"
#: The parameters, of any such function, that hold arrays and that hold a dtype.
_ARRAYS = ("input", "lhs", "rhs", "X", "I")
_DTYPES = ("output", "output_dtype", "preferred_element_type")


def call_compat(function: str, *args: Any, **kwargs: Any) -> Any:
    """Run the function that has a name such as "torch.lp_pool2d"."""
    given = inspect.signature(_find(function)).bind(*args, **kwargs).arguments
    given |= given.pop("kwargs", {})
    arrays = {name: given.pop(name) for name in _ARRAYS if name in given}
    if not any(isinstance(array, keras.KerasTensor) for array in arrays.values()):
        return _compute(function, arrays, given)
    # `precision=None` is left out, which keeps the saved configuration of such a call stable.
    unused = ("name",) if given.get("precision") is not None else ("name", "precision")
    settings = {name: _storable(name, given[name]) for name in given if name not in unused}
    copies = {name: own_copy(name, array) for name, array in arrays.items()}
    return CompatCall(function, settings)(**copies)


def own_copy(name: str, value: Any) -> Any:
    """A constant for a node to keep, copied if the caller could still change it."""
    on_host = isinstance(value, list | tuple | np.ndarray)
    return np.array(backend_of(name, value)[1]) if on_host else value


def _find(function: str) -> Any:
    library, _, name = function.partition(".")
    namespace = getattr(compat, option("library", library, tuple(compat.__all__)))
    if name not in namespace.__all__:
        raise ValueError(
            f"function={show(function)} is not in transom.compat. If a later release saved this "
            "model, upgrade Transom."
        )
    return getattr(namespace, name)


def _storable(name: str, value: Any) -> Any:
    """A setting as JSON has it, so that a loaded model gets what the saved one did."""
    if name in _DTYPES and value is not None:
        return dtype_name(name, value)
    if name == "precision":
        return precision_name(value)
    try:
        return json.loads(json.dumps(constant(name, value)))
    except TypeError as error:
        raise TypeError(
            f"{name}={show(value)} cannot be kept in a model. Pass numbers or strings."
        ) from error


def _compute(function: str, arrays: dict[str, Any], settings: dict[str, Any]) -> Any:
    real = {name: underlying(name, array) for name, array in arrays.items()}
    return as_tensors(_find(function)(**real, **settings))


def as_tensors(result: Any) -> Any:
    """One or several results as tensors of Keras. Only OpenVINO's nodes need converting."""
    if not ON_OPENVINO or isinstance(result, np.ndarray):
        return result
    if isinstance(result, tuple):
        return keras.tree.map_structure(as_tensors, result)
    return keras.ops.convert_to_tensor(result.output(0) if hasattr(result, "outputs") else result)


@keras.saving.register_keras_serializable(package="transom")
class CompatCall(keras.Operation):
    """A function of `transom.compat` with its settings, as a node of a functional model.

    Saved models hold this class's name and configuration, so neither may change.
    """

    def __init__(self, function: str, settings: dict[str, Any], name: str | None = None) -> None:
        prefix = f"transom_{_find(function).__name__}"
        super().__init__(name=name or f"{prefix}_{keras.backend.get_uid(prefix)}")
        self.function, self.settings = function, settings

    def call(self, **arrays: Any) -> Any:
        first = next(name for name in _ARRAYS if name in arrays)
        if isinstance(arrays[first], np.ndarray):
            arrays[first] = keras.ops.convert_to_tensor(arrays[first])
        return _compute(self.function, arrays, self.settings)

    def compute_output_spec(self, **arrays: Any) -> Any:
        # Not exported, so imported here: were it to move, only this node would fail.
        from keras.src.backend import compute_output_spec

        def on_stand_ins(**arrays: Any) -> Any:
            if "I" in arrays:  # NumPy's stand-ins hold whatever was in memory, so no valid indices.
                arrays["I"] = keras.ops.zeros_like(arrays["I"])
            return self.call(**arrays)

        return compute_output_spec(on_stand_ins, **arrays)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "function": self.function, "settings": dict(self.settings)}
