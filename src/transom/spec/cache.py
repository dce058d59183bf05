"""The one bounded cache, of plans, choices and executables. No key or entry holds an array."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from transom.geometry.footprint import Footprint
from transom.spec.reductions import Reduction

_SCALARS = frozenset([int, float, str, bool, type(None), Footprint, Reduction])
_UNFIT = object()
_MOST_AXES = 64


@lru_cache(maxsize=4096, typed=True)
def recall(make: Callable[..., Any], *key: Any) -> Any:
    """`make(*key)`, which is kept for as long as it is among the most recently used."""
    return make(*key)


def as_key(settings: Iterable[Any]) -> list[Any] | None:
    """A caller's settings in a form that `recall` takes, or `None` if they have none."""
    key = [value if type(value) in _SCALARS else _freeze(value) for value in settings]
    return None if _UNFIT in key else key


def _freeze(value: Any, depth: int = 2) -> Any:
    """Nested integers and words as tuples, but nothing else: 2.0 and True equal 2 and 1."""
    if type(value) is str:
        return value
    if not (depth and isinstance(value, (tuple, list)) and len(value) <= _MOST_AXES):
        return int(value) if type(value) is int or isinstance(value, np.integer) else _UNFIT
    for item in value:
        if type(item) is not int:
            items = tuple([_freeze(item, depth - 1) for item in value])
            return _UNFIT if _UNFIT in items else items
    return tuple(value)
