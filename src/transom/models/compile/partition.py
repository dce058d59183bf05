"""Replaces each run of known functions in a graph by one call of a segment.

A segment changes none of its inputs, and gives tensors with the strides and the identities that the
nodes would have given. So the rest of the graph runs in PyTorch as it is, whatever it does.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.nn import functional

from transom.backends.torch.context import is_dense
from transom.models.compile.functions import meaning
from transom.models.compile.segment import Segment, Settings
from transom.models.torch_functions import FUNCTIONS, on_kernel

_SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size, int, float)


def partition(module: fx.GraphModule, settings: Settings) -> None:
    """Change the module's graph in place."""
    graph = module.graph
    if not any(node.target in FUNCTIONS for node in graph.nodes):
        return
    _read_numbers_first(graph)
    inputs = graph.find_nodes(op="placeholder")
    weights = {node for node in inputs if settings.freeze and _is_weight(node)}
    for nodes in list(_runs(graph)):
        if any(node.target in FUNCTIONS or node.target is functional.linear for node in nodes):
            _replace(graph, nodes, weights, settings)
    for node in graph.nodes:
        if node.op == "call_function" and node.target in FUNCTIONS:
            node.target = _accelerated(node.target, settings)
    module.recompile()


def _example(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def _read_numbers_first(graph: fx.Graph) -> None:
    """Python's floats may come wrapped in tensors, and unwrapping one must not end a run."""
    inputs = graph.find_nodes(op="placeholder")
    for node in inputs:
        if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False):
            for user in [user for user in node.users if user.target == "item"]:
                inputs[-1].append(user)


def _is_weight(node: fx.Node) -> bool:
    """Whether an input is a parameter or a buffer, to which the graph does nothing unknown."""
    static = "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
    plain = type(_example(node)) is FakeTensor and is_dense(_example(node))  # No subclass.
    if not (plain and (static or isinstance(_example(node), torch.nn.Parameter))):
        return False
    found = [(user, meaning(user)) for user in node.users]
    return all(what and not (what.in_place and user.args[0] is node) for user, what in found)


def _runs(graph: fx.Graph) -> Iterator[list[fx.Node]]:
    """The longest runs of consecutive nodes that a segment can hold."""
    nodes: list[fx.Node] = []
    own: set[fx.Node] = set()  # Those whose tensors the run has made, and so may change.
    for node in graph.nodes:
        what = meaning(node) if _infers(node) else None
        operand_is_own = (
            bool(node.args) and isinstance(node.args[0], fx.Node) and node.args[0] in own
        )
        if what and (operand_is_own or not what.in_place):
            nodes.append(node)
            if operand_is_own or not what.gives_operand:
                own.add(node)
        elif _computes_a_size(node):
            if any(each in nodes for each in node.all_input_nodes):
                nodes.append(node)
        else:
            yield nodes
            nodes, own = [], set()


def _infers(node: fx.Node) -> bool:
    """Whether a node works on dense tensors on a CPU, and gives one that needs no gradient."""
    y, given = _example(node), [_example(each) for each in node.all_input_nodes]
    tensors = [x for x in (y, *given) if not isinstance(x, _SCALARS)]
    plain = all(isinstance(x, Tensor) and x.device.type == "cpu" and is_dense(x) for x in tensors)
    return plain and isinstance(y, Tensor) and not y.requires_grad


def _computes_a_size(node: fx.Node) -> bool:
    if not isinstance(_example(node), _SCALARS):
        return False
    if node.op == "call_method":
        return node.target in ("size", "numel")
    home = getattr(node.target, "__module__", None)
    pure = node.op == "call_function" and home in ("_operator", "math", "torch")
    return pure and {isinstance(_example(x), _SCALARS) for x in node.all_input_nodes} == {True}


def _replace(
    graph: fx.Graph, nodes: Sequence[fx.Node], weights: set[fx.Node], settings: Settings
) -> None:
    inside = set(nodes)
    read = {each: None for node in nodes for each in node.all_input_nodes if each not in inside}
    inputs = sorted(read, key=weights.__contains__)
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    part = fx.Graph()
    copies = {node: part.placeholder(f"input_{i}") for i, node in enumerate(inputs)}
    for node in nodes:
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output(tuple([copies[node] for node in outputs]))
    segment = Segment(fx.GraphModule({}, part), len(read.keys() - weights), settings)
    with graph.inserting_before(nodes[-1].next):
        results = fx.Proxy(graph.call_function(segment.run, tuple(inputs)))
        for i, node in enumerate(outputs):
            node.replace_all_uses_with(results[i].node)
    for node in reversed(nodes):
        graph.erase_node(node)


def _accelerated(function: Callable[..., Any], settings: Settings) -> Callable[..., Any]:
    """A window function outside any segment, as in training, runs as it does under `accelerate`."""

    def window(*args: Any, **kwargs: Any) -> Any:
        if not torch.overrides.has_torch_function((*args, *kwargs.values())):
            result = on_kernel(function, args, kwargs, settings.winograd, settings.engine)
            if result is not None:
                return result
        return function(*args, **kwargs)

    return window
