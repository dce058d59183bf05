"""Keras's global settings and names."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import keras

from transom.legacy import scopes
from transom.legacy.native import native


def backend() -> str:
    """The name of the library that Keras runs on."""
    return keras.backend.backend()


def epsilon() -> float:
    """The small number that keeps logarithms and quotients finite."""
    return keras.config.epsilon()


def set_epsilon(value: float) -> None:
    """Set `epsilon`, for Keras too."""
    keras.config.set_epsilon(value)


def floatx() -> str:
    """The name of the default floating dtype."""
    return keras.config.floatx()


def set_floatx(value: str) -> None:
    """Set `floatx`, for Keras too."""
    keras.config.set_floatx(value)


def image_data_format() -> str:
    """The default `data_format`: "channels_last" or "channels_first"."""
    return keras.config.image_data_format()


def set_image_data_format(data_format: str) -> None:
    """Set `image_data_format`, for Keras too."""
    keras.config.set_image_data_format(data_format)


def clear_session() -> None:
    """Reset Keras's global state, the learning phase and the streams of random functions."""
    keras.backend.clear_session()
    scopes.set_default_training(None)
    native.streams.clear()


def get_uid(prefix: str = "") -> int:
    """Count the calls with this prefix, from 1."""
    return keras.backend.get_uid(prefix)


def reset_uids() -> None:
    """Restart the counts of `get_uid`, and the numbers in the names of new layers."""
    scopes.reset_uids()


@contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Prefix the paths of the variables that are made in a `with` block."""
    with ExitStack() as stack:
        for part in filter(None, name.split("/")):  # Keras 3 takes one level at a time.
            stack.enter_context(keras.name_scope(part))
        yield
