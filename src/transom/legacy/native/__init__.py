"""The few things that `keras.ops` lacks, in the library that Keras runs on."""

import keras

from transom.legacy.native.base import Native


def _load() -> Native:
    name = keras.backend.backend()
    if name == "tensorflow":
        from transom.legacy.native.on_tensorflow import TensorFlow

        return TensorFlow()
    if name == "jax":
        from transom.legacy.native.on_jax import Jax

        return Jax()
    if name == "torch":
        from transom.legacy.native.on_torch import Torch

        return Torch()
    return Native()


native = _load()
