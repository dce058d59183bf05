"""The inputs of a Keras model, as TensorFlow's exporters want them described."""

from collections.abc import Mapping
from typing import Any

import keras

from transom.extras import needs
from transom.geometry.arguments import flag, show


def save_spec(model: Any, dynamic_batch: bool = True) -> Any:
    """The `tf.TensorSpec` of each input, in the structure that the model takes.

    That is one spec, a list or a dict; or `None` if the model has not been built. A subclassed
    model remembers only the shapes that it was built with, so its inputs get the model's dtype.

    Args:
        model: A Keras model or layer, on any backend.
        dynamic_batch: Leave the first axis of each input open.
    """
    if not isinstance(model, keras.Layer):
        raise TypeError(f"model={show(model)} is not a Keras model. Pass a keras.Model.")
    dynamic_batch = flag("dynamic_batch", dynamic_batch)
    inputs = _inputs(model)
    return None if inputs is None else _specs(inputs, model.dtype, dynamic_batch)


def _inputs(model: Any) -> Any:
    """The model's symbolic inputs, or failing that their shapes."""
    if isinstance(model, keras.Function):
        return model.input
    if isinstance(model, keras.Sequential) and hasattr(model, "inputs"):
        return model.inputs[0] if len(model.inputs) == 1 else model.inputs
    return (model.get_build_config() or {}).get("input_shape")


def _specs(inputs: Any, dtype: str, dynamic_batch: bool) -> Any:
    # By hand, since Keras's tracked lists and dicts must come out as plain ones.
    if isinstance(inputs, keras.KerasTensor):
        return _spec(inputs.shape, inputs.dtype, inputs.name, dynamic_batch)
    if isinstance(inputs, Mapping):
        return {key: _specs(item, dtype, dynamic_batch) for key, item in inputs.items()}
    if inputs is None:  # An optional input that was left out.
        return None
    if all(size is None or isinstance(size, int) for size in inputs):
        return _spec(inputs, dtype, None, dynamic_batch)
    items = [_specs(item, dtype, dynamic_batch) for item in inputs]
    return tuple(items) if isinstance(inputs, tuple) else items


def _spec(shape: Any, dtype: str, name: str | None, dynamic_batch: bool) -> Any:
    with needs("tensorflow", "save_spec"):
        import tensorflow as tf
    sizes = [None if dynamic_batch and i == 0 else size for i, size in enumerate(shape)]
    return tf.TensorSpec(sizes, dtype, name)
