"""What must be known of other libraries without importing them, and before any has a backend."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def is_dask(value: Any) -> bool:
    array = sys.modules.get("dask.array")
    return array is not None and isinstance(value, array.Array)


def is_keras(value: Any) -> bool:
    """Whether `value` is a symbolic tensor or a variable, which only Keras itself can work on."""
    keras = sys.modules.get("keras")
    if keras is None:
        return False
    # On OpenVINO, Keras has a class of its own for real tensors too.
    return isinstance(value, (keras.KerasTensor, keras.Variable)) or (
        keras.backend.backend() == "openvino" and keras.ops.is_tensor(value)
    )


def is_fx_proxy(value: Any) -> bool:
    fx = sys.modules.get("torch.fx.proxy")
    return fx is not None and isinstance(value, fx.Proxy)


def static_value(tensor: Any, partial: bool) -> Any:
    """The value of a constant in a graph, or else `tensor`. With `partial`, `None` fills gaps."""
    tf = sys.modules.get("tensorflow")
    # Inside tf.function even a constant is a node of the graph, which only TensorFlow can read.
    value = tf.get_static_value(tensor, partial) if tf and isinstance(tensor, tf.Tensor) else None
    return tensor if value is None else value


def stored_address(x: Any) -> object:
    """What all handles of one Zarr or HDF5 array have in common."""
    library = type(x).__module__.partition(".")[0]
    if library == "h5py":
        return os.path.realpath(x.file.filename), x.name
    if library != "zarr":
        return None
    if isinstance(root := getattr(x.store, "root", None), os.PathLike):
        return os.path.realpath(os.path.join(root, x.path))
    if hasattr(x.store, "fs"):  # Dask opens even a local folder through fsspec.
        path = os.path.join(x.store.path, x.path)
        return (
            os.path.realpath(path) if "file" in x.store.fs.protocol else (x.store.fs.protocol, path)
        )
    return str(x.store), x.path


def unconverted(function: FunctionT) -> FunctionT:
    """Mark a function so that TensorFlow's AutoGraph leaves it, and all that it calls, alone.

    Rewriting Transom's source, which never branches on a tensor, would only make tracing slow.
    """
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def is_torch_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def is_jax_function(value: Any) -> bool:
    """Whether JAX could trace `value`: no class, and no layer of Keras on another backend."""
    keras, tensorflow = sys.modules.get("keras"), sys.modules.get("tensorflow")
    if keras is not None and isinstance(value, keras.Layer):
        return keras.backend.backend() == "jax"
    if tensorflow is not None and isinstance(value, tensorflow.Module):
        return False
    return sys.modules.get("jax") is not None and callable(value) and not isinstance(value, type)
