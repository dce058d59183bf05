"""The reshape, transpose and reshape between a caller's array and its canonical form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from transom.geometry.arguments import Shape, Size, product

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
    )


def _shape(groups: Groups, sizes: Mapping[str, Size]) -> Shape:
    return tuple([sizes[g[0]] if len(g) == 1 else product([sizes[a] for a in g]) for g in groups])


def _elementary(groups: Groups, sizes: Mapping[str, Size]) -> Shape | None:
    if all(len(group) == 1 for group in groups):
        return None
    return tuple([sizes[label] for group in groups for label in group])
