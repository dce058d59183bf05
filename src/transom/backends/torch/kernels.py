"""Transom's kernels as implementations for tensors on a CPU."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from transom import kernels
from transom.backends.torch import autograd, costs, operator
from transom.backends.torch.bridge import in_format, on_canonical
from transom.backends.torch.context import Context, can_launch, can_take_operator
from transom.kernels.cpu.support import FLOATS
from transom.lowering import derivatives
from transom.lowering.padded import padded
from transom.spec import operations as ops
from transom.spec.backend import Runner
from transom.spec.call import Call
from transom.spec.engines import NATIVE
from transom.spec.implementation import Cost, Implementation


def _unsupported(kernel: Implementation, context: Context, call: Call, dtype: str) -> str | None:
    if not context.cpu:
        return "Transom's kernels are for CPUs"
    if context.exported:
        return "an exported graph must run without Transom"
    if context.traced and not context.opaque:
        return "this tracer or tensor subclass could not follow a kernel"
    if context.tracked and dtype not in FLOATS:
        return f"the kernels' gradients are in float32 and float64, not in {dtype}"
    reason = kernel.unsupported(context, call, dtype)
    return reason or (derivatives.unsupported(call) if context.tracked else None)


def _run(run: Runner, b: Any, call: Call, *operands: Any) -> Any:
    given = operands
    if call.op is ops.PATCHES:
        operands = operands[0], _fill(*operands)
    # The context is that of the first operand, and the others may be of any other kind.
    if not (can_take_operator if b.context.traced else can_launch)(operands):
        plain = replace(call, algorithm="direct" if call.algorithm == "direct" else "auto")
        return run(type(b)(b.context, NATIVE), plain, *given)
    call = in_format(call, b.context.channels_last_ndim)
    if b.context.traced:
        return operator.run(b, call, *operands)
    return on_canonical(partial(autograd.apply, run, b), call, operands)


def _fill(x: Tensor, value: Any = 0) -> Tensor | None:
    """The padding's element, or `None` if that is all zero bits."""
    if value is None or isinstance(value, Tensor):  # As `vmap` hands it back.
        return value
    zero = type(value) is int and value == 0
    return None if zero else torch.full((), value, dtype=x.dtype, device="cpu")


_KERNELS = {
    each.op: each.costing(
        Cost.TUNED,
        costs.gains,
        run=_run,
        unsupported=partial(_unsupported, each),
        algorithms=("direct", "winograd"),
        delegates=True,
        fuses=False,
    )
    for each in kernels.IMPLEMENTATIONS
}
_PADDED = (ops.PATCHES, ops.FOLD, ops.CONV, ops.CONV_KERNEL_GRAD)

IMPLEMENTATIONS = [
    *_KERNELS.values(),
    *[padded(_KERNELS[op]).costing(Cost.TUNED, costs.gains) for op in _PADDED],
]
