"""A second channel of zeros in each group, around a convolution that fails on a single one."""

from dataclasses import replace

from transom.geometry.sizes import known
from transom.lowering.axes import dilate, pad_axes
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call, Form


def with_spare_channel(inner: Runner, b: Backend, call: Call, *operands: Array) -> Array:
    """Its zeros meet only zeros, or are dropped, so an infinity makes no new NaN."""
    wider = replace(call, channels=2 * call.channels)

    def channel_axes(form: Form) -> list[int]:
        sizes = enumerate(zip(form.shape(call), form.shape(wider)))
        return [dim for dim, (size, wide) in sizes if known(size) and size != wide]

    def widen(x: Array, form: Form) -> Array:
        for dim in [] if x is None else channel_axes(form):
            x = pad_axes(b, dilate(b, x, dim, 2), {dim: (0, 1)})
        return x

    y = inner(b, wider, *[widen(x, form) for x, form in zip(operands, call.op.operands.values())])
    for dim in channel_axes(call.op.result):
        y = b.slice(y, dim, 0, call.result_shape[dim], 2)
    return y
