"""The circumstances of a TensorFlow call."""

from dataclasses import dataclass
from functools import cache

import tensorflow as tf

from transom.spec.backend import Array


@dataclass(frozen=True)
class Context:
    """Where a call will run."""

    cpu: bool = True
    eager: bool = True
    xla: bool = False
    onednn: bool = False

    @classmethod
    def of(cls, x: Array) -> "Context":
        cpu = "CPU" in x.device.upper() if x.device else not _has_accelerator()
        eager = tf.executing_eagerly()
        xla = not eager and tf.__internal__.get_enclosing_xla_context() is not None
        return cls(cpu, eager, xla, _has_onednn())


@cache
def _has_accelerator() -> bool:
    """Whether an operation that names no device will be placed off the CPU."""
    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())


@cache
def _has_onednn() -> bool:
    try:
        # No public function tells. Should this one go, the lowerings serve instead.
        from tensorflow.python.util._pywrap_util_port import IsMklEnabled
    except ImportError:
        return False
    return IsMklEnabled()
