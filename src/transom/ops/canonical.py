"""The steps that every operation shares, between the caller's arrays and canonical ones."""

from collections.abc import Callable
from typing import Any, TypeVar

from transom.geometry.arrangement import Arrangement
from transom.geometry.sizes import Shape, product
from transom.lowering.axes import resplit
from transom.spec.backend import Array, Backend
from transom.spec.cache import as_key, recall
from transom.spec.call import Operation, Plan

#: The array type that goes into an operation and comes out of it.
ArrayT = TypeVar("ArrayT")


def make_plan(b: Backend, op: Operation, *arguments: Any) -> Plan:
    """Plan an operation from its planner's arguments, or recall the plan of the same ones."""
    return remembered(b, op.planner, (op.core or op,), arguments)


def remembered(b: Backend, make: Callable[..., Any], facts: tuple, settings: tuple) -> Any:
    """`make(*facts, *settings)`, through the cache if a caller's `settings` can be its key."""
    if b.eager and (key := as_key(settings)) is not None:
        try:
            return recall(make, *facts, *key)
        except (ValueError, TypeError):
            pass  # Raised again below, quoting the settings as the caller spelled them.
    return make(*facts, *settings)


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
