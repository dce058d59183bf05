"""The shapes of results and the places of windows, from shapes alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from transom.geometry.arguments import Ints, integer, is_sequence, option, show
from transom.geometry.layout import Layout
from transom.geometry.padding import Padding
from transom.geometry.sizes import Shape, known
from transom.geometry.window import Window

_RULES: dict[str, Callable[..., Shape]] = {}


def register(op: str, rule: Callable[..., Shape]) -> None:
    """Give `output_shape` the rule of an operation. Its definition does so."""
    _RULES[op] = rule


def output_shape(op: str, *arguments: Any, **settings: Any) -> tuple[int | None, ...]:
    """The shape of an operation's result, from its arguments with a shape in place of each array.

    `None` stands for an unknown size. Bad settings raise just as they do in the operation.

    Examples:
        >>> output_shape("conv", (None, 32, None, 3), (5, 5, 3, 8), layout="NHWC", stride=2)
        (None, 14, None, 8)
        >>> output_shape("patches", (1, 3, 8, 8), 2, layout="NCHW", patch_layout="N(Chw)(HW)")
        (1, 12, 49)
    """
    return _RULES[option("op", op, tuple(_RULES))](*arguments, **settings)


def starts(
    shape: Ints,
    window: Ints,
    *,
    layout: str,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    cover: str | None = None,
) -> tuple[np.ndarray, ...]:
    """Where each window of `patches` begins: an integer array for each spatial axis.

    A window that begins in the padding has a negative start. `shape` is that of the array, whose
    batch sizes and channel count may be `None`. The other arguments are those of `patches`.

    Examples:
        >>> starts((7, 9, 3), 4, layout="HWC", stride=3, cover="shift")
        (array([0, 3]), array([0, 3, 5]))
    """
    shape = read_shape("shape", shape)
    form = Layout.of(layout, len(shape), "shape")
    _, sizes, _ = form.split(shape)
    if not known(*sizes):
        raise ValueError(f"shape={show(shape)} has an unknown spatial size. Give them all.")
    slide = Window.of(window, rank=form.rank, stride=stride, dilation=dilation, padding=padding)
    axes = slide.bind(sizes, form.spatial, cover)
    return tuple([axis.start(np.arange(axis.output_size, dtype=np.int64)) for axis in axes])


def read_shape(name: str, shape: Any) -> Shape:
    if not is_sequence(shape):
        raise TypeError(
            f"{name}={show(shape)} is not a shape. Pass a tuple of sizes, None if unknown."
        )
    return tuple([None if size is None else integer(name, size, 0, shape) for size in shape])
