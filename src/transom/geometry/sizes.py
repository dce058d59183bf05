"""Sizes that may be unknown, or traced by a framework."""

import operator
from abc import ABC
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

#: An axis length: an integer, `None` if unknown, or a `Symbolic` while a framework traces.
Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]


class Symbolic(ABC):  # noqa: B024
    """A traced size. It has `+ - * // %` with integers, but nothing may compare it."""


class Fixable(Symbolic):
    """A traced size that `operator.index` turns into its present value, for the whole graph."""


def known(*sizes: Size) -> bool:
    """Whether all of `sizes` are plain integers, which checks may compare."""
    return all(isinstance(size, int) for size in sizes)


def is_zero(size: Size) -> bool:
    return known(size) and size == 0


def is_one(size: Size) -> bool:
    return known(size) and size == 1


def fixed(size: Size) -> Size:
    """A size that has to be known, as a plain integer if the framework can settle on its value."""
    settles = isinstance(size, (int, Fixable))
    return operator.index(size) if settles else size


def product(sizes: Iterable[Size]) -> Size:
    """Multiply sizes; the result is `None` if one of them is."""
    total = 1
    for size in sizes:
        if size is None:
            return None
        total = total * size
    return total


def same_shape(a: Shape, b: Shape) -> bool:
    """Whether two shapes agree as far as they are known."""
    return len(a) == len(b) and all(not known(m, n) or m == n for m, n in zip(a, b))


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape | None:
    """The common shape, or `None` if there is none. A known size wins over an unknown one."""
    common = []
    for axis in range(-max([0, *[len(shape) for shape in shapes]]), 0):
        given = [shape[axis] for shape in shapes if len(shape) >= -axis and not is_one(shape[axis])]
        numbers = [size for size in given if known(size)]
        if any(size != numbers[0] for size in numbers):
            return None
        common.append([*numbers, *given, 1][0])
    return tuple(common)
