"""Complex convolutions as real ones, on views in which the two parts are a further spatial axis.

A product with a complex weight is a window of three taps on that axis, and one with a real weight
is a window of one.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from transom.geometry.arrangement import inverse_order
from transom.geometry.axis import Axis
from transom.lowering.separable import in_slabs
from transom.spec import operations as ops
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call, Operation
from transom.spec.dtypes import PARTS
from transom.spec.implementation import Cost, Implementation


def _unsupported(context: Any, call: Call, dtype: str) -> str | None:
    if dtype not in PARTS:
        return "it needs complex numbers"
    filled = call.batch and call.channels and call.filters and all(call.sizes)
    return None if filled else "the input has no elements"


def _convolve(
    run: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None
) -> Array:
    """`conv` or `conv_transpose`."""
    given, taps = 1 + np.iscomplexobj(x), [kernel]
    if np.iscomplexobj(kernel):
        taps = [kernel.imag, kernel.real, -kernel.imag][: given + 1]
    # Padding turns the one or two parts of `x` into the two of the result.
    count, low = len(taps), int(len(taps) > 1)
    high = count + 1 - given - low
    axis = Axis("", given, count, pad=(low, high))
    if call.op.transposed:
        axis, taps = Axis("", 2, count, pad=(count - 1 - low, count - 1 - high)), taps[::-1]
    y = _in_parts(run, b, call, axis, x, np.stack(taps, int(call.per_example)))
    if bias is not None:
        y += b.cast(bias, b.dtype(y))
    return y


def _separable(run: Runner, b: Backend, call: Call, x: Array, taps: Array) -> Array:
    if not np.iscomplexobj(taps):
        return _in_parts(run, b, call, Axis("", 2, 1), x, np.insert(taps, 0, 1))
    return in_slabs(run, b, call, x, taps)


def _kernel_grad(run: Runner, b: Backend, call: Call, x: Array, grad: Array) -> Array:
    pairs = [(x.real, grad.real), (x.imag, grad.imag), (x.real, grad.imag), (x.imag, grad.real)]
    reals, imaginaries, first, second = [run(b, call, *pair) for pair in pairs]
    y = np.empty_like(reals, x.dtype)
    y.real, y.imag = reals - imaginaries, first + second
    return y


def _in_parts(run: Runner, b: Backend, call: Call, axis: Axis, x: Array, weights: Array) -> Array:
    """The real call whose first spatial axis is `axis`, which lies innermost in memory."""
    working = call.working or b.dtype(x)
    written, order = call.result_dtype or working, (*[i + (i > 0) for i in call.result_order], 1)
    dtypes: Any = {"working": PARTS[working], "result_dtype": PARTS[written]}
    real = replace(
        call, axes=(axis, *call.axes), fast_algorithms=False, memory_order=order, **dtypes
    )
    y = run(b, real, np.moveaxis(x[..., None].view(x.real.dtype), -1, 1), weights)
    y = np.ascontiguousarray(y.transpose(order)).view(written)[..., 0]
    return y.transpose(inverse_order(call.result_order))


def _on_parts(op: Operation, run: Callable[..., Any], converts: bool = True) -> Implementation:
    return Implementation(
        op, "real and imaginary parts", run, _unsupported, Cost.USUAL, delegates=True,
        algorithms=("native", "direct"), compiled=True, converts=converts,
        describe=lambda b, call, dtype: "Transom's kernels, on the real and imaginary parts",
    )  # fmt: skip


IMPLEMENTATIONS = [
    _on_parts(ops.CONV, _convolve),
    _on_parts(ops.CONV_TRANSPOSE, _convolve),
    _on_parts(ops.SEPARABLE, _separable),
    _on_parts(ops.CONV_KERNEL_GRAD, _kernel_grad, converts=False),
]
