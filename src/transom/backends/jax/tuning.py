"""How JAX computes calls: XLA's own operations, and the lowerings that beat them on a CPU."""

from collections.abc import Callable
from functools import cache, partial
from math import inf, prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from transom.backends.jax import convolution, kernels, windows
from transom.backends.jax.context import Context
from transom.backends.jax.gradients import with_direct_kernel_gradient, with_gradient_of
from transom.geometry.sizes import is_zero, known
from transom.lowering import catalog
from transom.lowering.padded import padded
from transom.spec import operations as ops
from transom.spec.call import Call
from transom.spec.implementation import (
    Cost,
    Implementation,
    Steps,
    Tuning,
    anything,
    by_operation,
    native,
    widen_half,
)

#: A sum of taps has steps for each; past this many, compiling them costs more than they save.
_MOST_TAPS, _MOST_GRADIENT_TAPS = 256, 49
#: Up to this many taps, a windowed reduction beats working one axis at a time.
_MOST_REDUCED_TAPS = 16

_CONV = native(ops.CONV, convolution.conv, convolution.unsupported_conv)
_TRANSPOSE = native(ops.CONV_TRANSPOSE, convolution.transpose, convolution.unsupported_transpose)
_GRAD = native(ops.CONV_KERNEL_GRAD, convolution.kernel_grad, convolution.unsupported_kernel_grad)
_FOLD = native(ops.FOLD, windows.fold, windows.unsupported_fold)
_PADDED_CONV, _PADDED_GRAD = padded(_CONV), padded(_GRAD)
#: What an accelerator sums in float32 by itself, with nothing to round afterwards.
_SUMS_WIDELY = {each.op: each for each in (_PADDED_CONV, _TRANSPOSE, _PADDED_GRAD)}

_DIRECT_GRADIENT = with_gradient_of(catalog.DIRECT, _PADDED_CONV.unsupported)
_DIRECT_KERNEL_GRADIENT = Implementation(
    ops.CONV,
    "native, direct kernel gradient",
    with_direct_kernel_gradient,
    _PADDED_CONV.unsupported,
    delegates=True,
)
_MAXIMA = with_gradient_of(catalog.SEPARABLE_MAX, windows.unsupported_pool)
_SUMS = with_gradient_of(catalog.SEPARABLE_SUM, windows.unsupported_pool)


def _on_cpu(context: Context, call: Call, dtype: str) -> bool:
    return context.cpu


def _suits_loop(context: Context, call: Call, dtype: str) -> bool:
    """A loop over the examples is the fastest way forward, but XLA is slow to differentiate it."""
    alone = context.cpu and context.alone
    return alone and call.per_example and call.groups == 1 and 1 < prod(call.window) <= _MOST_TAPS


def _suits_direct(context: Context, call: Call, dtype: str) -> bool:
    if not context.cpu or prod(call.window) > _MOST_TAPS:
        return False
    unusual = call.channels // call.groups == 1 or dtype not in convolution.FLOATS or call.rank > 3
    return unusual or (call.per_example and not _suits_loop(context, call, dtype))


def _has_slow_kernel_gradient(context: Context, call: Call, dtype: str) -> bool:
    """Whether a product for each tap beats XLA's on a CPU.

    With groups, or with windows that start over a longer stretch than the input, that takes 10 to
    20 times as long.
    """
    if not context.cpu:
        return False
    if call.per_example or call.groups > 1 or call.rank > 2 or prod(call.window) == 1:
        return True
    if not known(*call.sizes):
        return True  # JAX cannot differentiate it in turn, which would need symbolic padding.
    return not call.repeats and any(sum(a.pad) >= a.extent for a in call.axes)


def _suits_direct_kernel_gradient(context: Context, call: Call, dtype: str) -> bool:
    few = prod(call.window) <= _MOST_GRADIENT_TAPS
    return few and _has_slow_kernel_gradient(context, call, dtype)


