"""The switch between Keras 2's two sources of random numbers, of which Keras 3 has neither."""

from typing import NoReturn

__all__ = [
    "disable_tf_random_generator",
    "enable_tf_random_generator",
    "is_tf_random_generator_enabled",
]


def is_tf_random_generator_enabled() -> bool:
    """False: no layer draws from a `tf.random.Generator`."""
    return False


def disable_tf_random_generator() -> None:
    """Do nothing, since it is never enabled."""


def enable_tf_random_generator() -> NoReturn:
    """Refuse: `keras.random.SeedGenerator` does this now."""
    raise NotImplementedError(
        "Keras 3 does not use tf.random.Generator. Its layers keep their random state in a "
        "keras.random.SeedGenerator, which keras.utils.set_random_seed makes repeatable."
    )
