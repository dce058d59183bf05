"""PyTorch's convolution and pools on tensors whose axes are in its own order already.

An accelerator finishes a small call in less time than the host needs to permute the tensors to
the canonical order and back.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from transom.backends.torch import convolution, pooling
from transom.backends.torch.bridge import FORMATS, axes_of
from transom.backends.torch.context import without_autocast
from transom.spec import operations as ops
from transom.spec.call import Plan


def shortcut(b: Any, plan: Plan, dtype: str, specs: Sequence[Any]) -> Callable[..., Any] | None:
    """`Backend.shortcut`. Under autocast, the convolution converts its operands by itself."""
    call, given = plan.call, [spec for spec in specs if spec]
    if not _in_own_order(plan) or call.per_example or call.return_indices:
        return None
    native: Callable[..., Tensor]
    if call.op is ops.CONV and all(shape and b.autocast(own) == dtype for shape, own in given):
        native = convolution.conv_in_own_order(call)
    elif call.op in (ops.MAX_POOL, ops.AVG_POOL) and given[0][1] == dtype:
        native = partial(without_autocast, b.context, pooling.pool_in_own_order(b.context, call))
    else:
        return None
    kind = FORMATS.get(b.context.channels_last_ndim, torch.contiguous_format)
    return lambda arrays: native(*arrays).contiguous(memory_format=kind)


def _in_own_order(plan: Plan) -> bool:
    call = plan.call
    pairs = [*zip(plan.inputs, call.op.operands.values()), (plan.result, call.op.result)]
    return not any(plan.spread) and all(
        way.split is None and way.moved is None and way.order == axes_of(form, call, len(way.shape))
        for way, form in pairs
    )
