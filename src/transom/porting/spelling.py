"""Python source text for values and calls. Only checked numbers and known names get in."""

import math
from collections.abc import Iterable
from typing import Any

#: A call longer than this gets a line for each argument.
_WIDEST_CALL = 84


def literal(value: Any) -> str:
    """The source text of a setting."""
    if type(value) is float and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or type(value) in (bool, int, float):
        return repr(value)
    if type(value) is str and all(c.isascii() and (c.isalnum() or c in "_()") for c in value):
        return f'"{value}"'
    if type(value) is list:
        return f"[{', '.join(map(literal, value))}]"
    if type(value) is tuple:
        return tuple_of(map(literal, value))
    raise TypeError(f"A {type(value).__name__} cannot be written as a setting. Pass plain values.")


def tuple_of(items: Iterable[str]) -> str:
    items = list(items)
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def call(function: str, *operands: str, **arguments: Any) -> str:
    """The source text of a call. `operands` are source text already, and `arguments` are values."""
    parts = [*operands, *[f"{name}={literal(value)}" for name, value in arguments.items()]]
    text = f"{function}({', '.join(parts)})"
    if len(text) <= _WIDEST_CALL or not arguments:
        return text
    return "\n".join([f"{function}(", *[f"    {part}," for part in parts], ")"])


def indent(lines: Iterable[str]) -> list[str]:
    """Indent statements, any of which may have several lines."""
    return [f"    {line}" if line else "" for text in lines for line in text.split("\n")]
