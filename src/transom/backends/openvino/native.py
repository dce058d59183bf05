"""OpenVINO's own convolutions and pools: when they are right, and how they are spelled."""

from math import prod

import numpy as np
import openvino.opset1 as opset1
import openvino.opset14 as ops

from transom.backends.graph import MOST_TRACED_TAPS
from transom.backends.openvino.value import Value
from transom.geometry.arguments import known
from transom.geometry.axis import Axis
from transom.spec.backend import Backend
from transom.spec.call import Call

_POOLS = ("max_pool", "avg_pool")


def unsupported(call: Call, dtype: str) -> str | None:
    """Why the native operation would refuse the call or get it wrong."""
    if call.op not in ("conv", "conv_transpose", *_POOLS) or call.return_indices:
        return "OpenVINO has no operation of its own that gets it right"
    if dtype not in ("float32", "float64"):
        return f"OpenVINO's own does not take {dtype}"
    if not 1 <= call.rank <= 3:
        return "OpenVINO's own takes one to three spatial axes"
    if call.per_example:
        return "OpenVINO's own takes one kernel for the whole batch"
    if 0 in (call.batch, call.channels, call.filters, *call.sizes):
        return "OpenVINO's own does not take an empty array"
    if call.pad_mode != "constant" or not all(_takes_padding(call, axis) for axis in call.axes):
        return "OpenVINO's own does not take this padding"
    if call.op in _POOLS and any(axis.dilation > 1 for axis in call.axes):
        return "OpenVINO's own does not take a dilation"
    return None


def _takes_padding(call: Call, axis: Axis) -> bool:
    if not known(*axis.pad) or min(axis.pad) < 0 or axis.overhang:
        return False
    if call.op == "conv_transpose":
        # Its output padding, for elements that no window reaches, must be a known number.
        return max(axis.pad) < axis.extent and known(axis.padded_size - axis.reach)
    return call.op == "conv" or max(axis.pad) < axis.window


def prefers(call: Call, dtype: str) -> str | None:
    """The lowering to use where the default one would make a large graph."""
    if not call.op.startswith("conv"):
        return None
    if None in [unsupported(form, dtype) for form in (call, call.prepadded())]:
        return None
    if call.op == "conv_transpose":
        return "subkernel_matrix" if prod([len(a.phases()) for a in call.axes]) > 4 else None
    return "rows" if prod(call.window) > MOST_TRACED_TAPS else None


def run(
    b: Backend, call: Call, x: Value, kernel: Value | None = None, bias: Value | None = None
) -> Value:
    """Compute a supported call. The compiler cancels the transposes to and from channels first."""
    spatial = range(1, call.rank + 1)
    x = b.permute(x, [0, call.rank + 1, *spatial])
    settings = {
        "strides": [axis.stride for axis in call.axes],
        "pads_begin": [axis.pad[0] for axis in call.axes],
        "pads_end": [axis.pad[1] for axis in call.axes],
    }
    if kernel is not None:
        y = _convolve(b, call, x, kernel, settings)
        y = y if bias is None else y + b.reshape(bias, [1, *bias.shape, *[1] * call.rank])
    elif call.op == "max_pool":
        y = _max_pool(b, x, {**settings, "kernel_shape": list(call.window)})
    else:
        exclude = not call.count_padding
        y = Value.of(
            opset1.avg_pool(x.output, **settings, kernel_shape=call.window, exclude_pad=exclude)
        )
    return Value.of(b.permute(y, [0, *[dim + 1 for dim in spatial], 1]), call.result_shape)


def _convolve(b: Backend, call: Call, x: Value, kernel: Value, settings: dict) -> Value:
    """Both directions take the kernel as (groups, filters, channels, *window)."""
    kernel = b.permute(kernel, [call.rank + 1, call.rank, *range(call.rank)])
    grouped = call.groups > 1
    if grouped:
        kernel = b.reshape(kernel, [call.groups, call.filters // call.groups, *kernel.shape[1:]])
    settings = {**settings, "dilations": [axis.dilation for axis in call.axes]}
    if call.op == "conv":
        op = ops.group_convolution if grouped else ops.convolution
    else:
        op = ops.group_convolution_backprop_data if grouped else ops.convolution_backprop_data
        settings["output_padding"] = [axis.padded_size - axis.reach for axis in call.axes]
    return Value.of(op(x.output, kernel.output, **settings))


def _max_pool(b: Backend, x: Value, settings: dict) -> Value:
    """OpenVINO's maximum skips NaN and is never -inf, so a second one finds those windows."""

    def pool(x: Value) -> Value:
        return Value.of(opset1.max_pool(x.output, **settings))

    kinds = pool((x > -np.inf).cast(x.dtype) + (x != x).cast(x.dtype) * 2)
    return b.where(kinds < 2, b.where(kinds > 0, pool(x), -np.inf), np.nan)
