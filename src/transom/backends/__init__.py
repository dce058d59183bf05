"""Finds the backend of an array. A library's module is imported when its first array arrives."""

import sys
from typing import Any

import numpy as np

from transom.backends.array_api import ArrayApiBackend
from transom.backends.numpy import NumpyBackend
from transom.geometry.arguments import show
from transom.spec import engines
from transom.spec.backend import Array, Backend

_NUMPY = {engine: NumpyBackend(engine) for engine in engines.ENGINES}


def numpy_backend() -> Backend:
    """NumPy's backend, under the engine that holds now."""
    return _NUMPY[engines.current()]


def is_numpy(b: Backend) -> bool:
    """Whether `b` is that of the host's own arrays, which go with those of any library."""
    return type(b) is NumpyBackend


def same_library(a: Backend, b: Backend) -> bool:
    return a.name == b.name


def is_dynamo_tracing() -> bool:
    """Whether torch.compile is reading the caller's bytecode, and not running it."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def backend_of(name: str, x: Any) -> tuple[Backend, Array]:
    """The backend of the argument `name`, and the argument as an array of that backend."""
    if type(x) is np.ndarray:
        return _NUMPY[engines.current()], x
    engine = engines.traced[-1] if engines.traced else engines.current()
    if sys.modules.get("torch") is not None and isinstance(x, sys.modules["torch"].Tensor):
        import transom.backends.torch as pytorch

        return pytorch.adopt(name, x, engine)
    if sys.modules.get("jax") is not None and isinstance(x, sys.modules["jax"].Array):
        import transom.backends.jax as jax

        return jax.adopt(name, x, engine)
    if isinstance(x, np.ndarray | np.generic | list | tuple | int | float | complex):
        return _NUMPY[engine], _as_numpy(name, x)
    if (ov := sys.modules.get("openvino")) and (
        isinstance(x, ov.Node | ov.Output)
        # What this function made of a node earlier, on its way through several steps.
        or type(x).__module__ == "transom.backends.openvino.value"
    ):
        import transom.backends.openvino as openvino

        return openvino.adopt(name, x, engine)
    if sys.modules.get("tensorflow") is not None and sys.modules["tensorflow"].is_tensor(x):
        import transom.backends.tensorflow as tensorflow

        return tensorflow.adopt(name, x, engine)
    import array_api_compat

    if array_api_compat.is_array_api_obj(x):
        xp, device = array_api_compat.array_namespace(x), array_api_compat.device(x)
        return ArrayApiBackend(xp, device, engine), x
    raise TypeError(
        f"{name}={show(x)} is a {type(x).__name__}, not an array of a supported library. "
        "Convert it first, for example with numpy.asarray."
    )


def companion(backend: Backend, name: str, value: Any) -> Array:
    """A further argument of a call, as an array of its backend. NumPy arrays go with any."""
    if type(value) in backend.array_types:
        return value
    own, array = backend_of(name, value)
    if same_library(own, backend):
        return array
    if is_numpy(own):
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
