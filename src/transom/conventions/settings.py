"""Reads settings that may come as tensors, in the forms that the libraries share.

`number`, `switch` and `each_axis` are `integer`, `flag` and `integers` of `geometry.arguments`, for
values that go through `constant` first.
"""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from transom.backends.foreign import static_value
from transom.geometry.arguments import flag, integer, is_sequence, per_axis, show
from transom.geometry.sizes import Symbolic

#: No setting nests deeper than a list of pairs.
_DEEPEST = 2
#: Nor is any longer than the shape of an array with the most axes.
_LONGEST = 64


def constant(name: str, value: Any, depth: int = _DEEPEST) -> Any:
    """A setting with Python numbers in place of constant tensors, and tuples for sequences."""
    if value is None or isinstance(value, int | float | str | Symbolic):
        return value
    if not isinstance(value, list | tuple) and hasattr(value, "dtype"):
        value = _values(name, value)
    if not (depth and is_sequence(value)):
        return value
    entries = value if isinstance(value, list | tuple) else list(islice(value, _LONGEST + 1))
    if len(entries) > _LONGEST:
        raise ValueError(f"{name}={show(value)} is too long. Give one entry per axis.")
    return tuple([constant(name, entry, depth - 1) for entry in entries])


def _values(name: str, tensor: Any) -> Any:
    refusal = TypeError(
        f"{name} is a {type(tensor).__name__} whose value is not known before the call runs, as "
        "when it is traced. It decides the result's shape, so pass integers or a constant tensor."
    )
    tensor = static_value(tensor, partial=name == "output_shape")
    try:
        return (tensor if hasattr(tensor, "tolist") else np.asarray(tensor)).tolist()
    except (TypeError, ValueError, RuntimeError):
        raise refusal from None


def number(name: str, value: Any, least: int = 1) -> int:
    """Read one integer."""
    return integer(name, constant(name, value), least)


def switch(name: str, value: Any) -> bool:
    """Read one boolean."""
    return flag(name, constant(name, value))


def each_axis(name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    """Read an integer for each spatial axis. One alone, or a list of one, serves them all."""
    value = constant(name, value)
    single = value[0] if isinstance(value, tuple) and len(value) == 1 else value
    return tuple([integer(name, entry, least, value) for entry in per_axis(name, single, rank)])


def each_axis_or(default: Any, name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    """`each_axis`, for a setting where `None` or an empty list means `default`."""
    value = constant(name, value)
    missing = value is None or (isinstance(value, tuple) and not value)
    return each_axis(name, default if missing else value, rank, least)


def pairs(name: str, value: Any, count: int, least: int) -> tuple[tuple[int, int], ...]:
    """Read exactly `count` pairs of integers."""
    value = constant(name, value)
    rows = value if isinstance(value, tuple) else ()
    if len(rows) != count or not all(isinstance(row, tuple) and len(row) == 2 for row in rows):
        raise ValueError(
            f"{name}={show(value)} is neither a name nor {count} (low, high) pairs. "
            "Give one pair for each axis."
        )
    return tuple(
        [(integer(name, a, least, value), integer(name, b, least, value)) for a, b in rows]
    )


def longest(settings: Mapping[str, Any], names: Iterable[str]) -> int | None:
    """The most entries that one of the named settings has, or `None` if none is a sequence."""
    values = [constant(name, settings.get(name)) for name in names]
    return max([len(value) for value in values if isinstance(value, tuple) and value], default=None)
