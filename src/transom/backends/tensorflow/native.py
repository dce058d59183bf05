"""TensorFlow's own convolutions and pools, spelled for a call that they support."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from transom.backends.runtime_size import scalar
from transom.backends.tensorflow.tuning import is_depthwise, padding_name
from transom.geometry.arguments import Size, known
from transom.spec.backend import Array
from transom.spec.call import Call


def run(call: Call, x: Array, other: Array = None, bias: Array = None) -> Array:
    """`other` is the kernel, or the gradient for `conv_kernel_grad`."""
    if call.per_example:
        y = _each_example(call, x, other)
    elif call.rank == 1:
        y = _as_two_axes(call, x, other)
    else:
        y = _OPERATIONS[call.op](call, x, other)
    return y if bias is None else tf.nn.bias_add(y, bias)


def _each_example(call: Call, x: Array, other: Array) -> Array:
    single = replace(call, batch=1, per_example=False)

    def one(pair: tuple[Array, Array]) -> Array:
        if call.op == "conv_kernel_grad":
            return run(single, tf.expand_dims(pair[0], 0), tf.expand_dims(pair[1], 0))
        return tf.squeeze(run(single, tf.expand_dims(pair[0], 0), pair[1]), 0)

    if tf.executing_eagerly():
        return tf.stack([one(pair) for pair in zip(tf.unstack(x), tf.unstack(other))])
    one.autograph_info__ = None  # type: ignore[attr-defined]
    shape = [size if known(size) else None for size in call.result_shape[1:]]
    y = tf.map_fn(one, (x, other), fn_output_signature=tf.TensorSpec(shape, x.dtype))
    # A loop that never ran cannot know the sizes of its results.
    return y if None not in shape else tf.reshape(y, list(map(scalar, call.result_shape)))


def _as_two_axes(call: Call, x: Array, other: Array) -> Array:
    (axis,) = call.axes
    # The depthwise operations want equal strides, and on one element any stride will do.
    stride = axis.stride if is_depthwise(call) else 1
    flat = replace(axis, size=1, window=1, stride=stride, dilation=1, pad=(0, 0), ceil=False)
    features = int(call.op == "conv_kernel_grad")
    other = None if other is None else tf.expand_dims(other, features)
    y = run(replace(call, axes=(flat, axis)), tf.expand_dims(x, 1), other)
    return tf.squeeze(y, 1 - features)


def _spatial(values: Sequence[int]) -> list[int]:
    return [1, *values, 1]


def _settings(call: Call) -> dict[str, Any]:
    settings = {"strides": _spatial([a.stride for a in call.axes]), "padding": padding_name(call)}
    if settings["padding"] == "EXPLICIT":
        settings["explicit_paddings"] = [0, 0, *[n for a in call.axes for n in a.pad], 0, 0]
    return settings


def _depthwise_shape(call: Call) -> list[Size]:
    return [*call.window, call.channels, call.filters // call.channels]


def _conv(call: Call, x: Array, kernel: Array) -> Array:
    if is_depthwise(call):
        kernel = tf.reshape(kernel, _depthwise_shape(call))
        return tf.raw_ops.DepthwiseConv2dNative(input=x, filter=kernel, **_settings(call))
    op = tf.raw_ops.Conv2D if call.rank == 2 else tf.raw_ops.Conv3D
    dilations = _spatial([axis.dilation for axis in call.axes])
    return op(input=x, filter=kernel, dilations=dilations, **_settings(call))


def _conv_transpose(call: Call, x: Array, kernel: Array) -> Array:
    op = tf.raw_ops.Conv2DBackpropInput if call.rank == 2 else tf.raw_ops.Conv3DBackpropInputV2
    sizes = list(map(scalar, call.result_shape))
    return op(input_sizes=sizes, filter=kernel, out_backprop=x, **_settings(call))


def _conv_kernel_grad(call: Call, x: Array, grad: Array) -> Array:
    op = tf.raw_ops.Conv2DBackpropFilter if call.rank == 2 else tf.raw_ops.Conv3DBackpropFilterV2
    shape = list(call.kernel_shape)
    if is_depthwise(call):
        op, shape = tf.raw_ops.DepthwiseConv2dNativeBackpropFilter, _depthwise_shape(call)
    kernel = op(input=x, filter_sizes=shape, out_backprop=grad, **_settings(call))
    return tf.reshape(kernel, call.kernel_shape)


def _avg_pool(call: Call, x: Array, _: None) -> Array:
    if call.rank == 2:
        return tf.raw_ops.AvgPool(value=x, ksize=_spatial(call.window), **_settings(call))
    return tf.raw_ops.AvgPool3D(input=x, ksize=_spatial(call.window), **_settings(call))


def _max_pool(call: Call, x: Array, _: None) -> Array:
    """Right only if all of `x` is above the lowest finite number."""
    if padding_name(call) not in ("SAME", "VALID"):
        # TensorFlow's explicit padding has no second derivative, and LiteRT does not take it.
        pads = [(scalar(a.pad[0]), scalar(a.pad[1] + a.overhang)) for a in call.axes]
        x = tf.pad(x, [(0, 0), *pads, (0, 0)], constant_values=x.dtype.min)
        call = replace(call, axes=tuple([replace(a, pad=(0, 0), ceil=False) for a in call.axes]))
    return tf.raw_ops.MaxPool(input=x, ksize=_spatial(call.window), **_settings(call))


_OPERATIONS = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "conv_kernel_grad": _conv_kernel_grad,
    "avg_pool": _avg_pool,
    "max_pool": _max_pool,
}
