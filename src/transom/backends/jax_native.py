"""XLA's convolution and windowed reductions, on canonical arrays."""

from dataclasses import replace
from typing import Any

import jax
from jax import lax

from transom.backends.base import Array
from transom.geometry.arguments import known
from transom.geometry.call import Call

_FLOATS = ("float32", "float64", "float16", "bfloat16")


def unsupported(call: Call, dtype: str) -> str | None:
    if call.op not in ("conv",):
        return "JAX has no operation of its own for it"
    if dtype not in _FLOATS or call.rank > 3:
        return "XLA convolves real floating types, over at most 3 spatial axes"
    if any(known(size) and size == 0 for size in (call.batch, call.channels, call.filters)):
        return "XLA's convolution takes no empty axis"
    if call.pad_mode != "constant" or any(known(*a.pad) and min(a.pad) < 0 for a in call.axes):
        return "XLA's convolution pads with zeros"
    return None


def faster_on_cpu(call: Call) -> str | None:
    if call.op == "conv" and (call.groups > 1 or call.per_example):
        return "direct"
    return None


def run(cpu: bool, call: Call, x: Array, kernel: Array, bias: Array = None) -> Any:
    if call.per_example:
        one = replace(call, batch=1, per_example=False)
        return jax.vmap(lambda x, k: run(cpu, one, x[None], k, bias)[0])(x, kernel)
    image = (0, call.rank + 1, *range(1, call.rank + 1))
    y = lax.conv_general_dilated(
        x,
        kernel,
        [axis.stride for axis in call.axes],
        [axis.pad for axis in call.axes],
        rhs_dilation=[axis.dilation for axis in call.axes],
        dimension_numbers=lax.ConvDimensionNumbers(
            image, (call.rank + 1, call.rank, *range(call.rank)), image
        ),
        feature_group_count=call.groups,
    )
    return y if bias is None else y + bias
