"""Checks that turn a caller's settings into plain integers."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeGuard

from transom.geometry.sizes import Shape, Size, Symbolic, known

Ints: TypeAlias = SupportsIndex | Iterable[Any]

#: No setting may exceed this, so that the kernels' 64-bit arithmetic cannot overflow.
LARGEST = 2**48
_SHOWN = 60


def show(value: object) -> str:
    """Spell a value for an error message, on one short line."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"<an integer of {value.bit_length()} bits>"
    if isinstance(value, list | tuple):
        items = [show(item) if _is_leaf(item) else _show_row(item) for item in value[:_SHOWN]]
        comma = "," if isinstance(value, tuple) and len(value) == 1 else ""
        text = ("[{}]" if isinstance(value, list) else "({})").format(", ".join(items) + comma)
    else:
        text = repr(value[: 2 * _SHOWN] if isinstance(value, str) else value)
        text = text if isinstance(value, str) else " ".join(text.split())
    return text if len(text) <= _SHOWN else text[: _SHOWN - 3] + "..."


def _is_leaf(value: object) -> bool:
    return not isinstance(value, list | tuple)


def _show_row(row: Sequence[object]) -> str:
    return show(row) if all(_is_leaf(item) for item in row[:_SHOWN]) else "[...]"


def is_sequence(value: object) -> TypeGuard[Sequence[Any]]:
    """Whether `value` holds one entry per axis: a list, a tuple, a shape object or a 1-D array."""
    if isinstance(value, list | tuple):
        return True
    if isinstance(value, int | str | bytes | dict | set | frozenset | type):
        return False
    return hasattr(value, "__len__") and getattr(value, "shape", None) != ()


def integer(name: str, value: Any, least: int = 1, whole: object = None) -> int:
    """Check one integer of the argument `name`, whose full value is `whole`."""
    if type(value) is int and least <= value <= LARGEST:
        return operator.index(value)  # Under torch.compile even an `int` may be symbolic.
    given = f"{name}={show(value if whole is None else whole)}"
    try:
        if isinstance(value, bool) or "bool" in str(getattr(value, "dtype", "")):
            raise TypeError
        number = operator.index(value)
    except (TypeError, NotImplementedError):
        raise TypeError(
            f"{given} must be made of integers, but {show(value)} is a {type(value).__name__}. "
            "Pass whole numbers that are known before the call, such as 2 rather than 2.0."
        ) from None
    if abs(number) > LARGEST:
        raise ValueError(f"{given} is too large. Use values of at most 2**48.")
    if number < least:
        raise ValueError(f"{given} must be at least {least}. Use a positive integer.")
    return number


def per_axis(name: str, value: Any, rank: int) -> Sequence[Any]:
    """Repeat a single entry for `rank` spatial axes, or check that there is one for each."""
    if not is_sequence(value):
        return (value,) * rank
    if len(value) != rank:
        raise ValueError(
            f"{name}={show(value)} has {len(value)} entries, but the layout has {rank} spatial "
            f"{'axis' if rank == 1 else 'axes'}. Give one integer, or one entry per spatial axis."
        )
    return [value[i] for i in range(rank)]


def integers(name: str, value: Any, rank: int) -> tuple[int, ...]:
    """Read a positive integer for each spatial axis."""
    return tuple([integer(name, entry, whole=value) for entry in per_axis(name, value, rank)])


def sizes(name: str, value: Any, rank: int) -> Shape:
    """Read a positive size for each spatial axis; traced ones pass unchecked."""
    return tuple(
        [
            entry if _is_traced(entry) else integer(name, entry, whole=value)
            for entry in per_axis(name, value, rank)
        ]
    )


def _is_traced(size: Size) -> bool:
    return not known(size) if isinstance(size, int) else isinstance(size, Symbolic)


def flag(name: str, value: Any) -> bool:
    """Read a boolean, refusing look-alikes such as the string "False"."""
    if isinstance(value, bool):
        return value
    if isinstance(value, str) or is_sequence(value) or value not in (0, 1):
        raise TypeError(f"{name}={show(value)} is not a boolean. Pass True or False.")
    return bool(value)


def option(name: str, value: Any, choices: Sequence[str]) -> str:
    """Read one of `choices`, in any letter case."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name}={show(value)} is not known. Use one of {', '.join(map(repr, choices))}.")


def plain(value: Any) -> Any:
    """A copy of a checked setting in Python's own numbers and tuples, fit for storing."""
    if callable(value):
        return value
    if is_sequence(value):
        return tuple([plain(value[i]) for i in range(len(value))])
    if hasattr(value, "item"):
        return value.item()
    return operator.index(value) if hasattr(value, "dtype") else value
