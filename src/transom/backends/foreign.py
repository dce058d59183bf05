"""Recognises arrays that have a wrapper and no backend, without importing their libraries."""

import sys
from typing import Any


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
