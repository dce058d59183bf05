"""The sum of the patches' outer products, from one product of the input with itself for each lag.

The block of taps `i` and `j` sums `x[p + j - i] x[p]ᵀ` over the elements `p` that tap `i` reads. On
a stretch that several taps read, it depends on the lag `j - i` alone, and the products for all lags
are one kernel gradient of the input with itself. The opposite lag gives the transpose, so a 3x3
window needs 13 products where its patch matrix has 81 blocks. A *region* is a stretch of each axis.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, isqrt, prod

from transom.curvature.accumulator import Accumulator
from transom.curvature.budget import COPY, Budget, lanes
from transom.curvature.pieces import cut, part, runs, split_call
from transom.curvature.plans import patch_order, patch_shape
from transom.curvature.stretches import Bundle, Stretch, bundles, sum_by_tap
from transom.curvature.sums import contract, patch_vectors
from transom.geometry.axis import Axis
from transom.geometry.runs import Run
from transom.geometry.sizes import known
from transom.lowering.axes import pad_axes, resplit, stack, tap
from transom.lowering.padding import pad_image
from transom.ops.choice import run
from transom.spec.backend import Array, Backend
from transom.spec.call import Call


def cost(call: Call, budget: Budget) -> float:
    """An estimate for `add_products`, whose sizes must be known."""
    depth, taps = call.channels // call.groups, prod(call.window)
    if budget.in_place and taps**2 > budget.elements:
        return inf
    regions, blocks, products = 1, 1, call.batch
    for i, axis in enumerate(call.axes):
        stretches = [s for bundle in bundles(axis) for s in bundle.stretches]
        counts = [len(_lags(call, i, stretch.taps)) for stretch in stretches]
        regions, blocks = regions * len(stretches), blocks * sum(counts)
        products *= sum([count * stretch.size for count, stretch in zip(counts, stretches)])
    groups, rows, columns = _block_sizes(call, budget)
    pairs = call.groups * depth**2 / (groups * rows * columns)
    work = products * call.channels * (depth / columns * lanes(columns) + COPY * budget.unfolds)
    copies = (4 * blocks + 2 * taps**2) * call.channels * depth
    copies += 4 * call.batch * prod(call.sizes) * call.channels * -(-depth // columns)
    # Cutting out a region and adding up its blocks takes as many calls again as its product.
    return work + COPY * copies + 2 * pairs * regions * budget.overhead


def add_products(b: Backend, call: Call, x: Array, budget: Budget, result: Accumulator) -> None:
    """Add the entries whose row's tap does not come before its column's, in row-major order."""
    depth, rank, order = call.channels // call.groups, call.rank, patch_order(call)
    grouped = [bundles(axis) for axis in call.axes]
    sizes = _block_sizes(call, budget)
    blocks = [runs(total, most) for total, most in zip((call.groups, depth, depth), sizes)]
    # The sums come as (*(column tap, row tap), row channel, group, column channel).
    row_axes = [*range(1, 2 * rank, 2), 2 * rank]
    column_axes = [*range(0, 2 * rank, 2), 2 * rank + 2]
    permutation = [2 * rank + 1, *[axes[i] for axes in (row_axes, column_axes) for i in order]]
    for groups, rows, columns in itertools.product(*blocks):
        sides = [
            part(b, x, rank + 1, Run(groups.start * depth + own.start, groups.length * own.length))
            for own in (rows, columns)
        ]
        channels, filters = groups.length * rows.length, groups.length * columns.length
        narrow = replace(call, channels=channels, filters=filters, groups=groups.length)
        block = _ChannelPair(b, narrow, budget, grouped, *sides).sums([])
        block = resplit(b, block, 2 * rank + 1, 1, [groups.length, columns.length])
        starts = [own.start if i == rank else 0 for own in (rows, columns) for i in order]
        result.add(b.permute(block, permutation), [groups.start, *starts], patch_shape(call))


def _block_sizes(call: Call, budget: Budget) -> tuple[int, int, int]:
    """The groups, row channels and column channels whose blocks are computed together."""
    depth = call.channels // call.groups
    room = max(budget.elements // prod(call.window) ** 2, 1)
    if not budget.in_place:
        return call.groups, depth, depth
    if room >= depth**2:
        return min(room // depth**2, call.groups), depth, depth
    # The columns lie along the vector registers, so they get whole ones.
    columns = max(isqrt(room), min(room // 8, 64))
    columns = min(depth, columns - columns % 16 if columns > 16 else columns)
    rows = room // columns
    return 1, min(depth, rows - rows % 8 if rows > 8 else rows), columns


def _lags(call: Call, i: int, taps: range) -> range:
    """The lags from these taps to any other on axis `i`. The first axis leaves out half."""
    return range(-taps[-1] if i else 0, call.axes[i].window - taps[0])


@dataclass(frozen=True)
class _ChannelPair:
    """The blocks between two sets of channels."""

    b: Backend
    call: Call
    budget: Budget
    grouped: list[list[Bundle]]
    rows: Array
    columns: Array

    def sums(self, region: list[Stretch]) -> Array:
        """Sum over the stretches of the leading axes that `region` names, and all of the others.

        The result has a lag axis for each of the former, and two tap axes for each of the latter.
        """
        b, call, i = self.b, self.call, len(region)
        if i == call.rank:
            return self._half(region, [_lags(call, j, s.taps) for j, s in enumerate(region)], 0)

        def narrow(sums: Array, taps: range, fewer: range) -> Array:
            old, new = _lags(call, i, taps), _lags(call, i, fewer)
            return part(b, sums, i, Run(new[0] - old[0], len(new)))

        by_tap = sum_by_tap(self.grouped[i], lambda stretch: self.sums([*region, stretch]), narrow)
        if i == 0:
            by_tap = [pad_axes(b, sums, {0: (n, 0)}) for n, sums in enumerate(by_tap)]
        return stack(b, by_tap, i)

    def _half(self, region: list[Stretch], lags: list[range], i: int) -> Array:
        """The products, maybe with zeros for lags whose first step other than 0 is negative.

        The lags before axis `i` are 0, and those on it are not negative.
        """
        b, sizes = self.b, [self.call.batch, *[stretch.size for stretch in region]]
        if i + 1 == self.call.rank or not known(*sizes):
            return self._products(region, lags)
        skipped = -lags[i + 1][0]
        block = self.call.channels // self.call.groups * self.call.filters
        saved = skipped * prod([len(more) for more in lags[i + 2 :]]) * block * prod(sizes)
        if saved < 10 * self.budget.overhead:
            return self._products(region, lags)
        level = [*lags[:i], range(1), lags[i + 1][skipped:], *lags[i + 2 :]]
        parts = [pad_axes(b, self._half(region, level, i + 1), {i + 1: (skipped, 0)})]
        if len(lags[i]) > 1:
            parts.append(self._products(region, [*lags[:i], lags[i][1:], *lags[i + 1 :]]))
        return b.concat(parts, i)

    def _products(self, region: list[Stretch], lags: list[range]) -> Array:
        """(*lags, row channels, column channels): the kernel gradient over one region."""
        b, budget = self.b, self.budget
        shifted = _windows(self.call, region, lags)
        still = _windows(self.call, region, [range(1)] * len(region))
        by_rows = _goes_by_rows(shifted, budget)
        copies = prod(shifted.window[1:] if by_rows else shifted.window if budget.unfolds else [0])
        per_position = max(copies * shifted.channels, shifted.filters)
        # Each row that the first axis's lags reach is copied, even where the region has but one.
        rest = shifted.positions[1:]
        per_example = per_position * prod(rest) * shifted.axes[0].reach if by_rows else 0
        batches, tiles = split_call(shifted, budget, per_position, per_example)
        total = None
        for examples, tile in itertools.product(batches, tiles):
            piece, rows = cut(b, shifted, self.rows, examples, tile, budget.dtype)
            single, columns = cut(b, still, self.columns, examples, tile, budget.dtype)
            columns = pad_image(b, single, columns)
            for dim, (axis, own) in enumerate(zip(single.axes, tile), 1):
                if axis.stride > 1:
                    columns = b.slice(columns, dim, 0, own.length, axis.stride)
            arrays = rows, columns
            term = _by_rows(b, piece, *arrays, budget) if by_rows else run(b, piece, *arrays)
            total = term if total is None else total + term
        return total


def _goes_by_rows(call: Call, budget: Budget) -> bool:
    if call.rank == 1 or not known(call.batch, *call.sizes):
        return False
    deep = call.channels // call.groups >= budget.matmul_depth
    return deep and call.positions[-1] <= budget.matmul_width


def _by_rows(b: Backend, call: Call, x: Array, grad: Array, budget: Budget) -> Array:
    """A kernel gradient as one matrix product for each tap of the first axis.

    The other axes' windows are copied out. With the first axis outside the batch, each of its taps
    then reads one stretch of that copy.
    """
    first, *rest = call.prepadded().axes
    order = [1, 0, *range(2, call.rank + 2)]
    axes = (Axis("N", call.batch, 1), *rest)
    across = replace(call, batch=first.size, axes=axes, memory_order=tuple(range(call.rank + 3)))
    vectors = patch_vectors(b, across, b.permute(pad_image(b, call, x), order))
    vectors = resplit(b, vectors, 0, 1, [first.size, prod(across.positions)])
    terms = [1, call.batch * prod(call.positions)]
    grad = b.reshape(b.permute(grad, order), [*terms, call.groups, call.filters // call.groups])
    blocks = [
        contract(b, resplit(b, tap(b, vectors, 0, first, i), 0, 2, terms), grad, budget)
        for i in range(first.window)
    ]
    return b.reshape(b.permute(b.concat(blocks, 0), [0, 2, 1, 3]), call.kernel_shape)


def _windows(call: Call, region: Sequence[Stretch], lags: Sequence[range]) -> Call:
    """The call with a window on each element of a region, whose taps are the lags."""
    axes = []
    for axis, stretch, steps in zip(call.axes, region, lags):
        low = axis.pad[0] - stretch.start - steps[0] * axis.dilation
        extent = (len(steps) - 1) * axis.dilation + 1
        if known(axis.size):
            high = (stretch.size - 1) * axis.stride + extent - low - axis.size
        else:  # The stretch is one tap's, so there are as many windows as the call has.
            high = extent - axis.extent - low
        axes.append(replace(axis, window=len(steps), pad=(low, high)))
    return replace(call, axes=tuple(axes), per_example=False, memory_order=())
