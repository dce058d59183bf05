"""Taking gradients, and stopping them."""

from typing import Any, NoReturn

import keras
from keras import ops, tree

from transom.backends.foreign import unconverted
from transom.legacy import graph, recipes, scopes
from transom.legacy.arguments import dtype_of, holds, tensor
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import Unranked, node


@unconverted
def gradients(loss: Tensor, variables: Any) -> list[Tensor | None]:
    """A list with the gradient of the sum of `loss` for each of `variables`, or None.

    A symbolic `loss` has symbolic gradients, for inputs, any layer's output and weights. Any other
    needs a record of how it was computed: a TensorFlow graph, or PyTorch's autograd.
    """
    if holds(keras.KerasTensor, (loss, variables)):
        return _symbolic_gradients(tree.flatten(loss), tree.flatten(variables))
    with scopes.full_precision():  # A variable that is cast would be a new tensor, off the record.
        losses, sources = (
            [x.value if isinstance(x, keras.Variable) else x for x in tree.flatten(nest)]
            for nest in (loss, variables)
        )
    return native.gradients(losses, sources)


def _symbolic_gradients(losses: list[Any], sources: list[Any]) -> list[Tensor | None]:
    if not all(isinstance(y, keras.KerasTensor) for y in losses):
        raise TypeError(
            "variables holds a symbolic tensor, but loss already has values. Compute it from "
            "symbolic tensors, such as model.output."
        )
    for x in sources:
        if not isinstance(x, (keras.KerasTensor, keras.Variable)):
            raise TypeError(
                f"variables holds a {type(x).__name__}, but loss is symbolic. Give symbolic "
                "tensors, such as model.input or a layer's output, or variables."
            )
    losses = [y for y in losses if "float" in dtype_of(y)]
    nodes = graph.nodes_behind(losses)
    found = [_as_used(x, nodes, losses) for x in sources]
    distinct = {id(x): x for x in found if x is not None}
    weights = [x for x in sources if isinstance(x, keras.Variable)]
    recipes.warn_of_constants([losses, *map(graph.arguments_of, nodes)], weights)
    if not distinct:
        return [None] * len(sources)
    operation = Gradients(losses, list(distinct.values()), nodes)
    results = dict(zip(distinct, operation(*operation.needed)))
    return [results.get(id(x)) for x in found]


def _as_used(x: Any, nodes: list[graph.Node], losses: list[Any]) -> Any:
    """`x` or its twin in the graph of `losses`, or None if they have no gradient for it."""
    if "float" not in dtype_of(x):
        return None
    if isinstance(x, keras.Variable):
        return x if any(_reads(node, {id(x)}) for node in nodes) else None
    used = {id(y) for y in [*losses, *[y for node in nodes for y in node.input_tensors]]}
    if id(x) in used:
        return x
    return next((y for y in graph.twins(x, nodes) if id(y) in used), None)


def _reads(node: graph.Node, variables: set[int]) -> bool:
    """Whether a node may read one of the variables that have these ids."""
    arguments = tree.flatten(graph.arguments_of(node))
    if isinstance(node.operation, keras.layers.Lambda) or any(map(callable, arguments)):
        return bool(variables)  # A function can close over any.
    return any(id(variable) in variables for variable in _variables_of(node))


def _variables_of(node: graph.Node) -> list[keras.Variable]:
    own = getattr(node.operation, "variables", [])
    return [*own, *recipes.variables_in(graph.arguments_of(node))]


class Gradients(keras.Operation):
    """Gradients as one node of a graph. It runs again the nodes between the sources and the loss.

    Each source gets an offset of zero, and that is what is differentiated. So the gradient for an
    input still flows through a layer's output that is a source too.
    """

    def __init__(self, losses: list[Any], sources: list[Any], nodes: list[graph.Node]) -> None:
        super().__init__(name=f"k_gradients_{keras.backend.get_uid('k_gradients')}")
        self.losses, self.sources = losses, sources
        weights = {id(x) for x in sources if isinstance(x, keras.Variable)}
        affected, self.nodes = set(map(id, sources)), []
        for step in nodes:
            if any(id(x) in affected for x in step.input_tensors) or _reads(step, weights):
                affected.update(map(id, step.outputs))
                self.nodes.append(step)
        self.given = graph.inputs_of(self.nodes, losses)
        # With the losses among them, a model that holds this node also holds their layers.
        self.needed = [*self.given, *graph.symbols_in([sources, losses])]
        #: What these nodes read, for the gradients of these gradients.
        self.variables = [variable for step in self.nodes for variable in _variables_of(step)]

    def compute_output_spec(self, *needed: Any) -> list[keras.KerasTensor]:
        return [
            Unranked(x.dtype) if isinstance(x, Unranked) else keras.KerasTensor(x.shape, x.dtype)
            for x in self.sources
        ]

    def call(self, *needed: Tensor) -> list[Tensor]:
        values = dict(zip(map(id, self.needed), needed))
        given = {id(x): values[id(x)] for x in self.given}
        with scopes.full_precision():
            points = {id(x): tensor(values.get(id(x), x)) for x in self.sources}
        weights = [x for x in self.sources if isinstance(x, keras.Variable)]

        def total(zeros: list[Tensor]) -> Tensor:
            offsets = dict(zip(points, zeros))
            with scopes.Sandbox([(w, points[id(w)] + offsets[id(w)]) for w in weights]):
                results = graph.run(self.nodes, given, scopes.training(), offsets)
                return sum(ops.sum(y) for y in graph.filled(self.losses, results))

        return native.differentiate(total, [ops.zeros_like(x) for x in points.values()])

    def get_config(self) -> NoReturn:
        raise NotImplementedError(
            "A model that holds K.gradients cannot be saved. Save the model that it "
            "differentiates, and take the gradients again after loading it."
        )


@node
def stop_gradient(variables: Any) -> Any:
    """A tensor, or a list of them, with the same values and no gradient."""
    if isinstance(variables, (list, tuple)):
        return [stop_gradient(x) for x in variables]
    return ops.stop_gradient(tensor(variables))
