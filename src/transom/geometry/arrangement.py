"""The reshape, transpose and reshape between a caller's array and its canonical form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import TypeAlias

from transom.geometry.sizes import Shape, Size, product

#: For each axis of an array, the labels of the elementary axes that are merged into it.
Groups: TypeAlias = Sequence[Sequence[str]]


@dataclass(frozen=True, slots=True)
class Arrangement:
    """`shape`, reshaped to `split`, transposed by `order` to `moved`, reshaped to `canonical`.

    A step that would do nothing has `None` for its `split`, `order` or `moved`.
    """

    shape: Shape
    split: Shape | None
    order: tuple[int, ...] | None
    moved: Shape | None
    canonical: Shape
    inverse: tuple[int, ...]
    #: The canonical axes as the caller's array has them in memory, the outermost first.
    memory_order: tuple[int, ...]
    #: How many elementary axes are merged into each of the caller's, and into each canonical one.
    merged: tuple[tuple[int, ...], tuple[int, ...]]

    def strides(self, given: Sequence[int], itemsize: int) -> tuple[int, ...] | None:
        """Those of the canonical view of an array of strides `given`, if it has such a view."""
        sizes, axes = list(self.shape if self.split is None else self.split), []
        for stride, count in zip(given, self.merged[0]):
            group, sizes = sizes[:count], sizes[count:]
            axes += [(size, stride * product(group[i + 1 :])) for i, size in enumerate(group)]
        axes, strides = [axes[i] for i in self.order or range(len(axes))], []
        for count in self.merged[1]:
            taken, axes = [(size, step) for size, step in axes[:count] if size > 1], axes[count:]
            if any(outer != size * step for (_, outer), (size, step) in pairwise(taken)):
                return None
            strides.append(taken[-1][1] if taken else itemsize)
        return tuple(strides)


def arrange(given: Groups, canonical: Groups, sizes: Mapping[str, Size]) -> Arrangement:
    """Relate two groupings of the same labels. An empty group is an axis of size 1."""
    before = [label for group in given for label in group]
    after = [label for group in canonical for label in group]
    order = tuple([before.index(label) for label in after])
    absent = [i for i, group in enumerate(canonical) if not group]
    present = [i for label in before for i, group in enumerate(canonical) if label in group[:1]]
    return Arrangement(
        shape=_shape(given, sizes),
        split=_elementary(given, sizes),
        order=None if before == after else order,
        moved=_elementary(canonical, sizes),
        canonical=_shape(canonical, sizes),
        inverse=tuple([after.index(label) for label in before]),
        memory_order=tuple(absent + present),
        merged=(tuple([len(g) for g in given]), tuple([len(g) for g in canonical])),
    )


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """An array's axes, the outermost first."""
    return sorted(range(len(shape)), key=lambda i: -abs(strides[i]) * (shape[i] > 1) or -inf)


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    """The transpose that undoes the one by `order`."""
    return tuple([order.index(i) for i in range(len(order))])


def packed_strides(shape: Sequence[int], order: Sequence[int], itemsize: int) -> list[int]:
    """The strides of a contiguous array whose axes lie in memory in `order`."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis], itemsize = itemsize, itemsize * shape[axis]
    return strides


def _shape(groups: Groups, sizes: Mapping[str, Size]) -> Shape:
    return tuple([sizes[g[0]] if len(g) == 1 else product([sizes[a] for a in g]) for g in groups])


def _elementary(groups: Groups, sizes: Mapping[str, Size]) -> Shape | None:
    if all(len(group) == 1 for group in groups):
        return None
    return tuple([sizes[label] for group in groups for label in group])
