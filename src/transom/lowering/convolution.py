"""Convolution and its kernel gradient as matrix products."""

import itertools
from collections.abc import Iterator
from math import prod

from transom.geometry.sizes import product
from transom.lowering.axes import resplit, stack, tap_at
from transom.lowering.padding import pad_image
from transom.lowering.patches import patches
from transom.spec.backend import Array, Backend
from transom.spec.call import PATCHES, Call


def direct(b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None) -> Array:
    """A sum of one product for each tap, which needs no patch matrix."""
    lead = int(call.per_example)
    kernel = resplit(b, kernel, lead, call.rank, [prod(call.window)])
    total = None
    for i, shifted in enumerate(each_tap(b, call, x)):
        weights = resplit(b, b.slice(kernel, lead, i, 1), lead, 1, [])
        term = _mix_channels(b, call, shifted, weights)
        total = term if total is None else total + term
    return add_bias(total, bias)


def im2row(b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None) -> Array:
    """One product with the patch matrix."""
    rank, taps, depth = call.rank, prod(call.window), call.channels // call.groups
    b.check_fits(PATCHES.shape(call), b.dtype(x), "The patch matrix")
    rows = resplit(b, patches(b, call, x), rank + 1, rank + 1, [taps, call.groups, depth])
    rows = b.permute(rows, [*range(rank + 1), rank + 2, rank + 1, rank + 3])
    rows = resplit(b, rows, rank + 1, 3, [taps * call.channels])
    weights = resplit(b, kernel, int(call.per_example), rank + 1, [taps * depth])
    return add_bias(_mix_channels(b, call, rows, weights), bias)


def kernel_grad(b: Backend, call: Call, x: Array, grad: Array) -> Array:
    """One product over the positions for each tap."""
    depth, groups = call.channels // call.groups, call.groups
    grad = _group_matrices(b, call, grad, call.filters // groups)
    blocks = [
        b.matmul(b.permute(_group_matrices(b, call, shifted, depth), [0, 1, 3, 2]), grad)
        for shifted in each_tap(b, call, x)
    ]
    return b.reshape(b.permute(stack(b, blocks, 1), [0, 1, 3, 2, 4]), call.kernel_shape)


def add_bias(features: Array, bias: Array) -> Array:
    return features if bias is None else features + bias


def each_tap(b: Backend, call: Call, x: Array) -> Iterator[Array]:
    """For each tap in row-major order, the (batch, *positions, channels) that it reads."""
    x = pad_image(b, call, x)
    for indices in itertools.product(*[range(size) for size in call.window]):
        yield tap_at(b, x, call.axes, indices)


def _group_matrices(b: Backend, call: Call, x: Array, width: int) -> Array:
    """(batch, *positions, groups * width) as (kernels, groups, rows, width)."""
    rows = product(call.positions)
    leading = [call.batch, rows] if call.per_example else [1, call.batch * rows]
    return b.permute(b.reshape(x, [*leading, call.groups, width]), [0, 2, 1, 3])


def _mix_channels(b: Backend, call: Call, x: Array, weights: Array) -> Array:
    """(batch, *positions, groups * depth) times (depth, filters), or a batch of those."""
    kernels = call.batch if call.per_example else 1
    depth, groups, width = b.shape(weights)[-2], call.groups, call.filters // call.groups
    if depth == 1:
        spread = b.reshape(weights, [kernels, *[1] * call.rank, groups, width])
        mixed = resplit(b, x, call.rank + 1, 1, [groups, 1]) * spread
    else:
        weights = b.permute(b.reshape(weights, [kernels, depth, groups, width]), [0, 2, 1, 3])
        mixed = b.permute(b.matmul(_group_matrices(b, call, x, depth), weights), [0, 2, 1, 3])
    return b.reshape(mixed, [call.batch, *call.positions, call.filters])
