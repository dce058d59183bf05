"""TensorFlow's own convolutions and pools, spelled for a call that they support."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import tensorflow as tf

from transom.backends.foreign import unconverted
from transom.backends.runtime_size import scalar
from transom.backends.tensorflow.support import is_depthwise, padding_name
from transom.geometry.sizes import Size, known, product
from transom.lowering import pooling
from transom.spec.backend import Array, Runner
from transom.spec.call import Call

#: `spelling(call, *operands)`: an operation on two or three spatial axes, with one kernel at most.
Spelling: TypeAlias = Callable[..., Array]


def _run(spelling: Spelling, b: Any, call: Call, *operands: Array) -> Array:
    b.check_fits(call.result_shape, b.dtype(operands[0]), "The result with its padding")
    y = _at_any_rank(spelling, call, *operands[:2])
    bias = operands[2] if len(operands) > 2 else None
    y = y if bias is None else tf.nn.bias_add(y, bias)
    if spelling is _conv and b.context.onednn and not known(*call.sizes):
        # Should the batch turn out empty, oneDNN returns some other empty shape. With known
        # sizes there is no remedy: the graph optimiser would drop this reshape.
        y = tf.reshape(y, list(map(scalar, call.result_shape)))
    return b.shaped(y, call.result_shape)


def _at_any_rank(spelling: Spelling, call: Call, *arrays: Array) -> Array:
    if call.per_example:
        return _each_example(spelling, call, arrays)
    return _as_two_axes(spelling, call, arrays) if call.rank == 1 else spelling(call, *arrays)


def _each_example(spelling: Spelling, call: Call, arrays: tuple[Array, ...]) -> Array:
    single, forms = replace(call, batch=1, per_example=False), call.op.operands.values()

    @unconverted
    def one(example: tuple[Array, ...]) -> Array:
        operands = [
            tf.expand_dims(x, 0) if f.batched(single) else x for x, f in zip(example, forms)
        ]
        y = _at_any_rank(spelling, single, *operands)
        return tf.squeeze(y, 0) if call.op.result.batched(single) else y

    if tf.executing_eagerly():
        return tf.stack([one(example) for example in zip(*map(tf.unstack, arrays))])
    shape = [size if known(size) else None for size in call.result_shape[1:]]
    y = tf.map_fn(one, arrays, fn_output_signature=tf.TensorSpec(shape, arrays[0].dtype))
    # A loop that never ran cannot know the sizes of its results.
    return y if None not in shape else tf.reshape(y, list(map(scalar, call.result_shape)))


def _as_two_axes(spelling: Spelling, call: Call, arrays: tuple[Array, ...]) -> Array:
    """The new axis is the first spatial one, so it follows the batch where there is one."""
    (axis,), forms = call.axes, call.op.operands.values()
    # The depthwise operations want equal strides, and on one element any stride will do.
    stride = axis.stride if is_depthwise(call) else 1
    flat = replace(axis, size=1, window=1, stride=stride, dilation=1, pad=(0, 0), ceil=False)
    operands = [tf.expand_dims(x, int(form.batched(call))) for x, form in zip(arrays, forms)]
    y = spelling(replace(call, axes=(flat, axis)), *operands)
    return tf.squeeze(y, int(call.op.result.batched(call)))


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


def _avg_pool(call: Call, x: Array) -> Array:
    if call.rank == 2:
        return tf.raw_ops.AvgPool(value=x, ksize=_spatial(call.window), **_settings(call))
    return tf.raw_ops.AvgPool3D(input=x, ksize=_spatial(call.window), **_settings(call))


def _max_pool(call: Call, x: Array) -> Array:
    """Right only if all of `x` is above the lowest finite number."""
    if padding_name(call) not in ("SAME", "VALID"):
        # TensorFlow's explicit padding has no second derivative, and LiteRT does not take it.
        pads = [(scalar(a.pad[0]), scalar(a.pad[1] + a.overhang)) for a in call.axes]
        x = tf.pad(x, [(0, 0), *pads, (0, 0)], constant_values=x.dtype.min)
        call = replace(call, axes=tuple([replace(a, pad=(0, 0), ceil=False) for a in call.axes]))
    return tf.raw_ops.MaxPool(input=x, ksize=_spatial(call.window), **_settings(call))


conv, transpose = partial(_run, _conv), partial(_run, _conv_transpose)
kernel_grad = partial(_run, _conv_kernel_grad)
avg_pool, max_pool = partial(_run, _avg_pool), partial(_run, _max_pool)


def by_axes(pool: Runner, b: Any, call: Call, x: Array) -> Array:
    """Pool each axis on its own, with those before it as batch and those after it as channels."""
    inner = call.channels
    for i, axis in reversed(list(enumerate(call.axes))):
        outer = call.batch * product(call.sizes[:i])
        one = replace(call, batch=outer, channels=inner, filters=inner, axes=(axis,))
        x = pool(b, one, b.reshape(x, [outer, axis.size, inner]))
        inner = inner * axis.output_size
    return b.reshape(x, call.result_shape)


def checked(maxima: Runner, b: Any, call: Call, x: Array) -> Array:
    """`maxima`, unless `x` holds a NaN or a lowest value, which TensorFlow's own gets wrong."""
    # The minimum of anything and NaN is NaN, but not under XLA, which may yet compile a graph.
    ordinary = tf.reduce_min(x) > x.dtype.min if b.eager else tf.reduce_all(x > x.dtype.min)
    # oneDNN's gradient is ten times faster, but serves only a pooling outside the branches.
    # It ends the process on an empty array, which an unknown size might turn out to be.
    early = maxima(b, call, x) if x.shape.is_fully_defined() else None
    b.rarely_run = True  # Of the two branches, only the lowering slices.
    result = tf.cond(
        ordinary,
        lambda: maxima(b, call, x) if early is None else early,
        lambda: pooling.max_pool(b, call, x),
    )
    b.rarely_run = False
    return result
