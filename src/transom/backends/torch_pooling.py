"""PyTorch's pooling, on canonical arrays."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from transom.backends.torch_context import FLOATS, Context, channels_first, channels_last
from transom.geometry.arguments import known
from transom.geometry.axis import Axis
from transom.geometry.call import Call

_MAX = (functional.max_pool1d, functional.max_pool2d, functional.max_pool3d)
_AVG = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)
_ADAPTIVE_MAX = (
    functional.adaptive_max_pool1d,
    functional.adaptive_max_pool2d,
    functional.adaptive_max_pool3d,
)
_ADAPTIVE_AVG = (
    functional.adaptive_avg_pool1d,
    functional.adaptive_avg_pool2d,
    functional.adaptive_avg_pool3d,
)


def unsupported(context: Context, call: Call, dtype: str) -> str | None:
    if call.op in ("max_unpool", "sum_pool"):
        return "PyTorch has no operation of its own for it"
    if call.rank > 3 or dtype not in FLOATS:
        return "PyTorch pools floats, over at most 3 spatial axes"
    if any(known(size) and size == 0 for size in (call.batch, call.channels, *call.sizes)):
        return "PyTorch's pooling takes no empty axis"
    if call.bins:
        if context.exported or not known(*call.sizes, *call.positions):
            return "PyTorch's adaptive pooling does not export, and fixes traced sizes"
        return None
    for axis in call.axes:
        if not _fits(call, axis):
            return "PyTorch's pooling cannot pad or dilate so"
    return None


def _fits(call: Call, axis: Axis) -> bool:
    low, high = axis.pad
    if not (known(low, high) and low == high and 0 <= low <= axis.window // 2):
        return False
    if call.op == "avg_pool" and axis.dilation > 1:
        return False
    if axis.ceil or (low and (axis.dilation > 1 or (call.op == "avg_pool" and call.rank == 3))):
        return known(axis.size) and axis.size >= axis.extent
    return True


def keeps_half(context: Context, call: Call, dtype: str) -> bool:
    return not context.cpu and unsupported(context, call, dtype) is None


def run(context: Context, call: Call, x: Tensor) -> Any:
    x, index = channels_first(x), call.rank - 1
    stride, padding = [a.stride for a in call.axes], [a.pad[0] for a in call.axes]
    ceil = any(axis.ceil for axis in call.axes)
    if call.op == "adaptive_avg_pool":
        y = _ADAPTIVE_AVG[index](x, call.positions)
    elif call.op == "adaptive_max_pool":
        y = _ADAPTIVE_MAX[index](x, call.positions, return_indices=call.return_indices)
    elif call.op == "avg_pool":
        y = _AVG[index](x, call.window, stride, padding, ceil, call.count_padding)
    else:
        dilation = [axis.dilation for axis in call.axes]
        y = _MAX[index](x, call.window, stride, padding, dilation, ceil, call.return_indices)
    return (channels_last(y[0]), channels_last(y[1])) if call.return_indices else channels_last(y)
