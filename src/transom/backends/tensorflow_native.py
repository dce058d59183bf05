"""TensorFlow's own convolutions and pools: when they are right, and how they are spelled."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from transom.backends.base import Array, Backend
from transom.backends.runtime_size import scalar
from transom.geometry.arguments import Size, known
from transom.geometry.axis import Axis
from transom.geometry.call import Call
from transom.geometry.padding import named_padding

_CONVOLUTIONS = ("conv", "conv_transpose", "conv_kernel_grad")


def unsupported(call: Call, dtype: str, on_cpu: bool) -> str | None:
    """Why the native operation, or its gradient, would refuse the call or get it wrong."""
    if call.op not in (*_CONVOLUTIONS, "avg_pool"):
        return "TensorFlow has no operation of its own that gets it right"
    if dtype not in ("float32", "float64"):
        return f"TensorFlow's own does not take {dtype}"
    if not 1 <= call.rank <= 3:
        return "TensorFlow's own stops at three spatial axes"
    if 0 in (call.batch, call.channels, call.filters, *call.sizes):
        return "TensorFlow's own gives an empty array the wrong shape"
    if call.pad_mode != "constant" or _padding(call) is None:
        return "TensorFlow's own does not take this padding"
    if any(axis.dilation > 1 for axis in call.axes):
        return "TensorFlow's own does not take this dilation"
    if call.op == "avg_pool":
        if call.rank == 3 or (call.count_padding and _padding(call) != "VALID"):
            return "TensorFlow's own neither counts padding nor exports with three spatial axes"
        return None
    if call.per_example or call.groups > 1:
        return "TensorFlow's own takes one kernel for the whole batch"
    return None


def prefers(call: Call, dtype: str, on_cpu: bool) -> str | None:
    return None


def _padding(call: Call) -> str | None:
    if any(axis.overhang for axis in call.axes):
        return None
    if all(axis.pad == (0, 0) for axis in call.axes):
        return "VALID"
    return "SAME" if all(_is_same(axis) for axis in call.axes) else None


def _is_same(axis: Axis) -> bool:
    size = axis.size if known(axis.size) else None
    same = named_padding("same", size, axis.extent, axis.stride)
    return axis.pad == same and axis.stride <= axis.extent


def run(b: Backend, call: Call, x: Array, other: Array = None, bias: Array = None) -> Array:
    """Compute a supported call. One spatial axis is run as two."""
    lift = call.rank == 1

    def spell(values: Sequence[Size]) -> list[Any]:
        return [1, *[1] * lift, *map(scalar, values), 1]

    def lifted(x: Array, axis: int) -> Array:
        return tf.expand_dims(x, axis) if lift else x

    flat = call.rank < 3
    settings = {"strides": spell([a.stride for a in call.axes]), "padding": _padding(call)}
    x = lifted(x, 1)
    if call.op == "avg_pool":
        y = tf.nn.avg_pool2d(x, spell(call.window), **settings)
    elif call.op == "conv":
        y = (tf.nn.conv2d if flat else tf.nn.conv3d)(x, lifted(other, 0), **settings)
    elif call.op == "conv_transpose":
        shape = [scalar(call.batch), *spell(call.sizes)[1:-1], call.channels]
        op = tf.raw_ops.Conv2DBackpropInput if flat else tf.raw_ops.Conv3DBackpropInputV2
        y = op(input_sizes=shape, filter=lifted(other, 0), out_backprop=x, **settings)
    else:
        shape = [*[1] * lift, *call.kernel_shape]
        op = tf.raw_ops.Conv2DBackpropFilter if flat else tf.raw_ops.Conv3DBackpropFilterV2
        y = op(input=x, filter_sizes=shape, out_backprop=lifted(other, 1), **settings)
    y = y if bias is None else tf.nn.bias_add(y, bias)
    return tf.squeeze(y, int(call.op != "conv_kernel_grad")) if lift else y
