"""Reads and runs the graph that lies behind symbolic tensors.

`keras.Function` will not do: it can neither repeat a run's random draws, which a gradient needs,
nor keep a run from changing its layers' state.
"""

import random
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import keras
from keras import tree

from transom.legacy import recipes, scopes
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.tensors import identity

#: Keras's record of one call of a layer or operation on symbolic tensors.
Node: TypeAlias = Any
#: Tensors, by the id of the symbolic tensor that each stands for.
Values: TypeAlias = dict[int, Tensor]


def symbols_in(nest: Any) -> list[keras.KerasTensor]:
    return [x for x in tree.flatten(nest) if isinstance(x, keras.KerasTensor)]


def arguments_of(node: Node) -> Any:
    return node.arguments.args, node.arguments.kwargs


def producer(x: keras.KerasTensor) -> Node | None:
    """The node that computes `x`, or None if it is an input."""
    operation, index, _ = getattr(x, "_keras_history", (None, 0, 0))
    node = None if operation is None else operation._inbound_nodes[index]
    return None if node is None or node.is_input else node


def nodes_behind(targets: Any, given: Collection[int] = ()) -> list[Node]:
    """The nodes that compute a nest from the tensors with these ids, in an order that can run."""
    ordered: dict[Node, None] = {}
    # Without recursion, since a deep model has a longer path than Python's stack.
    stack = [(x, False) for x in reversed(symbols_in(targets))]
    while stack:
        x, ready = stack.pop()
        node = None if id(x) in given else producer(x)
        if node is None or node in ordered:
            continue
        if ready:
            ordered[node] = None
        else:
            stack += [(x, True), *[(y, False) for y in reversed(node.input_tensors)]]
    return list(ordered)


def inputs_of(nodes: list[Node], targets: Any) -> list[keras.KerasTensor]:
    """The symbolic tensors that `nodes` and `targets` need, and no node computes."""
    computed = {id(y) for node in nodes for y in node.outputs}
    needed = [*[x for node in nodes for x in node.input_tensors], *symbols_in(targets)]
    return list({id(x): x for x in needed if id(x) not in computed}.values())


def twins(x: keras.KerasTensor, nodes: list[Node]) -> list[keras.KerasTensor]:
    """The outputs of `nodes` that come of the same layers on the same inputs as `x`.

    A `Sequential` builds its graph anew at each `add`, while `layer.output` stays with the first.
    """
    return [y for node in nodes for y in node.outputs if _are_twins(x, y)]


def _are_twins(x: keras.KerasTensor, y: keras.KerasTensor) -> bool:
    pairs, seen = [(x, y)], set()
    while pairs:
        x, y = pairs.pop()
        if x is y or (id(x), id(y)) in seen:
            continue
        seen.add((id(x), id(y)))
        first, second = producer(x), producer(y)
        if first is None or second is None or first.operation is not second.operation:
            return False
        if x._keras_history.tensor_index != y._keras_history.tensor_index:
            return False
        pairs += zip(first.input_tensors, second.input_tensors)
    return True


def filled(nest: Any, values: Values) -> Any:
    """A nest with the values of its symbolic tensors, and of those computed from variables."""
    return tree.map_structure(
        lambda x: values[id(x)] if isinstance(x, keras.KerasTensor) else recipes.current(x), nest
    )


class _Draws(NamedTuple):
    """What decided the random numbers of one node."""

    key: int
    seed_states: list[tuple[keras.Variable, Tensor]]


_DRAWS: ContextVar[dict[Node, _Draws] | None] = ContextVar("draws", default=None)


@contextmanager
def repeatable() -> Iterator[None]:
    """A context in which a node that runs again gets the random numbers of its first run."""
    token = _DRAWS.set({})
    try:
        yield
    finally:
        _DRAWS.reset(token)


def run(
    nodes: Iterable[Node], given: Values, training: Any, offsets: Mapping[int, Tensor] = {}
) -> Values:
    """The values of `given` and of the outputs of `nodes`, each plus its offset if it has one.

    No variable changes, except that seed generators move on.
    """
    values: Values = {}

    def keep(key: int, value: Tensor) -> None:
        if key in offsets:
            value = scopes.masked(value + offsets[key], scopes.get_keras_mask(value))
        values.setdefault(key, value)

    for key, value in given.items():
        keep(key, value)
    for node in nodes:
        with scopes.calling_with(training), _drawing(node):
            args, kwargs = filled(arguments_of(node), values)
            results = node.operation(*args, **kwargs)
        for symbol, value in zip(node.outputs, tree.flatten(results)):
            keep(id(symbol), value)
    return values


@contextmanager
def _drawing(node: Node) -> Iterator[None]:
    """A sandbox for a node. In a `repeatable` context, it records or repeats the node's draws."""
    record = _DRAWS.get()
    if record is None:
        with scopes.Sandbox():
            yield
        return
    is_first = node not in record
    draws = record.setdefault(node, _Draws(random.getrandbits(63), []))
    with native.pinned_draws(draws.key), scopes.Sandbox(draws.seed_states) as sandbox:
        yield
    for state in sandbox.seed_states.values() if is_first else ():
        draws.seed_states.append((state, identity(state)))
        state.assign(sandbox.get_current_value(state))
