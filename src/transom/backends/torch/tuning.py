"""How PyTorch computes calls: its own operations, and the lowerings that beat them on a CPU."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import torch
from torch.nn import functional

from transom.backends import onednn
from transom.backends.torch import convolution, gpu, kernels, patches, pooling
from transom.backends.torch.context import Context, without_autocast
from transom.lowering import catalog
from transom.lowering.padded import padded
from transom.lowering.subsampled import subsampled
from transom.spec import operations as ops
from transom.spec.call import Call
from transom.spec.dtypes import HALF
from transom.spec.implementation import Cost, Steps, Tuning, anything, by_operation, native

#: PyTorch stores these but cannot compare them.
_COMPARED_AS = {"uint16": "int32", "uint32": "int64"}
#: Past this many strides in a window, doubling beats visiting each tap.
_WIDE_MAXIMA, _WIDE_SUMS = 6, 24

_PADDABLE = [
    native(ops.PATCHES, patches.patches, patches.unsupported),
    native(ops.FOLD, patches.fold, patches.unsupported),
    native(ops.CONV, convolution.conv, convolution.unsupported_conv),
    native(ops.CONV_TRANSPOSE, convolution.transpose, convolution.unsupported_transpose),
    native(ops.CONV_KERNEL_GRAD, convolution.kernel_grad, convolution.unsupported_kernel_grad),
]
# There is no `max_unpool` here, because PyTorch's lets any of equal indices win.
_POOLS = [
    native(ops.MAX_POOL, pooling.max_pool, pooling.unsupported),
    native(ops.AVG_POOL, pooling.avg_pool, pooling.unsupported),
    native(ops.SUM_POOL, pooling.sum_pool, pooling.unsupported_sums),
    native(ops.ADAPTIVE_AVG_POOL, pooling.adaptive_avg_pool, pooling.unsupported_adaptive),
    native(ops.ADAPTIVE_MAX_POOL, pooling.adaptive_max_pool, pooling.unsupported_adaptive),
]
#: Window sums are left out: they go on to be rooted or quantized, and a half might not hold them.
_SUMS_WIDELY = {n.op.name: n.unsupported for n in (*_PADDABLE, *_POOLS) if n.op is not ops.SUM_POOL}


def _suits_blocks(widest: int, context: Context, call: Call, dtype: str) -> bool:
    """With no gradient to record, elementwise steps beat a pooling that is not vectorised.

    And doubling beats any that visits each tap of a wide window.
    """
    if context.tracked or not pooling.is_tuned(context, call):
        return False
    wide = any(axis.window > widest * axis.stride for axis in call.axes)
    return wide or call.channels < pooling.VECTOR or bool(pooling.unsupported(context, call, dtype))


def _pools_by_axes(context: Context, call: Call, dtype: str) -> bool:
    """Then sums are taken, since a mean of means would round once for each axis."""
    apart = pooling.is_tuned(context, call) and pooling.separates(call)
    return apart and pooling.unsupported(context, call, dtype) is None


def _keeps_half(context: Context, call: Call, dtype: str) -> bool:
    """Whether the call sums nothing, or runs natively and sums in float32 all the same."""
    if call.op.selects:
        return not context.cpu or not context.tracked
    on_onednn = call.op is ops.CONV and dtype == "bfloat16"
    if context.cpu and (not on_onednn or onednn.multiplies_channels(call)):
        return False
    unsupported = _SUMS_WIDELY.get(call.op.name)
    if unsupported is None or call.algorithm not in ("auto", "native"):
        return False
    # Padding beforehand rounds nothing, unlike adding up the padding of a result.
    exact = call.prepadded() if call.op.convolves and not call.op.transposed else call
    return unsupported(context, exact, dtype) is None


def _working_dtype(context: Context, call: Call, dtype: str) -> str:
    if dtype in HALF:
        return dtype if _keeps_half(context, call, dtype) else "float32"
    if dtype == "uint64":
        raise TypeError(
            "x has dtype uint64, which PyTorch cannot compare. Convert it with x.long()."
        )
    return _COMPARED_AS.get(dtype, dtype)


def _execute(function: Callable[..., Any], b: Any, call: Call, operands: tuple) -> Any:
    return without_autocast(b.context, function, b, call, operands)


def _steps(context: Context, call: Call, dtype: str) -> Steps:
    if context.traced:
        return Steps()
    in_place = not context.tracked
    if not context.cpu:
        many = 1 << 20
        return Steps(
            False, many, in_place=in_place, mirrored_rows=many, patch_products=gpu.patch_products
        )
    unfolds = dtype == "float64" or call.rank > 2
    return Steps(False, 1 << 14, 3 * 10**7, in_place, unfolds, matmul_width=inf if unfolds else 3)


TUNING = Tuning(
    by_operation(
        [
            *kernels.IMPLEMENTATIONS,
            *_PADDABLE,
            *map(padded, _PADDABLE),
            *[subsampled(each) for each in _PADDABLE if each.op.convolves],
            *_POOLS,
            native(ops.SCATTER_ADD, pooling.scatter_add, anything),
            catalog.MAX_IN_BLOCKS.costing(Cost.TUNED, partial(_suits_blocks, _WIDE_MAXIMA)),
            catalog.AVG_IN_BLOCKS.costing(Cost.TUNED, partial(_suits_blocks, _WIDE_SUMS)),
            catalog.SUM_IN_BLOCKS.costing(Cost.TUNED, partial(_suits_blocks, _WIDE_SUMS)),
            catalog.FROM_SUMS.costing(Cost.TUNED, _pools_by_axes),
        ]
    ),
    {
        "relu": torch.relu,
        "relu6": functional.relu6,
        "silu": functional.silu,
        "gelu": functional.gelu,
        "hardswish": functional.hardswish,
        "sigmoid": torch.sigmoid,
        "tanh": torch.tanh,
        "leaky_relu": functional.leaky_relu,
    },
    _working_dtype,
    _execute,
    _steps,
)
