"""How OpenVINO computes calls: its own operations, and the lowerings that keep a graph small."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import openvino.opset14 as opset

from transom.backends.graph import MOST_TRACED_TAPS
from transom.backends.openvino import native as own
from transom.backends.openvino.value import Value
from transom.lowering import catalog
from transom.lowering.padded import padded
from transom.spec import operations as ops
from transom.spec.call import Call
from transom.spec.implementation import Cost, Tuning, by_operation, native

_CONVOLUTIONS = [
    native(ops.CONV, own.conv, own.unsupported_conv),
    native(ops.CONV_TRANSPOSE, own.transpose, own.unsupported_transpose),
]


def _has_many_phases(context: None, call: Call, dtype: str) -> bool:
    return call.phase_count > 4


def _has_many_taps(context: None, call: Call, dtype: str) -> bool:
    return prod(call.window) > MOST_TRACED_TAPS


def _replace(x: Value, condition: Value, other: Any) -> Value:
    return Value.of(opset.select(condition.output, x.operand(other), x.output), x.shape)


def _relu(x: Value) -> Value:
    return _replace(x, x < 0, 0)


def _keeping_nan(function: Callable[..., Any], x: Value) -> Value:
    """The runtime's own functions may make a number of a NaN."""
    return _replace(Value.of(function(x.output), x.shape), x != x, x)


TUNING = Tuning(
    by_operation(
        [
            *_CONVOLUTIONS,
            *map(padded, _CONVOLUTIONS),
            native(ops.MAX_POOL, own.max_pool, own.unsupported_pool),
            native(ops.AVG_POOL, own.avg_pool, own.unsupported_pool),
            catalog.SUBKERNEL_MATRIX.costing(Cost.FALLBACK, _has_many_phases),
            catalog.ROWS.costing(Cost.FALLBACK, _has_many_taps),
            catalog.ROWS_GRAD.costing(Cost.FALLBACK, _has_many_taps),
        ]
    ),
    {
        "relu": _relu,
        "relu6": lambda x: _replace(_relu(x), x > 6, 6),
        "silu": partial(_keeping_nan, opset.swish),
        "gelu": partial(_keeping_nan, partial(opset.gelu, approximation_mode="erf")),
        "hardswish": partial(_keeping_nan, opset.hswish),
        "sigmoid": partial(_keeping_nan, opset.sigmoid),
        "tanh": partial(_keeping_nan, opset.tanh),
        "leaky_relu": lambda x, slope: _replace(x, x < 0, x * slope),
    },
)
