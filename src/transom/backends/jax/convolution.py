"""XLA's convolution and its adjoints, on canonical arrays."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from transom.backends.jax.context import Context
from transom.backends.jax.sharding import is_sharded, on_mesh_of
from transom.geometry.padding import Pair
from transom.geometry.sizes import is_zero, known
from transom.lowering.overflow import too_long_for_eigen
from transom.spec.backend import Array
from transom.spec.call import Call

FLOATS = ("float32", "float64", "float16", "bfloat16")


def unsupported_conv(context: Context, call: Call, dtype: str) -> str | None:
    return _unsupported(context, call, dtype, [axis.pad for axis in call.axes])


def unsupported_transpose(context: Context, call: Call, dtype: str) -> str | None:
    return _unsupported(context, call, dtype, _spread_pads(call))


def unsupported_kernel_grad(context: Context, call: Call, dtype: str) -> str | None:
    if dtype not in FLOATS:
        return "XLA's kernel gradient is for real floating types"
    return unsupported_conv(context, call, dtype)


def _unsupported(context: Context, call: Call, dtype: str, pads: list[Pair]) -> str | None:
    if not context.cpu and (dtype not in FLOATS or call.rank > 3):
        return "XLA convolves real floating types, over at most 3 spatial axes"
    if any(is_zero(n) for n in (call.batch, call.channels, call.filters, *call.sizes)):
        return "XLA's convolution takes no empty axis"
    if call.repeats or not all(known(*pad) and min(pad) >= 0 for pad in pads):
        return "XLA's convolution adds a known number of zeros"
    return too_long_for_eigen(call) if context.cpu else None


def _run(
    operation: Callable[..., Array], b: Any, call: Call, x: Array, other: Array, bias: Array = None
) -> Array:
    """`other` is the kernel, or the gradient for a kernel gradient."""
    operation = partial(operation, b.context.precision)
    if call.per_example:
        y = _each_example(operation, b.context, call, x, other)
    else:
        y = operation(call, x, other)
    return y if bias is None else y + jnp.expand_dims(bias, range(call.rank + 1))


def _each_example(
    operation: Callable[..., Array], context: Context, call: Call, *arrays: Array
) -> Array:
    single, forms = replace(call, batch=1, per_example=False), call.op.operands.values()
    stacked = call.op.result.batched(single)

    def one(example: tuple[Array, ...]) -> Array:
        y = operation(
            single, *[x[None] if f.batched(single) else x for x, f in zip(example, forms)]
        )
        return y[0] if stacked else y

    loops = stacked and context.cpu and context.alone and not is_sharded(arrays[1])
    return lax.map(one, arrays) if loops else jax.vmap(one)(arrays)


def _convolve(precision: str | None, call: Call, x: Array, kernel: Array) -> Array:
    strides, pads = [axis.stride for axis in call.axes], [axis.pad for axis in call.axes]
    return _general(precision, call, x, kernel, strides, pads, None)


def _kernel_gradient(precision: str | None, call: Call, x: Array, grad: Array) -> Array:
    # Inside `shard_map` this zero varies over the devices as the arrays do. The gradient by a
    # kernel that did not would be summed over them.
    zero = jnp.zeros_like(x, shape=()) + jnp.zeros_like(grad, shape=())
    kernel = jnp.broadcast_to(zero, call.kernel_shape)
    return jax.vjp(partial(_convolve, precision, call, x), kernel)[1](grad + zero)[0]


def _transpose(precision: str | None, call: Call, x: Array, kernel: Array) -> Array:
    kernel = jnp.flip(kernel, range(call.rank))
    kernel = kernel.reshape(*kernel.shape[:-1], call.groups, call.filters // call.groups)
    kernel = kernel.swapaxes(-1, -3).reshape(*call.window, -1, call.channels)
    strides = [axis.stride for axis in call.axes]
    return _general(precision, call, x, kernel, [1] * call.rank, _spread_pads(call), strides)


def _spread_pads(call: Call) -> list[Pair]:
    """The padding of a transposed convolution's input, once zeros are put between its elements."""
    return [
        (axis.extent - 1 - axis.pad[0], axis.extent - 1 + axis.size + axis.pad[0] - axis.reach)
        for axis in call.axes
    ]


def _general(
    precision: str | None, call: Call, x: Array, kernel: Array, strides: list[int], pads: list,
    spread: list[int] | None,
) -> Array:  # fmt: skip
    rank, kernel = call.rank, on_mesh_of(x, kernel)
    image = (0, rank + 1, *range(1, rank + 1))
    axes = lax.ConvDimensionNumbers(image, (rank + 1, rank, *range(rank)), image)
    dilation = [axis.dilation for axis in call.axes]
    return lax.conv_general_dilated(
        x, kernel, strides, pads, spread, dilation, axes, call.groups, precision=precision
    )


conv, transpose = partial(_run, _convolve), partial(_run, _transpose)
kernel_grad = partial(_run, _kernel_gradient)
