"""The signature of a generalised ufunc, such as "(m,n),(n)->(m)"."""

import re
from typing import Any, NamedTuple

from transom.geometry.arguments import show
from transom.geometry.sizes import Shape, known

#: The names of one array's core dimensions, which are its last.
Core = tuple[str, ...]

_MAX_LENGTH = 4096
_CORE = r"\s*\(\s*(?:\w+\s*(?:,\s*\w+\s*)*)?\)\s*"
_SIDE = rf"{_CORE}(?:,{_CORE})*"


class Signature(NamedTuple):
    text: str
    inputs: tuple[Core, ...]
    outputs: tuple[Core, ...]


def parse(text: Any) -> Signature:
    if isinstance(text, str) and len(text) > _MAX_LENGTH:
        raise ValueError(
            f"signature={show(text)} has {len(text)} characters, and the limit is {_MAX_LENGTH}. "
            "Name only the core dimensions, as in '(m,n),(n)->(m)'."
        )
    if not (isinstance(text, str) and re.fullmatch(f"{_SIDE}->{_SIDE}", text, re.ASCII)):
        raise (ValueError if isinstance(text, str) else TypeError)(
            f"signature={show(text)} is not a valid gufunc signature. Name the core dimensions of "
            "each argument and output in parentheses, as in '(m,n),(n)->(m)' or '(n)->(),()'."
        )
    inputs, outputs = [
        tuple([tuple(re.findall(r"\w+", core)) for core in re.findall(r"\([^)]*\)", side)])
        for side in text.split("->")
    ]
    return Signature(text, inputs, outputs)


def match_core(
    text: str, name: str, shape: Shape, core: Core, sizes: dict[str, tuple[int, str]]
) -> None:
    """Check the end of `shape` against `core`. `sizes` gathers each size, and who set it."""
    if len(shape) < len(core):
        raise ValueError(
            f"{name} has shape {show(shape)}, too few axes for its core dimensions "
            f"({','.join(core)}) in signature={text!r}. Add an axis, or correct the signature."
        )
    for dimension, size in zip(core, shape[len(shape) - len(core) :]):
        if not known(size):
            continue
        first = (int(dimension), "the signature") if dimension.isdigit() else (size, name)
        expected, source = sizes.setdefault(dimension, first)
        if size != expected:
            raise ValueError(
                f"core dimension {dimension} of signature={text!r} has inconsistent sizes: "
                f"{expected} in {source}, but {size} in {name}, of shape {show(shape)}. "
                "Make them equal, or give them different names."
            )
