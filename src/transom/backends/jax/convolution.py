"""XLA's convolution and its adjoints, on canonical arrays."""

from dataclasses import replace
from functools import partial
from math import prod

import jax
import jax.numpy as jnp
from jax import lax

from transom.backends.jax.context import Context
from transom.backends.jax.sharding import is_sharded, on_mesh_of
from transom.geometry.arguments import known
from transom.geometry.padding import Pair
from transom.spec.backend import Array
from transom.spec.call import Call

_FLOATS = ("float32", "float64", "float16", "bfloat16")
#: A sum of taps has steps for each; past this many, compiling them costs more than they save.
_MOST_TAPS, _MOST_GRADIENT_TAPS = 256, 49


def unsupported(context: Context, call: Call, dtype: str) -> str | None:
    if not context.cpu and (dtype not in _FLOATS or call.rank > 3):
        return "XLA convolves real floating types, over at most 3 spatial axes"
    if call.op == "conv_kernel_grad" and dtype not in _FLOATS:
        return "XLA's kernel gradient is for real floating types"
    if any(known(n) and n == 0 for n in (call.batch, call.channels, call.filters, *call.sizes)):
        return "XLA's convolution takes no empty axis"
    pads = _spread_pads(call) if call.op == "conv_transpose" else [a.pad for a in call.axes]
    if call.pad_mode != "constant" or not all(known(*pad) and min(pad) >= 0 for pad in pads):
        return "XLA's convolution adds a known number of zeros"
    return None


def prefers(context: Context, call: Call, dtype: str) -> str | None:
    if not context.cpu:
        return None
    taps, depth = prod(call.window), call.channels // call.groups
    if call.op == "conv_transpose":
        # One product for all phases pads the kernel with zeros, to a multiple of the stride.
        padded = prod([-(-a.extent // a.stride) * a.stride for a in call.axes])
        phases = prod([len(axis.phases()) for axis in call.axes])
        return "subkernel_matrix" if 3 * padded <= 4 * taps or phases > 16 else "subkernels"
    if call.op == "conv_kernel_grad":
        return None if _has_fast_kernel_gradient(call) else "direct"
    if taps > _MOST_TAPS:
        return None
    served = unsupported(context, call.prepadded(), dtype) is None
    if depth == 1 or dtype not in _FLOATS or call.rank > 3 or not served:
        return "direct"
    if call.per_example:
        # A loop over the examples is the fastest way forward, but XLA is slow to differentiate it.
        loops = context.alone and taps > 1 and call.groups == 1
        return "native, direct gradient" if loops else "direct"
    plain = _has_fast_kernel_gradient(call) or taps > _MOST_GRADIENT_TAPS
    return None if plain else "native, direct kernel gradient"


def _has_fast_kernel_gradient(call: Call) -> bool:
    """Whether XLA's beats a product for each tap on a CPU.

    With groups, or with windows that start over a longer stretch than the input, it takes 10 to
    20 times as long.
    """
    if call.per_example or call.groups > 1 or call.rank > 2 or prod(call.window) == 1:
        return False
    if not known(*call.sizes):
        return False  # JAX cannot differentiate it in turn, which would need symbolic padding.
    if call.pad_mode != "constant":
        return True
    return all(sum(axis.pad) < axis.extent for axis in call.axes)


def run(context: Context, call: Call, x: Array, other: Array, bias: Array = None) -> Array:
    if call.per_example:
        one = partial(run, context, replace(call, batch=1, per_example=False))
        if call.op == "conv_kernel_grad":
            return jax.vmap(one)(x[:, None], other[:, None])
        if context.cpu and context.alone and not is_sharded(other):
            return lax.map(lambda pair: one(pair[0], pair[1], bias), (x[:, None], other))[:, 0]
        return jax.vmap(lambda x, kernel: one(x, kernel, bias))(x[:, None], other)[:, 0]
    if call.op == "conv_kernel_grad":
        return _kernel_gradient(call, x, other)
    y = _convolve(call, x, other) if call.op == "conv" else _transpose(call, x, other)
    return y if bias is None else y + jnp.expand_dims(bias, range(call.rank + 1))


def _convolve(call: Call, x: Array, kernel: Array) -> Array:
    strides, pads = [axis.stride for axis in call.axes], [axis.pad for axis in call.axes]
    return _general(call, x, kernel, strides, pads, None)


def _kernel_gradient(call: Call, x: Array, grad: Array) -> Array:
    # Inside `shard_map` this zero varies over the devices as the arrays do. The gradient by a
    # kernel that did not would be summed over them.
    zero = jnp.zeros_like(x, shape=()) + jnp.zeros_like(grad, shape=())
    kernel = jnp.broadcast_to(zero, call.kernel_shape)
    return jax.vjp(partial(_convolve, call, x), kernel)[1](grad + zero)[0]


def _transpose(call: Call, x: Array, kernel: Array) -> Array:
    kernel = jnp.flip(kernel, range(call.rank))
    kernel = kernel.reshape(*kernel.shape[:-1], call.groups, call.filters // call.groups)
    kernel = kernel.swapaxes(-1, -3).reshape(*call.window, -1, call.channels)
    strides = [axis.stride for axis in call.axes]
    return _general(call, x, kernel, [1] * call.rank, _spread_pads(call), strides)


def _spread_pads(call: Call) -> list[Pair]:
    """The padding of a transposed convolution's input, once zeros are put between its elements."""
    return [
        (axis.extent - 1 - axis.pad[0], axis.extent - 1 + axis.size + axis.pad[0] - axis.reach)
        for axis in call.axes
    ]


def _general(
    call: Call, x: Array, kernel: Array, strides: list[int], pads: list, spread: list[int] | None
) -> Array:
    rank, kernel = call.rank, on_mesh_of(x, kernel)
    image = (0, rank + 1, *range(1, rank + 1))
    axes = lax.ConvDimensionNumbers(image, (rank + 1, rank, *range(rank)), image)
    dilation = [axis.dilation for axis in call.axes]
    return lax.conv_general_dilated(x, kernel, strides, pads, spread, dilation, axes, call.groups)
