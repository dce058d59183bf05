"""Transom's kernels as implementations for tensors: Numba's on a CPU, Triton's on a GPU."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from transom import kernels
from transom.backends.torch import autograd, costs, operator
from transom.backends.torch.bridge import in_format, is_tracked, launch, on_canonical
from transom.backends.torch.context import Context, can_launch, can_take_operator, is_ordinary
from transom.kernels.cpu.support import FLOATS
from transom.kernels.triton import support as triton
from transom.lowering import derivatives
from transom.lowering.padded import padded
from transom.lowering.separable import by_axes
from transom.spec import operations as ops
from transom.spec.backend import Runner
from transom.spec.call import Call
from transom.spec.engines import NATIVE
from transom.spec.implementation import Cost, Implementation


def _unsupported(kernel: Implementation, context: Context, call: Call, dtype: str) -> str | None:
    if not context.cpu:
        return "this kernel is for CPUs"
    if context.exported:
        return "an exported graph must run without Transom"
    if context.traced and not context.opaque:
        return "this tracer or tensor subclass could not follow a kernel"
    if context.traced and call.statistic is not None:
        return "the operator that tracers see has no arguments for a statistic"
    if context.tracked and dtype not in FLOATS:
        return f"the kernels' gradients are in float32 and float64, not in {dtype}"
    reason = kernel.unsupported(context, call, dtype)
    return reason or (derivatives.unsupported(call) if context.tracked else None)


def _unsupported_on_gpu(context: Context, call: Call, dtype: str) -> str | None:
    if context.platform != "cuda":
        return "this kernel is for GPUs that Triton runs on"
    if context.traced:
        return "a traced graph is left to its compiler"
    reason = derivatives.unsupported(call) if context.tracked else None
    return reason or triton.unsupported(call, dtype)


def _run(run: Runner, b: Any, call: Call, *operands: Any) -> Any:
    given = operands
    if call.op is ops.PATCHES:
        operands = operands[0], _fill(*operands)
    # The context is that of the first operand, and the others may be of any other kind.
    traced, cpu = b.context.traced, b.context.cpu
    if not (can_take_operator(operands) if traced else can_launch(operands, cpu)):
        return _run_natively(run, type(b)(b.context, NATIVE), call, *given)
    call = in_format(call, b.context.channels_last_ndim)
    if traced:
        return operator.run(b, call, *operands)
    return on_canonical(partial(autograd.apply, run, b), call, operands)


def _run_natively(run: Runner, b: Any, call: Call, x: Tensor, *others: Any) -> Any:
    call = replace(call, algorithm="direct" if call.algorithm == "direct" else "auto")
    if x.itemsize > 2 or call.op in (ops.PATCHES, ops.REDUCE) or call.op.selects:
        return run(b, call, x, *others)
    # A GPU kernel sums half precision in single.
    return run(b, call, x.float(), *others).to(x.dtype)


def _separates(context: Context, call: Call, dtype: str) -> str | None:
    if not (context.cpu and context.plain) or context.tracked:
        return "its kernel is for plain tensors on a CPU that need no gradient"
    return kernels.SEPARABLE.unsupported(context, call, dtype)


def _run_separable(run: Runner, b: Any, call: Call, x: Tensor, taps: Tensor) -> Tensor:
    if is_tracked([taps]) or not is_ordinary([x, taps]):
        return by_axes(run, b, call, x, taps)
    call = in_format(call, b.context.channels_last_ndim)
    return on_canonical(lambda call, *tensors: launch(call, tensors), call, (x, taps))


def _fill(x: Tensor, value: Any = 0) -> Tensor | None:
    """The padding's element, or `None` if that is all zero bits."""
    if value is None or isinstance(value, Tensor):  # As `vmap` hands it back.
        return value
    zero = type(value) is int and value == 0
    return None if zero else torch.full((), value, dtype=x.dtype, device=x.device)


_KERNELS = {
    each.op: each.costing(
        Cost.TUNED,
        costs.gains,
        run=_run,
        unsupported=partial(_unsupported, each),
        algorithms=("direct", "winograd"),
        delegates=True,
        fuses=False,
        converts=False,
    )
    for each in kernels.IMPLEMENTATIONS
}
_GPU_KERNELS = {
    op: Implementation(
        op, "Triton kernel", _run, _unsupported_on_gpu, Cost.ON_REQUEST,
        delegates=True, compiled=True, preparable=True, widens=True,
        describe=lambda b, call, dtype: "Transom's Triton kernel",
    )
    for op in triton.OPERATIONS
}  # fmt: skip
_PADDED = (ops.PATCHES, ops.FOLD, ops.CONV, ops.CONV_TRANSPOSE, ops.CONV_KERNEL_GRAD)
_PADDED_ON_GPU = (ops.PATCHES, ops.FOLD, ops.REDUCE)

IMPLEMENTATIONS = [
    *_KERNELS.values(),
    *[padded(_KERNELS[op]).costing(Cost.TUNED, costs.gains) for op in _PADDED],
    kernels.SEPARABLE.costing(
        Cost.TUNED, run=_run_separable, unsupported=_separates, delegates=True, converts=False
    ),
    *_GPU_KERNELS.values(),
    *[padded(_GPU_KERNELS[op]).costing(Cost.ON_REQUEST) for op in _PADDED_ON_GPU],
]
