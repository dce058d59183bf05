"""Cutting a call into pieces whose temporaries are small."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from math import prod

from transom.curvature.budget import Budget
from transom.geometry.axis import Axis
from transom.geometry.padding import source_index
from transom.geometry.runs import Run
from transom.geometry.sizes import Size, known
from transom.lowering.padding import pad_image
from transom.spec.backend import Array, Backend
from transom.spec.call import Call


def runs(total: Size, most: int) -> list[Run]:
    """Cut `total` things into runs of `most`, and a rest. An unknown total stays whole."""
    if not known(total) or total <= most:
        return [Run(0, total)]
    return [Run(start, min(most, total - start)) for start in range(0, total, most)]


def part(b: Backend, x: Array, dim: int, run: Run) -> Array:
    """A run of one axis."""
    whole = b.shape(x)[dim]
    if run.start == 0 and (not known(run.length, whole) or run.length == whole):
        return x
    return b.slice(x, dim, run.start, run.length)


def settle_padding(b: Backend, call: Call, x: Array) -> tuple[Call, Array]:
    """Pad beforehand if the sizes are unknown, since `cut` could not tell where the input ends."""
    return (call, x) if known(*call.sizes) else (call.prepadded(), pad_image(b, call, x))


def split_call(
    call: Call, budget: Budget, per_position: int, per_example: int = 0
) -> tuple[list[Run], list[tuple[Run, ...]]]:
    """Runs of examples, and tiles of windows, such that any pair of them fits the budget.

    Beside its input, a piece needs `per_position` elements for each window and `per_example` for
    each example.
    """
    if not known(call.batch, *call.positions):
        return [Run(0, call.batch)], [tuple([Run(0, count) for count in call.positions])]
    most = min(budget.positions, budget.elements // max(per_position, 1))

    def fits(counts: Sequence[int]) -> bool:
        # The gaps of a dilated window don't count: no smaller tile would be rid of them.
        spans = [(n - 1) * a.stride + a.window for n, a in zip(counts, call.axes)]
        return prod(counts) <= most and prod(spans) * call.channels <= budget.elements

    counts = list(call.positions)
    for i in range(call.rank):
        while counts[i] > 1 and not fits(counts):
            counts[i] = (counts[i] + 1) // 2
    image = prod([(n - 1) * a.stride + a.extent for n, a in zip(counts, call.axes)]) * call.channels
    examples = min(most // prod(counts), budget.elements // max(image, per_example, 1))
    tiles = itertools.product(*[runs(n, count) for n, count in zip(call.positions, counts)])
    return runs(call.batch, _evenly(call.batch, max(examples, 1))), list(tiles)


def _evenly(total: int, most: int) -> int:
    """The least run length that needs no more runs than `most` does."""
    return -(-total // -(-total // most)) if total else most


def cut(
    b: Backend, call: Call, x: Array, examples: Run, tile: Sequence[Run], dtype: str
) -> tuple[Call, Array]:
    """The call that has just these examples and windows, and its input, padded by zeros at most."""
    x, axes, outside = part(b, x, 0, examples), [], []
    for dim, (axis, run) in enumerate(zip(call.axes, tile), 1):
        begin = run.start * axis.stride - axis.pad[0]
        reach = (run.length - 1) * axis.stride + axis.extent
        if not known(axis.size):
            x, size, pad = b.slice(x, dim, begin, reach), reach, (0, 0)
        elif not axis.repeats or 0 <= begin <= axis.size - reach:
            start, stop, pad = axis.needs(run.start, run.start + run.length)
            x, size = part(b, x, dim, Run(start, stop - start)), stop - start
        else:
            size, pad = reach, (0, 0)
            outside.append((dim, begin, begin + reach))
        axes.append(Axis(axis.name, size, axis.window, axis.stride, axis.dilation, pad))
    # Copies come last, when the other axes are narrow already.
    for dim, begin, end in outside:
        x = _read_beyond(b, x, dim, begin, end, call.axes[dim - 1].mode)
    piece = replace(call, batch=examples.length, axes=tuple(axes))
    return piece, b.cast(x, dtype)


def _read_beyond(b: Backend, x: Array, dim: int, begin: int, end: int, mode: int) -> Array:
    """Elements `begin` to `end - 1` of an axis that a pad mode continues both ways."""
    size, parts = b.shape(x)[dim], []
    inner = max(begin, 0), min(end, size)
    for first, last in ((begin, min(end, 0)), inner, (max(begin, size), end)):
        if first < last and (first, last) == inner:
            parts.append(b.slice(x, dim, first, last - first))
        elif first < last:
            # Narrowed first, because a gather may copy all of a strided array.
            sources = [source_index(position, size, mode) for position in range(first, last)]
            near = b.slice(x, dim, min(sources), max(sources) - min(sources) + 1)
            indices = source_index(b.arange(last - first) + first, size, mode) - min(sources)
            parts.append(b.take(near, indices, dim))
    return b.concat(parts, dim)
