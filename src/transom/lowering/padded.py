"""Padding as a step of its own, around an implementation that lacks some kinds of it."""

from dataclasses import replace
from functools import partial
from typing import Any

from transom.lowering.convolution import add_bias
from transom.lowering.padding import pad_image, unpad
from transom.lowering.reduce.presence import with_counted_padding
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.implementation import Cost, Implementation
from transom.spec.operations import CONV, CONV_KERNEL_GRAD, CONV_TRANSPOSE, FOLD, PATCHES, REDUCE


def padded(inner: Implementation) -> Implementation:
    """An implementation that does the padding by itself, and runs `inner` without any."""

    def unsupported(context: Any, call: Call, dtype: str) -> str | None:
        return inner.unsupported(context, call.prepadded(), dtype)

    def describe(b: Backend, call: Call, dtype: str) -> str:
        then = inner.describe(b, call.prepadded(), dtype) if inner.describe else inner.name
        return f"padding, then {then}"

    steps = _STEPS[inner.op]

    def run(*arguments: Any) -> Array:
        given = int(inner.delegates)
        return steps(partial(inner.run, *arguments[:given]), *arguments[given:])

    bare = replace(inner, name=f"padded {inner.name}", fuses=False, weighs=False, preparable=False)
    bare = replace(bare, widens=inner.widens and not inner.op.transposed, converts=False)
    return replace(bare, run=run, unsupported=unsupported, cost=Cost.PADDED, describe=describe)


def _convolve(inner: Runner, b: Backend, call: Call, x: Array, *others: Array) -> Array:
    return inner(b, call.prepadded(), pad_image(b, call, x), *others)


def _patches(inner: Runner, b: Backend, call: Call, x: Array, pad_value: object = 0) -> Array:
    return inner(b, call.prepadded(), pad_image(b, call, x, pad_value))


def _reduce(inner: Runner, b: Backend, call: Call, x: Array) -> Array:
    return inner(b, *with_counted_padding(b, call, x))


def _fold(inner: Runner, b: Backend, call: Call, x: Array, *weights: Array) -> Array:
    return unpad(b, inner(b, call.prepadded(), x, *weights), call.axes)


def _transpose(
    inner: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None
) -> Array:
    # The bias comes last, since the zeros that negative padding appends get it too.
    return add_bias(unpad(b, inner(b, call.prepadded(), x, kernel), call.axes), bias)


_STEPS: dict[Any, Runner] = {
    PATCHES: _patches,
    FOLD: _fold,
    REDUCE: _reduce,
    CONV: _convolve,
    CONV_TRANSPOSE: _transpose,
    CONV_KERNEL_GRAD: _convolve,
}
