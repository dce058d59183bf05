"""SciPy's arguments `axes`, `origin` and `mode`, read as Transom's layout and padding.

Programs catch SciPy's errors by their class and by a few words, so the messages keep both.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from transom.geometry.arguments import is_sequence, show
from transom.geometry.layout import layout_over
from transom.geometry.sizes import Shape

_MODES = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


class Side(NamedTuple):
    """A filter's window along one axis, with its padding."""

    axis: int
    size: int = 1
    pad: tuple[int, int] = (0, 0)
    pad_mode: str = "constant"

    @classmethod
    def of(cls, axis: int, size: Any, origin: Any, mode: Any) -> "Side":
        size = operator.index(size)
        if size < 1:
            raise RuntimeError(f"size={size} leaves the filter no element. Pass at least 1.")
        before = size // 2 + operator.index(origin)
        if not 0 <= before < size:
            raise ValueError(
                f"origin={origin} is an invalid origin for a filter of size {size}. Pass one from "
                f"{-(size // 2)} to {(size - 1) // 2}."
            )
        if not isinstance(mode, str) or mode not in _MODES:
            raise RuntimeError(
                f"mode={show(mode)} is not supported here. Use one of {', '.join(_MODES)}."
            )
        return cls(axis, size, (before, size - 1 - before), _MODES[mode])

    @property
    def is_filled(self) -> bool:
        """Whether some window reads `cval`."""
        return self.pad_mode == "constant" and self.size > 1

    def mirrored(self) -> "Side":
        return self._replace(pad=self.pad[::-1])


def as_settings(sides: Sequence[Side], ndim: int, channels: bool = True) -> tuple[list[Side], Any]:
    """A side for each spatial axis, and the settings of an operation that slides over them."""
    given = {side.axis: side for side in sides}
    moving = [side.axis for side in sides if side.size > 1] or list(given)[-1:]
    layout, spatial = layout_over(moving, ndim, channels)
    every = [given.get(axis, Side(axis)) for axis in spatial]
    padding, pad_mode = [side.pad for side in every], [side.pad_mode for side in every]
    return every, {"layout": layout, "padding": padding, "pad_mode": pad_mode}


def read_axis(axis: Any, ndim: int) -> int:
    return normalize_axis_index(operator.index(axis), ndim)


def read_axes(axes: Any, ndim: int) -> list[int]:
    if axes is None:
        return list(range(ndim))
    given = [operator.index(axis) for axis in (axes if np.iterable(axes) else [axes])]
    if not all(-ndim <= axis < ndim for axis in given):
        raise ValueError(f"axes={show(axes)} is out of range, since input has {ndim} axes.")
    found = [axis % ndim for axis in given]
    if len(set(found)) < len(found):
        raise ValueError(f"axes={show(axes)} names an axis twice, but axes must be unique.")
    return found


def each(name: str, value: Any, count: int) -> list[Any]:
    """An argument's value for each of the `count` axes that are filtered."""
    if not is_sequence(value):
        return [value] * count
    if len(value) != count:
        raise RuntimeError(
            f"{name}={show(value)} has {len(value)} entries for {count} axes, but a sequence "
            "argument must have length equal to input rank, or to len(axes)."
        )
    return list(value)


def of_box(size: Any, origin: Any, mode: Any, axes: Sequence[int]) -> list[Side]:
    """The sides of a box, which SciPy filters axis by axis. A size below 2 skips its axis."""
    named = {"size": size, "origin": origin, "mode": mode}
    entries = zip(axes, *[each(name, value, len(axes)) for name, value in named.items()])
    return [Side.of(axis, int(size), *rest) for axis, size, *rest in entries if size > 1]


def of_array(
    name: str, shape: Shape, origin: Any, mode: Any, axes: Sequence[int], ndim: int
) -> list[Side]:
    """The sides of weights or a footprint, whose axes are `axes` in rising order."""
    if len(shape) != len(axes) or 0 in shape:
        raise RuntimeError(
            f"{name}.ndim ({len(shape)}) must match len(axes) ({len(axes)}), and no axis may be "
            f"empty, but its shape is {show(shape)}."
        )
    # SciPy reads the origins in the order of `axes`, unless those are all that there are.
    order = axes if len(axes) < ndim else sorted(axes)
    origins = dict(zip(order, each("origin", origin, len(axes))))
    return [Side.of(axis, size, origins[axis], mode) for axis, size in zip(sorted(axes), shape)]
