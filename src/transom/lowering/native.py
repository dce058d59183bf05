"""A backend's native operation, with the steps around it that make it right or faster."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from transom.backends.base import Array, Backend, Runner
from transom.geometry.arguments import product
from transom.geometry.call import Call
from transom.lowering import pooling
from transom.lowering.convolution import add_bias, direct
from transom.lowering.padding import pad_image, unpad


def padded(b: Backend, call: Call, x: Array, *others: Array) -> Array:
    return b.native(call.prepadded(), pad_image(b, call, x), *others)


def patches(b: Backend, call: Call, x: Array, pad_value: object = 0) -> Array:
    return b.native(call.prepadded(), pad_image(b, call, x, pad_value))


def fold(b: Backend, call: Call, x: Array) -> Array:
    return unpad(b, b.native(call.prepadded(), x), call.axes, call.pad_mode)


def conv_transpose(b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None) -> Array:
    # The bias comes last, since the zeros that negative padding appends get it too.
    return add_bias(unpad(b, b.native(call.prepadded(), x, kernel), call.axes), bias)


def with_gradient_of(
    lowering: Callable[..., Array], run: Runner, b: Backend, call: Call, *arrays: Array
) -> Array:
    native = partial(run, b, replace(call, algorithm="native"))
    return b.differentiate_as(native, [partial(lowering, b, call)] * len(arrays), *arrays)


def with_direct_kernel_gradient(
    run: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None
) -> Array:
    native = partial(run, b, replace(call, algorithm="native"))
    return add_bias(b.differentiate_as(native, [native, partial(direct, b, call)], x, kernel), bias)


def checked_max_pool(b: Backend, call: Call, x: Array, by_axes: bool = False) -> Array:
    """The native operation, unless `x` holds one of the values that it gets wrong."""

    def native() -> Array:
        return pool_by_axes(b, call, x) if by_axes else b.native(call, x)

    return b.if_ordinary(x, native, lambda: pooling.max_pool(b, call, x))


def pool_by_axes(b: Backend, call: Call, x: Array) -> Array:
    """Pool each axis on its own, with those before it as batch and those after it as channels."""
    inner = call.channels
    for i, axis in reversed(list(enumerate(call.axes))):
        outer = call.batch * product(call.sizes[:i])
        one = replace(call, batch=outer, channels=inner, filters=inner, axes=(axis,))
        x = b.native(one, b.reshape(x, [outer, axis.size, inner]))
        inner = inner * axis.output_size
    return b.reshape(x, call.result_shape)
