"""The learning phase: Keras 2's one flag for whether layers are training."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from transom.legacy import scopes
from transom.legacy.arguments import is_tensor


class _Phase(keras.KerasTensor):
    """The phase as an input of `K.function`. Read as a number it is 0, as in eager Keras 2."""

    def __bool__(self) -> bool:
        return False

    def __int__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, int) and other == 0)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = keras.KerasTensor.__hash__


PHASE = _Phase((), "bool", name="keras_learning_phase")


def learning_phase() -> Any:
    """1 in training and 0 otherwise, inside a layer or once the phase has been set.

    Elsewhere it is a symbolic tensor, which can be an input of `function`.
    """
    training = scopes.training()
    if training is None:
        return 0 if scopes.in_call() else PHASE
    return training if is_tensor(training) else int(training)


def set_learning_phase(value: Any) -> None:
    """Set the `training` flag of every call that is given none. `fit` and `predict` give one."""
    if value is not PHASE and value not in (0, 1):
        raise ValueError(f"value={value!r} is no learning phase. Give 1 to train, or 0 to test.")
    scopes.set_default_training(None if value is PHASE else bool(value))


@contextmanager
def learning_phase_scope(value: Any) -> Iterator[None]:
    """`set_learning_phase` for the length of a `with` block."""
    before = scopes.default_training()
    set_learning_phase(value)
    try:
        yield
    finally:
        scopes.set_default_training(before)
