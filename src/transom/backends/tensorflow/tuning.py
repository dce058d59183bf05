"""When TensorFlow's own operations are right, and which lowering runs where they are not."""

from dataclasses import dataclass
from functools import cache
from math import prod

import tensorflow as tf

from transom.backends.graph import MOST_TRACED_TAPS
from transom.geometry.arguments import known, product
from transom.geometry.axis import Axis
from transom.geometry.padding import named_padding
from transom.spec.backend import Array
from transom.spec.call import Call

_CONVOLUTIONS = ("conv", "conv_transpose", "conv_kernel_grad")
#: Up to this many groups are convolved one by one.
_MOST_GROUPS = 64
#: Up to this many channels and taps a side, patches are cut fastest as whole planes.
_MOST_PLANE_CHANNELS, _MOST_PLANES = 7, 15
#: The multiply-adds of one example that outweigh a turn of a loop.
_LEAST_LOOPED_WORK = 200_000
#: From this many windows over each element on, pooling one axis at a time is faster on a CPU.
_WIDE = {"avg_pool": 64, "max_pool": 16}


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


def padding_name(call: Call) -> str | None:
    """TensorFlow's name for the call's padding."""
    if call.pad_mode != "constant" or any(axis.overhang for axis in call.axes):
        return None
    if all(axis.pad == (0, 0) for axis in call.axes):
        return "VALID"
    if all(_is_same(axis) for axis in call.axes):
        return "SAME"
    added = all(known(*axis.pad) and min(axis.pad) >= 0 for axis in call.axes)
    return "EXPLICIT" if added else None


def _is_same(axis: Axis) -> bool:
    size = axis.size if known(axis.size) else None
    # With gaps between the windows, some of TensorFlow's kernels crop.
    fits = axis.stride <= axis.extent or axis.size == 1
    return fits and axis.pad == named_padding("same", size, axis.extent, axis.stride)


def is_depthwise(call: Call) -> bool:
    """Whether TensorFlow's depthwise operations fit the call."""
    first = call.axes[0].stride
    plain = all(axis.stride == first and axis.dilation == 1 for axis in call.axes)
    fits = plain and call.rank < 3 and call.op != "conv_transpose"
    return fits and 1 < call.groups == call.channels


def unsupported(context: Context, call: Call, dtype: str) -> str | None:
    """Why the native operation, or its gradient, would refuse the call or get it wrong."""
    if call.op not in (*_CONVOLUTIONS, "avg_pool"):
        return "TensorFlow has no operation of its own that always gets it right"
    if reason := _unfit_arrays(call, dtype):
        return reason
    padding = padding_name(call)
    if padding is None or (padding == "EXPLICIT" and (call.op != "conv" or call.rank == 3)):
        return "TensorFlow's own does not take this padding"
    dilated = any(axis.dilation > 1 for axis in call.axes)
    if call.op == "avg_pool":
        if dilated or (call.count_padding and padding != "VALID"):
            return "TensorFlow's own neither dilates nor counts padding"
        if padding == "SAME" and not all(known(a.size) and a.window <= a.size for a in call.axes):
            return "TensorFlow's own has the wrong gradient for a window longer than its axis"
        return "TensorFlow's own lacks float64" if call.rank == 3 and dtype == "float64" else None
    if is_depthwise(call):
        return None
    if dilated or call.groups > 1:
        onednn = context.onednn and dtype == "float32" and padding != "EXPLICIT"
        if call.op != "conv" or call.rank == 3 or not (onednn or context.xla or not context.cpu):
            return "TensorFlow's own, or its gradient, lacks this dilation or these groups here"
    return None


def _unfit_arrays(call: Call, dtype: str) -> str | None:
    if dtype not in ("float32", "float64"):
        return f"TensorFlow's own does not take {dtype}"
    if not 1 <= call.rank <= 3:
        return "TensorFlow's own takes one to three spatial axes"
    if 0 in (call.batch, call.channels, call.filters, *call.sizes):
        return "TensorFlow's own gives an empty array the wrong shape"
    return None


def prefers(context: Context, call: Call, dtype: str) -> str | None:
    """The lowering to run, if not the native operation or else the default one."""
    if call.op in ("patches", "fold"):
        if context.xla or not call.rank:
            return None  # XLA fuses slices, and its scatter is slow.
        return "planes" if _suits_planes(call) else "flat"
    if call.op == "max_pool":
        if context.xla or not _suits_max_pool(call, dtype):
            return None
        # On three axes at once, TensorFlow gives every element of a tie the whole gradient.
        apart = call.rank == 3 or (context.cpu and _is_wide(call))
        return "checked native by axes" if apart else "checked native"
    if call.op == "avg_pool" and context.cpu:
        if _is_wide(call) and not context.xla and unsupported(context, call, dtype) is None:
            return "native by axes"
        # LiteRT has no pooling of three axes.
        return "separable" if call.rank == 3 or _is_wide(call) else None
    return _prefers_convolution(context, call, dtype) if call.op in _CONVOLUTIONS else None


def _suits_planes(call: Call) -> bool:
    narrow = known(call.channels) and 0 < call.channels <= _MOST_PLANE_CHANNELS
    return narrow and all(a.stride == 1 and a.window <= _MOST_PLANES for a in call.axes)


def _is_wide(call: Call) -> bool:
    return prod([axis.window / axis.stride for axis in call.axes]) >= _WIDE[call.op]


def _suits_max_pool(call: Call, dtype: str) -> bool:
    if call.return_indices or _unfit_arrays(call, dtype):
        return False
    return prod(call.window) > 1 and all(_suits_max_pool_axis(axis) for axis in call.axes)


def _suits_max_pool_axis(axis: Axis) -> bool:
    """Whether there is just padding to add, and every window holds some of the input."""
    if axis.dilation > 1 or (axis.ceil and not known(axis.size)):
        return False
    return not known(*axis.pad) or 0 <= min(axis.pad) <= max(axis.pad) < axis.window


def _is_too_small_to_loop(context: Context, call: Call) -> bool:
    """The native operation takes one kernel, so a batch of them needs a loop over the examples."""
    if not context.cpu:
        return True  # An accelerator wants the whole batch at once.
    work = product([*call.positions, *call.kernel_shape[1:]])
    return known(work) and work < _LEAST_LOOPED_WORK


def _prefers_convolution(context: Context, call: Call, dtype: str) -> str | None:
    taps = prod(call.window)
    if None in [unsupported(context, form, dtype) for form in (call, call.prepadded())]:
        looped = call.per_example and call.op != "conv_transpose" and taps <= MOST_TRACED_TAPS
        return "direct" if looped and _is_too_small_to_loop(context, call) else None
    dilated = any(axis.dilation > 1 for axis in call.axes)
    if call.op == "conv_transpose":
        phases = prod([len(axis.phases()) for axis in call.axes])
        return "subkernel_matrix" if phases > 4 and (not dilated or phases > 64) else None
    if not _unfit_arrays(call, dtype):
        if call.op == "conv" and dilated and not call.per_example:
            return "space to batch"
        narrow = call.groups == call.channels and taps <= MOST_TRACED_TAPS
        if not dilated and 1 < call.groups <= _MOST_GROUPS and not narrow:
            return "groups"
    return "rows" if taps > MOST_TRACED_TAPS and not context.eager else None
