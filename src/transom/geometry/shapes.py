"""Shape inference without arrays."""

from collections.abc import Callable
from typing import Any

from transom.geometry.arguments import Shape, integer, is_sequence, option, show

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


def read_shape(name: str, shape: Any) -> Shape:
    if not is_sequence(shape):
        raise TypeError(
            f"{name}={show(shape)} is not a shape. Pass a tuple of sizes, None if unknown."
        )
    return tuple([None if size is None else integer(name, size, 0, shape) for size in shape])
