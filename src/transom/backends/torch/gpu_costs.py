"""Where a Triton kernel beats PyTorch's operations. Shapes and settings alone decide it."""

from math import prod

import torch

from transom.backends.torch.context import Context
from transom.spec import operations as ops
from transom.spec.call import Call

#: A call on fewer elements takes the host's time either way, so it is not worth a compilation.
_LEAST_ELEMENTS = 1 << 20


def gains(context: Context, call: Call, dtype: str) -> bool:
    if context.platform != "cuda" or context.traced or torch.version.hip:
        return False
    if call.op is ops.SCATTER_ADD:
        return True  # Its forward call was worth a kernel, and PyTorch's would add in any order.
    return call.batch * prod(call.sizes) * call.channels >= _LEAST_ELEMENTS


def products_gain(context: Context, call: Call, dtype: str) -> bool:
    return gains(context, call, dtype)
