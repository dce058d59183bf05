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
        eager = tf.executing_eagerly()
        # `tf.device` places operations, wherever their arguments are. In a graph, only a new
        # operation shows that scope; the eager scope is that of the function's caller.
        inner = "" if eager else tf.no_op().device
        outer = tf.__internal__.eager_context.get_device_name()
        kind = _kind(inner) or _kind(outer) or _kind(x.device)
        cpu = kind == "CPU" if kind else not _has_accelerator()
        xla = not eager and tf.__internal__.get_enclosing_xla_context() is not None
        return cls(cpu, eager, xla, _has_onednn())


@cache
def _kind(device: str) -> str | None:
    """Such as "CPU", unless the name leaves that open."""
    return tf.DeviceSpec.from_string(device).device_type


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
