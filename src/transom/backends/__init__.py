"""Finds the backend of an array. A library's module is imported when its first array arrives."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from transom.backends import masks
from transom.backends.array_api import ArrayApiBackend
from transom.backends.numpy import NumpyBackend
from transom.geometry.arguments import show
from transom.spec import engines
from transom.spec.backend import Array, Backend

CONVERT = "Convert one of them, so that both come from the same library."
_NUMPY = {engine: NumpyBackend(engine) for engine in engines.ENGINES}


def numpy_backend() -> Backend:
    """NumPy's backend, under the engine that holds now."""
    return _NUMPY[engines.current()]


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
        + _way_in(name, x)
    )


def leaders(values: Iterable[tuple[str, Any]]) -> list[tuple[str, Backend, Array]]:
    """Those of some named values that settle their common library, since NumPy's go with any."""
    found = [(name, *backend_of(name, value)) for name, value in values]
    return [(name, b, x) for name, b, x in found if type(b) is not NumpyBackend]


def companion(backend: Backend, name: str, value: Any, clash: str = "") -> Array:
    """A further argument of a call, as an array of its backend. NumPy arrays go with any.

    `clash` ends the refusal of another library's array, where it is not `x` that leads.
    """
    if type(value) in backend.array_types:
        return value
    own, array = backend_of(name, value)
    if own.name == backend.name:
        return array
    if type(own) is NumpyBackend:
        return backend.from_numpy(array)
    clash = clash or f"x belongs to {backend.name}. {CONVERT}"
    raise TypeError(f"{name} belongs to {own.name}, but {clash}")


def transfer(backend: Backend, name: str, value: Any) -> Array:
    """A constant of any library and device as an array of `backend`, by way of the host."""
    own, array = backend_of(name, value)
    if own.name == backend.name or not own.eager:  # A node of a graph has no values to move.
        return companion(backend, name, array)
    array = own.to_numpy(array)
    return backend.constant(array) if backend.eager else backend.from_numpy(array)


def _way_in(name: str, x: Any) -> str:
    """How to make an array of `x`. `numpy.asarray` would load all of a store."""
    if hasattr(x, "dims") and hasattr(x, "variable"):
        return f"Pass the array that it holds, {name}.data."
    if hasattr(x, "chunks") or hasattr(x, "chunking"):
        return (
            f"Pass dask.array.from_array({name}), which reads it a chunk at a time, or use "
            f"transom.tiled. If it fits in memory, pass {name}[...]."
        )
    if hasattr(x, "toarray"):
        return f"Make it dense first, with {name}.toarray()."
    return "Convert it first, for example with numpy.asarray."


def _as_numpy(name: str, x: Any) -> np.ndarray:
    if masks.is_masked_type(type(x)):
        raise TypeError(f"{name} is a masked array, whose mask would be lost. {masks.REMEDY}")
    if isinstance(x, list | tuple) and not is_dynamo_tracing():
        masks.check_no_gaps(name, x)
    try:
        return np.asarray(x)
    except ValueError as error:
        raise ValueError(f"{name}={show(x)} is not a regular array: {error}") from None
