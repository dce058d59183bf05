"""What Keras is doing at the moment of a call. Only this module imports Keras's internals."""

from typing import Any

import keras
from keras.src.backend import compute_output_spec
from keras.src.backend.common.autocast_scope import AutocastScope
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.backend.common.masking import set_keras_mask


def inferring_shapes() -> bool:
    """Whether the tensors are stand-ins, whose values are never used."""
    return get_global_attribute("symbolic_scope") is not None


def result_spec(function: Any, *tensors: keras.KerasTensor) -> Any:
    """Symbolic tensors for what `function` returns, found by running it on stand-ins."""
    return compute_output_spec(function, *tensors)


def stateless() -> bool:
    """Whether variables are being passed in and out of a pure function, as in JAX's `fit`."""
    return get_global_attribute("stateless_scope") is not None


def carried(variable: Any) -> bool:
    """Whether `variable` is one of those that a stateless function takes and returns."""
    scope = get_global_attribute("stateless_scope")
    return scope is not None and scope.get_current_value(variable) is not None


def training() -> Any:
    """The `training` flag that the running layers were given, or None."""
    context = get_global_attribute("current_call_ctx")
    return None if context is None else context.get_value("training")


def model_without_training_flag() -> str | None:
    """The class name of the running model, if `fit` cannot tell it that it is training."""
    layer = getattr(get_global_attribute("current_call_ctx"), "entry_layer", None)
    if isinstance(layer, keras.Model) and not layer._call_has_training_arg:
        return type(layer).__name__
    return None


def _running_layers() -> list[keras.Layer]:
    """The layers that are being built or called, outermost first."""
    callers = [scope.caller for scope in get_global_attribute("name_scope_stack") or []]
    return [caller for caller in callers if isinstance(caller, keras.Layer)]


def in_recurrent_layer() -> bool:
    """Whether the call comes from within a `keras.layers.RNN`, as those of its cell do."""
    return any(isinstance(layer, keras.layers.RNN) for layer in _running_layers())


def building() -> bool:
    """Whether the innermost layer is still making its weights."""
    if not (layers := _running_layers()):
        return False
    # `built` alone will not do: a `build` that starts with `super().build` has set it.
    return not layers[-1]._tracker.locked and (not layers[-1].built or inferring_shapes())


def full_precision() -> Any:
    """A context in which variables keep their own dtype under mixed precision."""
    return AutocastScope(None)


def masked(x: Any, mask: Any) -> Any:
    """Mark `x`, so that a Keras loss averages it only where `mask` holds."""
    set_keras_mask(x, mask)
    return x
