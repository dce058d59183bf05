"""The stride of a one-tap window as a step of its own, around a convolution that lacks it."""

from dataclasses import replace
from functools import partial
from typing import Any

from transom.geometry.axis import Axis
from transom.lowering.axes import dilate
from transom.lowering.convolution import add_bias, each_tap
from transom.lowering.padding import unpad
from transom.lowering.transposed import check_uncropped
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.implementation import Cost, Implementation


def subsamples(call: Call) -> bool:
    """Whether the window has one tap, and skips elements."""
    return all(a.window == 1 for a in call.axes) and any(a.stride > 1 for a in call.axes)


def subsampled(inner: Implementation) -> Implementation:
    """An implementation that pads and strides by itself, and runs a native one with neither."""

    def unsupported(context: Any, call: Call, dtype: str) -> str | None:
        if not subsamples(call):
            return "only a strided window of one tap subsamples"
        return inner.unsupported(context, _dense(call), dtype)

    def describe(b: Backend, call: Call, dtype: str) -> str:
        return f"the native operation of {b.name}, with the stride as a step of its own"

    run = partial(_transpose if inner.op.transposed else _convolve, inner.run)
    bare = replace(inner, name=f"subsampled {inner.name}", describe=describe)
    return replace(bare, run=run, unsupported=unsupported, cost=Cost.PADDED)


def _dense(call: Call) -> Call:
    return replace(call, axes=tuple([Axis(a.name, a.output_size, 1) for a in call.axes]))


def _convolve(inner: Runner, b: Backend, call: Call, x: Array, *others: Array) -> Array:
    (read,) = each_tap(b, call, x)
    return inner(b, _dense(call), read, *others)


def _transpose(
    inner: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None
) -> Array:
    check_uncropped(b, call, x)
    y = inner(b, _dense(call), x, kernel)
    for dim, axis in enumerate(call.axes, 1):
        y = dilate(b, y, dim, axis.stride)
    return add_bias(unpad(b, y, call.axes), bias)
