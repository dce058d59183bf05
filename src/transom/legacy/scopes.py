"""What Keras is doing at the moment of a call. The package's imports from `keras.src` are here."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras.src.backend import compute_output_spec as compute_output_spec
from keras.src.backend.common.autocast_scope import AutocastScope
from keras.src.backend.common.global_state import get_global_attribute, set_global_attribute
from keras.src.backend.common.masking import get_keras_mask as get_keras_mask
from keras.src.backend.common.masking import set_keras_mask
from keras.src.layers.layer import CallContext
from keras.src.utils.naming import reset_uids as reset_uids


def inferring_shapes() -> bool:
    """Whether the tensors are stand-ins, whose values are never used."""
    return get_global_attribute("symbolic_scope") is not None


def stateless() -> bool:
    """Whether variables are being passed in and out of a pure function, as in JAX's `fit`."""
    return get_global_attribute("stateless_scope") is not None


def carried(variable: Any) -> bool:
    """Whether `variable` is one of those that a stateless function takes and returns."""
    scope = get_global_attribute("stateless_scope")
    return scope is not None and scope.get_current_value(variable) is not None


class Sandbox(keras.StatelessScope):
    """A context in which some variables have other values, and no assignment outlives it."""

    def __init__(self, values: Iterable[tuple[Any, Any]] = ()) -> None:
        super().__init__()
        outer = get_global_attribute("stateless_scope")
        self.state_mapping = {} if outer is None else dict(outer.state_mapping)
        self.state_mapping.update({id(variable): value for variable, value in values})
        #: The variables of the seed generators that were drawn from.
        self.seed_states: dict[int, Any] = {}

    def add_update(self, update: tuple[Any, Any]) -> None:
        super().add_update(update)
        if update[0].name == "seed_generator_state":
            self.seed_states[id(update[0])] = update[0]


def in_sandbox() -> bool:
    return isinstance(get_global_attribute("stateless_scope"), Sandbox)


def in_call() -> bool:
    """Whether a layer, or a step of a `K.function`, is running."""
    return get_global_attribute("current_call_ctx") is not None


def at_top_level() -> bool:
    """Whether the call comes from the user's own script, and not from a layer or an optimizer."""
    return not (in_call() or stateless() or _callers())


def training() -> Any:
    """The `training` flag that the running layers were given, else the default one, or None."""
    return getattr(get_global_attribute("current_call_ctx") or CallContext, "training", None)


def default_training() -> bool | None:
    return getattr(CallContext, "training", None)


def set_default_training(flag: bool | None) -> None:
    """Set the `training` flag of every layer that is called without one."""
    CallContext.training = flag  # A context's own flag is an attribute, which hides this one.


@contextmanager
def calling_with(training: Any) -> Iterator[None]:
    """Run layers as if a model had called them with this flag."""
    outer, context = get_global_attribute("current_call_ctx"), CallContext(None)
    context.set_value("training", training)
    set_global_attribute("current_call_ctx", context)
    try:
        yield
    finally:
        set_global_attribute("current_call_ctx", outer)


def model_without_training_flag() -> str | None:
    """The class name of the running model, if `fit` cannot tell it that it is training."""
    layer = getattr(get_global_attribute("current_call_ctx"), "entry_layer", None)
    if isinstance(layer, keras.Model) and not layer._call_has_training_arg:
        return type(layer).__name__
    return None


def _callers() -> list[Any]:
    stack = get_global_attribute("name_scope_stack") or []
    return [scope.caller for scope in stack if scope.caller is not None]


def _running_layers() -> list[keras.Layer]:
    """The layers that are being built or called, outermost first."""
    return [caller for caller in _callers() if isinstance(caller, keras.Layer)]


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
