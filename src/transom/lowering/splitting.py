"""A convolution in terms of plainer ones.

These serve libraries whose own operation lacks groups or dilation, and keep graphs small.
"""

from dataclasses import replace
from math import gcd, prod

from transom.geometry.arrangement import inverse_order
from transom.geometry.axis import Axis
from transom.geometry.sizes import product
from transom.lowering import convolution
from transom.lowering.axes import pad_axes, resplit
from transom.lowering.padding import pad_image
from transom.lowering.patches import windows
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call


def by_groups(
    run: Runner, b: Backend, call: Call, x: Array, other: Array, bias: Array = None
) -> Array:
    """One convolution, or kernel gradient, for each group."""
    one = replace(
        call, channels=call.channels // call.groups, filters=call.filters // call.groups, groups=1
    )
    pairs = zip(b.split(x, call.groups), b.split(other, call.groups))
    parts = [run(b, one, *pair) for pair in pairs]
    return convolution.add_bias(b.concat(parts, len(call.result_shape) - 1), bias)


def space_to_batch(
    run: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None
) -> Array:
    """Deal each dilated axis out into `dilation` images, in which the taps are neighbours."""
    x, rank = pad_image(b, call, x), call.rank
    axes, piles, skips = [], [], []
    for dim, axis in enumerate(call.prepadded().axes, 1):
        # Only every `common`-th element is read at all.
        common = gcd(axis.stride, axis.dilation)
        size, count = (axis.reach - 1) // common + 1, axis.dilation // common
        rows = (size + count - 1) // count
        x = pad_axes(b, b.slice(x, dim, 0, size, common), {dim: (0, rows * count - size)})
        # Consecutive windows lie in different images, so their stride is applied afterwards.
        stride = axis.stride // common
        axes.append(Axis(axis.name, rows, axis.window, stride if count == 1 else 1))
        piles.append(count)
        skips.append(1 if count == 1 else stride)

    # (batch, *(rows, pile), channels) to (batch, *piles, *rows, channels), and back.
    pairs = [size for axis, count in zip(axes, piles) for size in (axis.size, count)]
    order = [0, *range(2, 2 * rank + 1, 2), *range(1, 2 * rank, 2), 2 * rank + 1]
    plain = replace(call, batch=call.batch * prod(piles), axes=tuple(axes))
    x = b.permute(resplit(b, x, 1, rank, pairs), order)
    y = run(b, plain, resplit(b, x, 0, rank + 1, [plain.batch]), kernel)
    y = b.permute(resplit(b, y, 0, 1, [call.batch, *piles]), inverse_order(order))
    y = resplit(b, y, 1, 2 * rank, [product(pair) for pair in zip(plain.positions, piles)])
    for dim, (count, skip) in enumerate(zip(call.positions, skips), 1):
        y = b.slice(y, dim, 0, count, skip)
    return convolution.add_bias(y, bias)


def by_rows(b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None) -> Array:
    """One product for each row of taps, so that a graph grows with the window's side alone."""
    wide, x = _rows_as_channels(b, call, x)
    return convolution.direct(b, wide, x, b.reshape(kernel, wide.kernel_shape), bias)


def kernel_grad_by_rows(b: Backend, call: Call, x: Array, grad: Array) -> Array:
    wide, x = _rows_as_channels(b, call, x)
    return b.reshape(convolution.kernel_grad(b, wide, x, grad), call.kernel_shape)


def _rows_as_channels(b: Backend, call: Call, x: Array) -> tuple[Call, Array]:
    """The same call, and its image, with the taps of the last axis among the channels."""
    *axes, last = call.prepadded().axes
    dim, depth = call.rank, call.channels // call.groups
    x = windows(b, pad_image(b, call, x), dim, last)
    x = resplit(b, x, dim + 2, 1, [call.groups, depth])
    x = b.permute(x, [*range(dim + 1), dim + 2, dim + 1, dim + 3])
    wide = replace(
        call,
        channels=last.window * call.channels,
        axes=(*axes, Axis(last.name, last.output_size, 1)),
    )
    return wide, resplit(b, x, dim + 1, 3, [wide.channels])
