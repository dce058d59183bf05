"""The steps that every operation shares, between the caller's arrays and canonical ones."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from transom.backends.base import Array, Backend
from transom.geometry.arguments import Shape, product
from transom.geometry.arrangement import Arrangement
from transom.geometry.call import Plan
from transom.lowering.axes import resplit

#: The array type that goes into an operation and comes out of it.
ArrayT = TypeVar("ArrayT")

_SCALARS = frozenset([int, str, bool, type(None)])
_UNCACHED = object()
_MOST_AXES = 64


def make_plan(backend: Backend, planner: Callable[..., Plan], *arguments: Any) -> Plan:
    """Call `planner`, or recall what it said to the same arguments."""
    if backend.eager:
        key = [a if type(a) in _SCALARS else _freeze(a) for a in arguments]
        if _UNCACHED not in key:
            try:
                return _cached_plan(planner, *key)
            except (ValueError, TypeError):
                pass  # Raised again below, quoting the arguments as the caller spelled them.
    return planner(*arguments)


@lru_cache(maxsize=1024, typed=True)
def _cached_plan(planner: Callable[..., Plan], *arguments: Any) -> Plan:
    return planner(*arguments)


def _freeze(value: Any, depth: int = 2) -> Any:
    """Nested integers as tuples. Nothing else may be a key: 2.0 and True equal 2 and 1."""
    if not (depth and isinstance(value, tuple | list) and len(value) <= _MOST_AXES):
        return int(value) if type(value) is int or isinstance(value, np.integer) else _UNCACHED
    for item in value:
        if type(item) is not int:
            items = tuple([_freeze(item, depth - 1) for item in value])
            return _UNCACHED if _UNCACHED in items else items
    return tuple(value)


def to_canonical(b: Backend, x: Array, form: Arrangement, dtype: str | None = None) -> Array:
    if dtype is not None:
        x = b.cast(x, dtype)
    if form.split is not None:
        x = b.reshape(x, form.split)
    if form.order is not None:
        x = b.permute(x, form.order)
    return x if form.moved is None else b.reshape(x, form.canonical)


def from_canonical(b: Backend, x: Array, form: Arrangement, dtype: str | None = None) -> Array:
    if form.moved is not None:
        x = b.reshape(x, form.moved)
    if form.order is not None:
        x = b.permute(x, form.inverse)
    if form.split is not None:
        x = b.reshape(x, form.shape)
    return b.finish(x if dtype is None else b.cast(x, dtype))


def spread_batch(b: Backend, x: Array, spread: tuple[Shape, Shape] | None) -> Array:
    """Broadcast the merged batch axis of a canonical array from its own sizes to the result's."""
    if spread is None:
        return x
    own, common = spread
    x = b.broadcast(resplit(b, x, 0, 1, own), (*common, *b.shape(x)[1:]))
    return resplit(b, x, 0, len(common), [product(common)])
