"""Remembers how a tensor was computed from variables.

In Keras 2's graph, `0.9 * velocity` was computed anew at each run. In Keras 3 it is a tensor with
today's values, so `K.function` and `K.gradients` look up its recipe and follow that instead.
"""

import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops, tree

from transom.legacy import scopes
from transom.legacy.native import native

#: A recipe of more calls comes from a loop, whose every input it would keep alive.
_MOST_CALLS = 64


@dataclass(eq=False)
class _Recipe:
    function: Callable[..., Any]
    #: With recipes for the tensors that have one, and weak references for variables.
    arguments: Any
    variables: list[weakref.ref[Any]]
    calls: int
    #: How often the result had been changed in place when it was new.
    writes: int


#: By the id of each living result.
_RECIPES: dict[int, _Recipe] = {}


def recording() -> bool:
    """Whether Keras 2 would have been adding to its graph here, rather than running it."""
    return scopes.at_top_level() and not native.tracing()


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, with a note of the call if it depends on a variable."""
    result = function(*args, **kwargs)
    if not (recording() and _is_plain_tensor(result)):
        return result
    leaves = tree.flatten((args, kwargs))
    variables = variables_in(leaves)
    if not variables or any(x is result for x in leaves):
        return result
    for variable in variables:
        variable._in_a_recipe = True
    parts = [weakref.ref(x) if isinstance(x, keras.Variable) else _recipe(x) or x for x in leaves]
    calls = 1 + sum(part.calls for part in parts if isinstance(part, _Recipe))
    if calls <= _MOST_CALLS:
        arguments = tree.pack_sequence_as((args, kwargs), parts)
        references = [weakref.ref(variable) for variable in variables]
        if id(result) not in _RECIPES:
            weakref.finalize(result, _RECIPES.pop, id(result), None)
        _RECIPES[id(result)] = _Recipe(
            function, arguments, references, calls, native.writes(result)
        )
    return result


def _is_plain_tensor(x: Any) -> bool:
    return not isinstance(x, (keras.Variable, keras.KerasTensor)) and ops.is_tensor(x)


def _recipe(x: Any) -> _Recipe | None:
    recipe = _RECIPES.get(id(x))
    if recipe is None or recipe.writes != native.writes(x):
        return None
    return recipe if all(reference() is not None for reference in recipe.variables) else None


def variables_in(nest: Any) -> list[Any]:
    """The variables among the leaves, and those in the leaves' recipes."""
    found = []
    for x in tree.flatten(nest):
        if isinstance(x, keras.Variable):
            found.append(x)
        elif recipe := _recipe(x):
            found += [reference() for reference in recipe.variables]
    return found


def current(x: Any) -> Any:
    """`x` as it would be if it were computed now."""
    if isinstance(x, weakref.ref):
        return x()
    recipe = x if isinstance(x, _Recipe) else _recipe(x)
    if recipe is None:
        return x
    args, kwargs = tree.map_structure(current, recipe.arguments)
    return recipe.function(*args, **kwargs)


def warn_of_constants(nest: Any, variables: list[Any]) -> None:
    """Warn if a leaf may depend on one of `variables` in a way that has no recipe."""
    used = [variable.path for variable in variables if hasattr(variable, "_in_a_recipe")]
    if used and any(map(_is_constant, tree.flatten(nest))):
        warnings.warn(
            f"The graph holds a tensor with fixed values, which may be computed from {used}. "
            "If so, it follows neither their updates nor their gradients. Python's operators fix "
            "the values unless one operand is a variable or symbolic: for 0.01 * K.sum(w), "
            "write K.sum(0.01 * w).",
            stacklevel=4,
        )


def _is_constant(x: Any) -> bool:
    recipe = x if isinstance(x, _Recipe) else _recipe(x)
    return any(map(_is_constant, tree.flatten(recipe.arguments))) if recipe else _is_plain_tensor(x)
