"""A transposed convolution as a product that gives its patches, and then a fold of those.

Nothing is multiplied by padding, the weights keep their order, and there are no phases, which suits
small inputs, long strides and few channels. The patches are made a part of the result at a time.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

from transom.geometry.arrangement import memory_order, packed_strides
from transom.geometry.axis import Axis
from transom.kernels.cpu.conv.problem import Problem, Strides
from transom.kernels.cpu.patches.patches import fold
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.operand import Operand
from transom.spec.call import Call
from transom.spec.operations import FOLD

#: The patches of one part take at most this many bytes.
_PATCH_BYTES = 8 << 20


class Part(NamedTuple):
    #: The pointwise convolution that writes `size` bytes of patches, and the job that folds them.
    product: Problem
    size: int
    fold: Job


def column_order(p: Problem) -> list[int] | None:
    """The taps' axes and the channels in the kernel's order, if one stride steps through all."""
    shape, strides = _columns(p)
    order = memory_order(shape, strides)
    steps = packed_strides(shape, order, strides[order[-1]])
    return order if all(n == 1 or a == b for n, a, b in zip(shape, steps, strides)) else None


def serves(p: Problem) -> bool:
    """`p` is the convolution whose adjoint is wanted."""
    plain = p.groups == 1 and not (p.per_example or p.residual or p.x.stored)
    return plain and column_order(p) is not None and min(_part_size(p)) > 0


def parts(p: Problem) -> Iterator[Part]:
    (examples, rows), (first_axis, *others) = _part_size(p), p.axes
    (shape, strides), order = _columns(p), column_order(p) or []
    for example in range(0, p.batch, examples):
        for row in range(0, first_axis.size, rows):
            batch, size = min(examples, p.batch - example), min(rows, first_axis.size - row)
            first, _, pad = first_axis.reaching(row, row + size)
            axes = (replace(first_axis, size=size, pad=pad), *others)
            counts = [batch, *[axis.output_size for axis in axes]]
            steps = packed_strides(counts, range(len(counts)), prod(shape) * p.itemsize)
            x = p.out.swapped()._replace(base=example * p.out.batch + first * p.out.space[0])
            product = Problem(
                batch, False, tuple([Axis("", count, 1) for count in counts[1:]]), 1,
                p.filters, prod(shape), p.dtype, p.itemsize, False, x,
                Strides(0, (0,) * len(axes), 0, p.weights.filter, strides[order[-1]]),
                Strides(steps[0], tuple(steps[1:]), 0, 0, p.itemsize),
            )  # fmt: skip
            patches = Operand(
                p.dtype, p.itemsize, (*steps, *packed_strides(shape, order, p.itemsize))
            )
            job = fold(
                Call(FOLD, batch, p.depth, p.depth, axes), patches,
                (p.x.batch, *p.x.space, p.x.channel), example * p.x.batch + row * p.x.space[0],
            )  # fmt: skip
            yield Part(product, batch * steps[0], job)


def _columns(p: Problem) -> tuple[list[int], list[int]]:
    """The shape of a patch, and its strides in the kernel."""
    return [*[axis.window for axis in p.axes], p.depth], [*p.weights.space, p.weights.channel]


def _part_size(p: Problem) -> tuple[int, int]:
    """The examples of a part, and its size on the first axis, or 0 if it would be mostly halo."""
    axis = p.axes[0]
    windows = _PATCH_BYTES // (prod(p.positions[1:]) * p.taps * p.depth * p.itemsize)
    if windows >= axis.output_size:
        return windows // axis.output_size, axis.size
    rows = windows * axis.stride - axis.extent
    return 1, rows if rows >= 2 * axis.extent else 0
