"""Nested tuples, lists and dicts. `None` is an empty branch, and anything else is a leaf."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, cast

from transom.geometry.arguments import show


def leaves(path: str, tree: Any) -> list[tuple[str, Any]]:
    """Each leaf with its path, such as "primals[0]['w']", for error messages."""
    return leaves_like(path, tree, tree, path)


def leaves_like(path: str, tree: Any, model: Any, model_path: str) -> list[tuple[str, Any]]:
    """What `tree` holds at each leaf of `model`. Dicts match by key, and lists match tuples."""
    if model is not None and not isinstance(model, (dict, list, tuple)):
        return [(path, tree)]
    keys, branch = _keys(model), cast(Any, model)
    if isinstance(model, dict):
        matches = isinstance(tree, dict) and set(tree) == set(keys)
    elif model is None:
        matches = tree is None
    else:
        matches = isinstance(tree, (list, tuple)) and len(tree) == len(keys)
    if not matches:
        raise ValueError(
            f"{path} is {_describe(tree)}, but {model_path} is {_describe(model)}. "
            "Give both the same structure."
        )
    found: list[tuple[str, Any]] = []
    for key in keys:
        found += leaves_like(f"{path}[{key!r}]", tree[key], branch[key], f"{model_path}[{key!r}]")
    return found


def rebuild(model: Any, values: Sequence[Any]) -> Any:
    """The structure of `model`, with `values` for its leaves."""
    return _fill(model, iter(values))


def _fill(model: Any, values: Iterator[Any]) -> Any:
    if model is None:
        return None
    if not isinstance(model, (dict, list, tuple)):
        return next(values)
    items = [_fill(model[key], values) for key in _keys(model)]
    if isinstance(model, defaultdict):
        return defaultdict(model.default_factory, zip(model, items))
    if isinstance(model, dict):
        return type(model)(dict(zip(model, items)))
    if isinstance(model, list):
        return items
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


def _keys(branch: Any) -> list[Any]:
    if branch is None:
        return []
    return list(branch if isinstance(branch, dict) else range(len(branch)))


def _describe(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with keys {show(list(tree))}"
    if isinstance(tree, (list, tuple)):
        return f"a {type(tree).__name__} of length {len(tree)}"
    return "None" if tree is None else "a single value"
