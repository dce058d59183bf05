"""Sums of patches, and of their outer products, a few patches at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from math import prod

from transom.curvature.accumulator import Accumulator
from transom.curvature.budget import COPY, Budget, lanes
from transom.curvature.pieces import cut, part, runs, split_call
from transom.curvature.plans import patch_order
from transom.curvature.stretches import Stretch, bundles, sum_by_tap
from transom.geometry.axis import Axis
from transom.geometry.runs import Run
from transom.geometry.sizes import Size, known, product
from transom.lowering.axes import pad_axes, resplit, stack, tap
from transom.lowering.padding import pad_image
from transom.ops.choice import run
from transom.spec.backend import Array, Backend
from transom.spec.call import Call
from transom.spec.operations import CONV_KERNEL_GRAD, PATCHES


def as_number(b: Backend, size: Size, dtype: str) -> Array:
    """A size that arrays of `dtype` can be multiplied or divided by."""
    return float(size) if known(size) else b.cast(b.arange(1) + size, dtype)


def as_vectors(b: Backend, call: Call, patches: Array) -> Array:
    """Canonical (rows, *window, channels) as (rows, groups, length), in the kernel's order."""
    rank, depth = call.rank, call.channels // call.groups
    patches = resplit(b, patches, rank + 1, 1, [call.groups, depth])
    dims = [dim + 1 if dim < rank else rank + 2 for dim in patch_order(call)]
    patches = b.permute(patches, [0, rank + 1, *dims])
    return resplit(b, patches, 2, rank + 1, [prod(call.window) * depth])


def patch_vectors(b: Backend, call: Call, x: Array) -> Array:
    """The patches of a piece as (windows, groups, length). A window of one builds none."""
    if prod(call.window) == 1:
        x = pad_image(b, call, x)
        for dim, axis in enumerate(call.axes, 1):
            x = tap(b, x, dim, axis, 0)
    else:
        order = (*range(call.rank + 1), *[call.rank + 1 + dim for dim in patch_order(call)])
        plain = Call(PATCHES, call.batch, call.channels, call.channels, call.axes)
        x = run(b, replace(plain, memory_order=order), x, 0)
    rows = product([call.batch, *call.positions])
    return as_vectors(b, call, b.reshape(x, [rows, *call.window, call.channels]))


def patch_sums(b: Backend, call: Call, x: Array, budget: Budget) -> Iterator[Array]:
    """For a few examples at a time, (examples, groups, length): the sums of their patches."""
    # Long sums go in blocks, so only memory limits a piece.
    roomy = replace(budget, positions=budget.elements)
    batches, tiles = split_call(call, roomy, 0, prod(call.window) * call.channels)
    # Small results are gathered, so that whoever takes them can work on many at once.
    most, ready = budget.elements // max(prod(call.window) * call.channels, 1), []
    for examples in batches:
        sums = None
        for tile in tiles:
            piece, term = cut(b, call, x, examples, tile, budget.dtype)
            for dim, axis in enumerate(piece.axes, 1):
                term = _tap_sums(b, term, dim, axis)
            sums = term if sums is None else sums + term
        ready.append(as_vectors(b, call, sums))
        if examples is batches[-1] or (len(ready) + 1) * examples.length > most:
            yield b.concat(ready, 0)
            ready = []


def _tap_sums(b: Backend, x: Array, dim: int, axis: Axis) -> Array:
    """Replace an axis by the sum of what each tap reads on it."""

    def value(stretch: Stretch) -> Array:
        start, padded = stretch.start - axis.pad[0], x
        last = start + (stretch.size - 1) * axis.stride
        if known(last) and (start < 0 or last >= axis.size):  # It lies wholly in the padding.
            start, padded = stretch.start, pad_axes(b, x, {dim: axis.pad})
        return b.sum_in_blocks(b.slice(padded, dim, start, stretch.size, axis.stride), dim)

    return stack(b, sum_by_tap(bundles(axis), value), dim)


def contract(b: Backend, left: Array, right: Array, budget: Budget) -> Array:
    """(stacks, terms, groups, m) and (stacks, terms, groups, n) to (stacks, groups, m, n)."""
    (stacks, terms, groups, m), n = b.shape(left), b.shape(right)[3]
    if not budget.avoids_matmul:
        return b.matmul(b.permute(left, [0, 2, 3, 1]), b.permute(right, [0, 2, 1, 3]))
    axes = (Axis("T", terms, 1),)
    call = Call(
        CONV_KERNEL_GRAD, stacks, groups * m, groups * n, axes, groups=groups, per_example=True
    )
    merged = [resplit(b, side, 2, 2, [groups * size]) for side, size in ((left, m), (right, n))]
    return b.permute(b.reshape(run(b, call, *merged), [stacks, m, groups, n]), [0, 2, 1, 3])


def add_outer_products(b: Backend, vectors: Array, budget: Budget, result: Accumulator) -> None:
    """Add the products of (rows, groups, length) with themselves, at least below the diagonal."""
    rows, groups, length = b.shape(vectors)
    width = _strip(groups, length, budget)
    for some, columns in itertools.product(runs(rows, budget.positions), runs(length, width)):
        terms = resplit(b, part(b, vectors, 0, some), 0, 0, [1])
        below = part(b, terms, 3, Run(columns.start, length - columns.start))
        strip = contract(b, below, part(b, terms, 3, columns), budget)
        result.add(resplit(b, strip, 0, 1, []), [0, columns.start, columns.start])


def _strip(groups: int, length: int, budget: Budget) -> int:
    """The columns of one product. Narrow strips leave out more of the upper triangle."""
    if not budget.in_place:
        return length
    return max(min(64 * (1 + length // 1024), budget.elements // (groups * length)), 1)


def cost(call: Call, budget: Budget) -> float:
    """An estimate for `add_products`, whose sizes must be known."""
    rows, length = call.batch * prod(call.positions), prod(call.window) * call.channels
    own = length // call.groups
    width = min(_strip(call.groups, own, budget), own)
    columns, pieces = lanes((own + width) // 2), 1 + rows * length // budget.elements
    calls = pieces * (1 + own // width)
    return (
        length * (rows * (columns + 2 * COPY) + pieces * columns * COPY) + calls * budget.overhead
    )


def add_products(b: Backend, call: Call, x: Array, budget: Budget, result: Accumulator) -> None:
    """Add the outer products of all patches, at least on and below the diagonal."""
    batches, tiles = split_call(call, budget, prod(call.window) * call.channels)
    for examples, tile in itertools.product(batches, tiles):
        vectors = patch_vectors(b, *cut(b, call, x, examples, tile, budget.dtype))
        add_outer_products(b, vectors, budget, result)