def _suits_one_product(context: Context, call: Call, dtype: str) -> bool:
    """One product for all phases pads the kernel with zeros, to a multiple of the stride."""
    taps = prod([-(-axis.extent // axis.stride) * axis.stride for axis in call.axes])
    return context.cpu and (3 * taps <= 4 * prod(call.window) or call.phase_count > 16)


def _has_few_taps(context: Context, call: Call, dtype: str) -> bool:
    return context.cpu and prod(call.window) <= _MOST_REDUCED_TAPS


def _maxima_need_gradient(context: Context, call: Call, dtype: str) -> bool:
    if context.cpu:
        return _has_few_taps(context, call, dtype)
    # XLA's gradient goes to the padding if that comes first in a tie at -inf.
    return not all(is_zero(axis.pad[0]) for axis in call.axes)


def _working_dtype(context: Context, call: Call, dtype: str) -> str:
    wide = widen_half(context, call, dtype)
    if context.cpu or wide == dtype:
        return wide
    own = _SUMS_WIDELY.get(call.op) if call.algorithm in ("auto", "native") else None
    keeps = call.op.selects or (own is not None and own.unsupported(context, call, dtype) is None)
    return dtype if keeps else wide


@cache
def _jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=(0, 1))


def _execute(function: Callable[..., Any], b: Any, call: Call, operands: tuple) -> Any:
    """Outside `jit`, each step would be compiled and stored by itself."""
    if call.op is ops.PATCHES:
        x, *fill = operands
        operands = x, *[np.asarray(value, x.dtype) for value in fill]
    return _jitted(function)(b, call, operands)


#: JAX's kernel gradient on a CPU is a product for each tap, and slow to compile.
_STEPS = Steps(matmul_depth=1, matmul_width=inf)
#: Transom's reads its operands where they lie, and so beats even a plain matrix product.
_KERNEL_STEPS = Steps(avoids_matmul=True)

TUNING = Tuning(
    by_operation(
        [
            *kernels.IMPLEMENTATIONS,
            *(_CONV, _TRANSPOSE, _GRAD, _FOLD),
            *(_PADDED_CONV, padded(_TRANSPOSE), _PADDED_GRAD, padded(_FOLD)),
            native(ops.MAX_POOL, windows.max_pool, windows.unsupported_pool),
            native(ops.SUM_POOL, windows.sum_pool, windows.unsupported_pool),
            native(ops.SCATTER_ADD, windows.scatter_add, anything),
            catalog.DIRECT.costing(Cost.TUNED, _suits_direct),
            _DIRECT_GRADIENT.costing(Cost.TUNED, _suits_loop),
            _DIRECT_KERNEL_GRADIENT.costing(Cost.TUNED, _suits_direct_kernel_gradient),
            catalog.SUBKERNEL_MATRIX.costing(Cost.TUNED, _suits_one_product),
            catalog.SUBKERNELS.costing(Cost.TUNED, _on_cpu),
            catalog.DIRECT_GRAD.costing(Cost.TUNED, _has_slow_kernel_gradient),
            _MAXIMA.costing(Cost.TUNED, _maxima_need_gradient),
            _SUMS.costing(Cost.TUNED, _has_few_taps),
            catalog.SEPARABLE_MAX.costing(Cost.TUNED, _on_cpu),
            catalog.SEPARABLE_SUM.costing(Cost.TUNED, _on_cpu),
            catalog.FROM_SUMS.costing(Cost.TUNED),
        ]
    ),
    {
        "relu": jax.nn.relu,
        "relu6": lambda x: jnp.where(x >= 6, 6, jax.nn.relu(x)),  # JAX's makes integers floating.
        "silu": jax.nn.silu,
        "gelu": partial(jax.nn.gelu, approximate=False),
        "hardswish": jax.nn.hard_swish,
        "sigmoid": jax.nn.sigmoid,
        "tanh": jnp.tanh,
        "leaky_relu": jax.nn.leaky_relu,
    },
    _working_dtype,
    _execute,
    lambda context, call, dtype: _KERNEL_STEPS if kernels.serve_products(context, call) else _STEPS,
)
