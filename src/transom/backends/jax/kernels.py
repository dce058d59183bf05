"""Transom's kernels as implementations on JAX: which calls they serve, and where they are taken."""

from dataclasses import replace
from functools import partial
from typing import Any

from transom import kernels
from transom.backends.jax import costs, ffi, primitive
from transom.backends.jax.context import Context
from transom.lowering import derivatives
from transom.lowering.padded import padded
from transom.spec import operations as ops
from transom.spec.call import Call
from transom.spec.implementation import Cost, Implementation

#: XLA packs several elements of these into a byte.
_SUB_BYTE = ("int1", "int2", "int4", "uint1", "uint2", "uint4", "float4_e2m1fn")


def _unsupported(kernel: Implementation, context: Context, call: Call, dtype: str) -> str | None:
    if not context.cpu or context.distributed:
        return "the kernels need an array that lies on one CPU device"
    if ffi.version() is None:
        return "the kernels do not know this version of XLA's foreign function interface"
    if not costs.is_fixed(call):
        return "the kernels need known sizes, and some elements"
    if dtype in _SUB_BYTE or dtype.startswith("key"):
        return f"the kernels copy whole bytes, and XLA does not keep {dtype} so"
    reason = kernel.unsupported(context, call, dtype)
    return reason or (None if call.op is ops.REDUCE else derivatives.unsupported(call))


def _gains(context: Context, call: Call, dtype: str) -> bool:
    """Whether any pass gains. Those that do not are lowered to JAX's own operations."""
    if not (context.cpu and costs.is_fixed(call)):
        return False
    adjoints = [ops.adjoint(call, name)[0] for name in call.op.adjoints]
    return any(map(costs.gains, (call, *adjoints)))


def _describe(kernel: Any, b: Any, call: Call, dtype: str) -> str:
    if primitive.wants_kernel(b, call):
        return kernel.describe(b, call, dtype)
    return "JAX's own operations, and Transom's kernels for the gradient"


def serve_products(context: Context, call: Call) -> bool:
    """Whether the products of a call's patches with one another would run on the kernels."""
    usable = (
        context.cpu and not (context.distributed or context.native) and ffi.version() is not None
    )
    products = replace(call, op=ops.CONV_KERNEL_GRAD, filters=call.channels)
    return usable and costs.is_fixed(call) and costs.gains(products)


_KERNELS = [
    each.costing(
        Cost.TUNED,
        _gains,
        run=primitive.apply,
        unsupported=partial(_unsupported, each),
        algorithms=("direct", "winograd"),
        describe=partial(_describe, each),
        delegates=True,
        fuses=False,
        converts=False,
        preparable=False,
    )
    for each in kernels.IMPLEMENTATIONS
]
_PADS = (ops.PATCHES, ops.FOLD, ops.CONV, ops.CONV_TRANSPOSE, ops.CONV_KERNEL_GRAD)

IMPLEMENTATIONS = [
    *_KERNELS,
    *[padded(each).costing(Cost.TUNED, _gains) for each in _KERNELS if each.op in _PADS],
]
