"""Finds the backend of an array. A library's module is imported when its first array arrives."""

import sys
from typing import Any

import numpy as np

from transom.backends.array_api import ArrayApiBackend
from transom.backends.base import Array, Backend
from transom.backends.numpy import NumpyBackend
from transom.geometry.arguments import show

NUMPY = NumpyBackend()


def backend_of(name: str, x: Any) -> tuple[Backend, Array]:
    """The backend of the argument `name`, and the argument as an array of that backend."""
    if type(x) is np.ndarray:
        return NUMPY, x
    if sys.modules.get("torch") is not None and isinstance(x, sys.modules["torch"].Tensor):
        import transom.backends.torch as pytorch

        return pytorch.adopt(name, x)
    if sys.modules.get("jax") is not None and isinstance(x, sys.modules["jax"].Array):
        import transom.backends.jax as jax

        return jax.adopt(name, x)
    if isinstance(x, np.ndarray | np.generic | list | tuple | int | float | complex):
        return NUMPY, _as_numpy(name, x)
    if (ov := sys.modules.get("openvino")) and (
        isinstance(x, ov.Node | ov.Output)
        # What this function made of a node earlier, on its way through several steps.
        or type(x).__module__ == "transom.backends.openvino_value"
    ):
        import transom.backends.openvino as openvino

        return openvino.adopt(name, x)
    if sys.modules.get("tensorflow") is not None and sys.modules["tensorflow"].is_tensor(x):
        import transom.backends.tensorflow as tensorflow

        return tensorflow.adopt(name, x)
    import array_api_compat

    if array_api_compat.is_array_api_obj(x):
        return ArrayApiBackend(array_api_compat.array_namespace(x), array_api_compat.device(x)), x
    raise TypeError(
        f"{name}={show(x)} is a {type(x).__name__}, not an array of a supported library. "
        "Convert it first, for example with numpy.asarray."
    )


def companion(backend: Backend, name: str, value: Any) -> Array:
    """A further argument of a call, as an array of its backend. NumPy arrays go with any."""
    if type(value) in backend.array_types:
        return value
    own, array = backend_of(name, value)
    if own.name == backend.name:
        return array
    if own is NUMPY:
        return backend.from_numpy(array)
    raise TypeError(
        f"{name} belongs to {own.name}, but x belongs to {backend.name}. "
        "Convert one of them, so that both come from the same library."
    )


def _as_numpy(name: str, x: Any) -> np.ndarray:
    if isinstance(x, np.ndarray) and hasattr(x, "mask"):
        raise TypeError(
            f"{name} is a masked array, whose mask would be lost. Fill it first: {name}.filled(0)."
        )
    try:
        return np.asarray(x)
    except ValueError as error:
        raise ValueError(f"{name}={show(x)} is not a regular array: {error}") from None
