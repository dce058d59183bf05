"""Masked arrays, whose hidden values would count as data once NumPy has dropped the mask."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

_MOST_AXES = 64
#: No number is a safe advice: zeros, say, would pull every mean towards 0.
REMEDY = (
    "Fill the gaps with NaN, in a floating dtype, which marks each result that reads one. "
    "Any other fill value counts as data. Only transom.reduce can leave masked elements out, "
    "of an x that is one masked array."
)


def is_masked_type(kind: type) -> bool:
    return issubclass(kind, np.ndarray) and hasattr(kind, "mask")


def check_no_gaps(name: str, value: Any, error: type[Exception] = TypeError) -> None:
    """Refuse an array, or nested lists of them, in which some element is masked."""
    if any(np.ma.is_masked(x) for x in _masked_arrays(value)):
        raise error(f"{name} has masked elements, whose mask would be lost. {REMEDY}")


def _masked_arrays(value: Any) -> Iterator[np.ndarray]:
    # By levels and types, so that a long list of numbers takes no loop in Python.
    level = [value]
    for _ in range(_MOST_AXES + 1):
        kinds = set(map(type, level))
        if any(map(is_masked_type, kinds)):
            yield from [x for x in level if is_masked_type(type(x))]
        if not any(issubclass(kind, list | tuple) for kind in kinds):
            return
        rows = {id(x): x for x in level if isinstance(x, list | tuple)}
        level = list(chain.from_iterable(rows.values()))
