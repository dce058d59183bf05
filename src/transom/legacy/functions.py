"""Placeholders, and functions that run a part of the graph behind symbolic tensors."""

from typing import Any

import keras
from keras import tree

from transom.geometry.sizes import same_shape
from transom.legacy import graph, recipes, scopes
from transom.legacy.arguments import dtype_name, is_tensor, sizes, tensor
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.phase import PHASE
from transom.legacy.symbolic import BackendCall, Unranked
from transom.legacy.tensors import eval, get_value, identity
from transom.legacy.variables import is_variable, set_value, undo_update
from transom.ops.trees import leaves, leaves_like


def placeholder(
    shape: Any = None,
    ndim: int | None = None,
    dtype: Any = None,
    sparse: bool = False,
    name: str | None = None,
    ragged: bool = False,
) -> keras.KerasTensor:
    """A symbolic input. `shape` includes the batch axis; without it or `ndim`, any rank will do."""
    dtype, name = dtype_name(dtype), name and name.replace("/", "_")
    if shape is None and ndim is None:
        return Unranked(dtype, name)
    shape = (None,) * ndim if shape is None and ndim is not None else sizes("shape", shape)
    return keras.Input(batch_shape=shape, dtype=dtype, sparse=sparse, ragged=ragged, name=name)


def is_placeholder(x: Any) -> bool:
    """Whether `x` is a symbolic tensor that nothing computes."""
    return isinstance(x, keras.KerasTensor) and graph.producer(x) is None


def function(
    inputs: Any, outputs: Any, updates: Any = None, name: str | None = None, **kwargs: Any
) -> "Function":
    """A function that takes values for `inputs`, and returns those of `outputs` in NumPy.

    Args:
        inputs: A nest of symbolic tensors: placeholders, the tensors of any layer, and
            `learning_phase()`, which takes 1 for training and is 0 by default.
        outputs: A nest of tensors and variables.
        updates: Pairs `(variable, new value)`, or results of `update` and its kin. The outputs
            and all new values are computed before any is assigned. Nothing else is changed, so
            batch normalisation keeps its moving averages even in training.
    """
    if kwargs:
        raise ValueError(
            f"{', '.join(kwargs)} would go to a session, which Keras 3 does not have. Give what is "
            "fed as inputs, and what is fetched as outputs or updates."
        )
    return Function(inputs, outputs, updates or [], name)


class Function:
    """What `function` returns."""

    def __init__(self, inputs: Any, outputs: Any, updates: Any, name: str | None) -> None:
        self.inputs, self.outputs, self.name = inputs, outputs, name
        _check_ends(inputs, outputs)
        if not isinstance(updates, (list, tuple)):
            raise TypeError(f"updates is a {type(updates).__name__}. Give a list of them.")
        # Backwards, so that those which have already run are taken back in the right order.
        described = [_described(update) for update in reversed(updates)][::-1]
        targets = outputs, described

        everything = graph.nodes_behind(targets)
        #: For the id of each input, the tensors that take its value.
        self._fed = {id(x): [x, *graph.twins(x, everything)] for x in graph.symbols_in(inputs)}
        given = {id(PHASE), *[id(x) for fed in self._fed.values() for x in fed]}
        self._nodes = graph.nodes_behind(targets, given)
        if unfed := [x.name for x in graph.inputs_of(self._nodes, targets) if id(x) not in given]:
            raise ValueError(
                f"outputs or updates depend on {unfed}, which inputs does not hold. Add them to it."
            )

        self._updates = [update for update in described if isinstance(update, tuple)]
        self._updates += [node.arguments.args for node in self._nodes if _is_update(node)]
        arguments = [targets, *map(graph.arguments_of, self._nodes)]
        #: Recipes refer to their variables weakly.
        self._variables = recipes.variables_in(arguments)
        recipes.warn_of_constants(arguments, [variable for variable, _ in self._updates])

    def __call__(self, inputs: Any = ()) -> Any:
        given, training = self._read(inputs)
        with native.inference():
            with graph.repeatable():
                values = graph.run(self._nodes, given, training)
            results = tree.map_structure(eval, graph.filled(self.outputs, values))
            new_values = [identity(graph.filled(value, values)) for _, value in self._updates]
            for (variable, _), value in zip(self._updates, new_values):
                set_value(variable, value)
        return results

    def _read(self, values: Any) -> tuple[graph.Values, bool]:
        """The tensors that are fed, and the learning phase."""
        given, training = {}, bool(scopes.default_training())
        for x, value in self._paired(values):
            if not _is_phase(x):
                value = _converted(x, value)
                given.update({id(twin): value for twin in self._fed[id(x)]})
            elif value is not None:
                training = bool(get_value(value))
        return {**given, id(PHASE): training}, training

    def _paired(self, values: Any) -> list[tuple[Any, Any]]:
        """Each input with its value, or with None."""
        inputs, flat = tree.flatten(self.inputs), tree.flatten(values)
        # Keras 2 ignored the nesting. But it tells where a list of numbers ends, and a dict's keys.
        arrays = not flat or any(hasattr(value, "shape") for value in flat)
        if arrays and len(flat) <= len(inputs) and not isinstance(values, dict):
            return list(zip(inputs, flat + [None] * len(inputs)))
        named = leaves_like("values", values, self.inputs, "inputs")
        return [(x, value) for (_, x), (_, value) in zip(leaves("inputs", self.inputs), named)]


def _is_phase(x: Any) -> bool:
    return x is PHASE or isinstance(x, int)  # Once the phase is set, `learning_phase` is a number.


def _is_update(node: graph.Node) -> bool:
    return isinstance(node.operation, BackendCall) and node.operation.function == "update"


def _check_ends(inputs: Any, outputs: Any) -> None:
    for x in tree.flatten(inputs):
        if not (isinstance(x, keras.KerasTensor) or _is_phase(x)):
            raise TypeError(
                f"inputs holds a {type(x).__name__}, which cannot be fed. Give symbolic tensors: "
                "model.input, a layer's input or output, K.placeholder or K.learning_phase()."
            )
    if any(y is None for y in tree.flatten(outputs)):
        raise ValueError(
            "outputs holds None, which K.gradients gives where the loss does not depend on a "
            "tensor. Check that both come from the same call of the model."
        )


def _described(update: Any) -> Any:
    """An entry of `updates`, as a pair or as a symbolic tensor that assigns when it is run."""
    if isinstance(update, keras.Variable):
        return update, undo_update(update)
    if isinstance(update, (list, tuple)) and len(update) == 2 and is_variable(update[0]):
        return tuple(update)
    if isinstance(update, keras.KerasTensor):
        return update
    raise TypeError(
        f"updates holds a {type(update).__name__} that updates no variable. Give pairs "
        "(variable, new value), or results of K.update."
    )


def _converted(x: keras.KerasTensor, value: Any) -> Tensor:
    """A value for the input `x`, as a tensor of its dtype."""
    if value is None:
        if getattr(getattr(x, "_keras_history", [None])[0], "optional", False):
            return None
        raise ValueError(f"The input {x.name!r} was given no value. Pass one for each of inputs.")
    if not is_tensor(value) and hasattr(value, "toarray"):  # One of SciPy's sparse matrices.
        value = value.toarray()
    value = tensor(value, x.dtype)
    if not (same_shape(value.shape, x.shape) or isinstance(x, Unranked)):
        raise ValueError(
            f"The input {x.name!r} has shape {x.shape}, but its value has {tuple(value.shape)}. "
            "Pass the values in the order of inputs, each with its batch axis."
        )
    return value
