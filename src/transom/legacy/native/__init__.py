"""The few things that `keras.ops` lacks, in the library that Keras runs on."""

import keras

from transom.legacy.native.base import Native


def _load() -> Native:
    name = keras.backend.backend()
    if name == "tensorflow":
        from transom.legacy.native.on_tensorflow import TensorFlowNative

        return TensorFlowNative()
    if name == "jax":
        from transom.legacy.native.on_jax import JaxNative

        return JaxNative()
    if name == "torch":
        from transom.legacy.native.on_torch import TorchNative

        return TorchNative()
    return Native()


native = _load()
