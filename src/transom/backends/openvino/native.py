"""OpenVINO's own convolutions and pools: when they are right, and how they are spelled."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import openvino.opset1 as opset1
import openvino.opset14 as opset

from transom.backends import onednn
from transom.backends.openvino.value import Value
from transom.geometry.sizes import known
from transom.lowering.pooling import drifts
from transom.lowering.spare_channel import with_spare_channel
from transom.spec.backend import Backend
from transom.spec.call import Call

_NO_PADDING = "OpenVINO's own does not take this padding"


def unsupported_conv(context: None, call: Call, dtype: str) -> str | None:
    if dtype not in ("float32", "float64"):
        return f"OpenVINO's own does not take {dtype}"
    if not 1 <= call.rank <= 3:
        return "OpenVINO's own takes one to three spatial axes"
    if call.per_example:
        return "OpenVINO's own takes one kernel for the whole batch"
    if 0 in (call.batch, call.channels, call.filters, *call.sizes):
        return "OpenVINO's own does not take an empty array"
    added = all(known(*a.pad) and min(a.pad) >= 0 and not a.overhang for a in call.axes)
    return None if added and not call.repeats else _NO_PADDING


def unsupported_transpose(context: None, call: Call, dtype: str) -> str | None:
    if reason := unsupported_conv(context, call, dtype):
        return reason
    # Its output padding, for elements that no window reaches, must be a known number.
    fits = all(max(a.pad) < a.extent and known(a.padded_size - a.reach) for a in call.axes)
    return None if fits else _NO_PADDING


def unsupported_pool(context: None, call: Call, dtype: str) -> str | None:
    if call.return_indices:
        return "OpenVINO's own does not give the right indices"
    if reason := unsupported_conv(context, call, dtype):
        return reason
    if any(axis.dilation > 1 for axis in call.axes):
        return "OpenVINO's own does not take a dilation"
    # The runtime computes float64 in float32 too.
    if not call.op.selects and (reason := drifts(prod(call.window), "float32")):
        return reason
    return None if all(max(axis.pad) < axis.window for axis in call.axes) else _NO_PADDING


def _run(operation: Callable[..., Value], b: Backend, call: Call, x: Value, *others: Any) -> Value:
    """The compiler cancels the transposes to and from channels first."""
    spatial = range(1, call.rank + 1)
    settings = {
        "strides": [axis.stride for axis in call.axes],
        "pads_begin": [axis.pad[0] for axis in call.axes],
        "pads_end": [axis.pad[1] for axis in call.axes],
    }
    y = operation(b, call, settings, b.permute(x, [0, call.rank + 1, *spatial]), *others)
    return Value.of(b.permute(y, [0, *[dim + 1 for dim in spatial], 1]), call.result_shape)


def _conv(b: Backend, call: Call, settings: dict, *operands: Any) -> Value:
    op = opset.group_convolution if call.groups > 1 else opset.convolution
    return _convolve(partial(op, **settings), b, call, *operands)


def _transpose(b: Backend, call: Call, settings: dict, *operands: Any) -> Value:
    op = (
        opset.group_convolution_backprop_data
        if call.groups > 1
        else opset.convolution_backprop_data
    )
    unreached = [axis.padded_size - axis.reach for axis in call.axes]
    return _convolve(partial(op, **settings, output_padding=unreached), b, call, *operands)


def _convolve(
    op: Any, b: Backend, call: Call, x: Value, kernel: Value, bias: Value | None = None
) -> Value:
    """Both directions take the kernel as (groups, filters, channels, *window)."""
    kernel = b.permute(kernel, [call.rank + 1, call.rank, *range(call.rank)])
    if call.groups > 1:
        kernel = b.reshape(kernel, [call.groups, call.filters // call.groups, *kernel.shape[1:]])
    y = Value.of(op(x.output, kernel.output, dilations=[axis.dilation for axis in call.axes]))
    return y if bias is None else y + b.reshape(bias, [1, *bias.shape, *[1] * call.rank])


def _avg_pool(b: Backend, call: Call, settings: dict, x: Value) -> Value:
    settings = {**settings, "kernel_shape": call.window, "exclude_pad": not call.count_padding}
    return Value.of(opset1.avg_pool(x.output, **settings))


def _max_pool(b: Backend, call: Call, settings: dict, x: Value) -> Value:
    """OpenVINO's maximum skips NaN and is never -inf, so a second one finds those windows."""

    def pool(x: Value) -> Value:
        return Value.of(opset1.max_pool(x.output, **settings, kernel_shape=list(call.window)))

    kinds = pool((x > -np.inf).cast(x.dtype) + (x != x).cast(x.dtype) * 2)
    return b.where(kinds < 2, b.where(kinds > 0, pool(x), -np.inf), np.nan)


def conv(b: Backend, call: Call, *operands: Any) -> Value:
    if onednn.needs_spare_channel(call):
        return with_spare_channel(conv, b, call, *operands)
    return _run(_conv, b, call, *operands)


transpose = partial(_run, _transpose)
avg_pool, max_pool = partial(_run, _avg_pool), partial(_run, _max_pool)
