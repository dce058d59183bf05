"""Repeats a call without the Python that planned it.

A kernel needs only the addresses of its arrays. So when a public operation turns out to be one
routine on the caller's own arrays, whose result it returns as it is, then another call with the
same settings, shapes, strides and dtypes is that routine again. Nothing here looks at an array's
contents or identity.
"""

import marshal
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

#: Stands in for an array that a kernel does without, and for a bias of zeros.
NOTHING = np.broadcast_to(np.zeros(()), 1)
_MOST_RECIPES, _MOST_ENTRIES = 1024, 64


class _Recipe(NamedTuple):
    routine: Callable[..., np.ndarray]
    shape: tuple[int, ...]
    #: For each input of the routine, its place among the call's arrays, or -1 for `NOTHING`.
    inputs: tuple[int, ...]


_recipes: dict[tuple[Any, ...], _Recipe | None] = {}
_local = threading.local()


def call(op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`op(*args, **kwargs)`, for an operation that never changes a kernel's output in place."""
    arrays: list[np.ndarray] = []
    key: list[Any] = [op, *kwargs]
    facts: list[Any] = []
    for value in (*args, *kwargs.values()):
        if type(value) is np.ndarray:
            arrays.append(value)
            key += len(facts), value.dtype, value.shape, value.strides
        else:
            facts.append(value)
    try:
        # Unlike a tuple's hash, this tells 2 from 2.0 and 1 from True.
        known = (*key, marshal.dumps(facts, 2))
    except ValueError:
        return op(*args, **kwargs)
    recipe = _recipes.get(known)
    if recipe is not None:
        routine, shape, (x, other, bias) = recipe
        arrays.append(NOTHING)
        return routine(arrays[x], arrays[other], arrays[bias]).reshape(shape)
    if known in _recipes or not _is_plain(facts):
        return op(*args, **kwargs)

    outer, _local.runs = getattr(_local, "runs", None), []
    try:
        result = op(*args, **kwargs)
        recipe = _recipe(_local.runs, arrays, result)
    finally:
        _local.runs = outer
    if len(_recipes) >= _MOST_RECIPES:
        _recipes.clear()
    _recipes[known] = recipe
    return result


def note(routine: Callable[..., np.ndarray], out: np.ndarray, *inputs: np.ndarray) -> None:
    """Report that `routine(*inputs)` gave `out`."""
    runs = getattr(_local, "runs", None)
    if runs is not None:
        # A second run rules out a recipe, so its arrays need not be kept.
        runs.append(None if runs else (routine, out, inputs))


def _recipe(runs: list[Any], arrays: list[np.ndarray], result: Any) -> _Recipe | None:
    if len(runs) != 1 or type(result) is not np.ndarray:
        return None
    routine, out, inputs = runs[0]
    used = [array for array in inputs if array is not NOTHING]
    if [_start(array) for array in used] != [_start(array) for array in arrays]:
        return None
    # `x` comes first, but keywords come in any order, so the others must be told apart by address.
    if len(set(map(_start, arrays[1:]))) < len(arrays) - 1:
        return None
    if (_start(result), result.nbytes) != (_start(out), out.nbytes) or not result.size:
        return None
    places = iter(range(len(used)))
    return _Recipe(
        routine, result.shape, tuple([-1 if a is NOTHING else next(places) for a in inputs])
    )


def _start(array: np.ndarray) -> tuple[int, np.dtype]:
    return array.ctypes.data, array.dtype


def _is_plain(value: Any, depth: int = 3) -> bool:
    """Whether `marshal` spells out the value's type. It writes a NumPy scalar as bare bytes."""
    if type(value) in (list, tuple):
        return (
            depth > 0
            and len(value) <= _MOST_ENTRIES
            and all(_is_plain(item, depth - 1) for item in value)
        )
    return value is None or type(value) in (int, bool, float, str)
