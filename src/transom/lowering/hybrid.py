"""Native operations that take their derivative from a lowering, where that is the faster one."""

from collections.abc import Callable
from functools import partial

from transom.backends.base import Array, Backend
from transom.geometry.call import Call
from transom.lowering.convolution import add_bias, direct
from transom.lowering.padding import pad_image


def pool(lowering: Callable[..., Array], b: Backend, call: Call, x: Array) -> Array:
    return b.differentiate_as(partial(b.native, call), [partial(lowering, b, call)], x)


def conv(b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None) -> Array:
    """The native convolution, with a matrix product for each tap of the kernel's gradient."""
    if b.unsupported(call, b.dtype(x)):
        x, call = pad_image(b, call, x), call.prepadded()
        if b.unsupported(call, b.dtype(x)):
            return direct(b, call, x, kernel, bias)
    native = partial(b.native, call)
    y = b.differentiate_as(native, [native, partial(direct, b, call)], x, kernel)
    return add_bias(y, bias)
