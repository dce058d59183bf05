"""Replaces each run of known functions in a graph by one call of a segment.

A segment changes none of its inputs, and gives tensors with the strides and the identities that the
nodes would have given. It gives no views: one that is wanted outside is made there again, from its
base. So the rest of the graph runs in PyTorch as it is, whatever it does.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.nn import functional

from transom.backends.torch.context import is_dense
from transom.models.compile.functions import UNCHANGED, Meaning, example, meaning
from transom.models.compile.segment import Segment
from transom.models.options import Options
from transom.models.torch_functions import FUNCTIONS, on_kernel

_SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size, int, float)


def partition(module: fx.GraphModule, options: Options, freeze: bool) -> None:
    """Change the module's graph in place."""
    graph = module.graph
    if not any(node.target in FUNCTIONS for node in graph.nodes):
        return
    _read_numbers_first(graph)
    inputs = graph.find_nodes(op="placeholder")
    weights = {node for node in inputs if freeze and _is_weight(node)}
    for run in list(_runs(graph, weights)):
        if any(node.target in FUNCTIONS or node.target is functional.linear for node in run.nodes):
            _replace(graph, run, weights, options.winograd)
    for node in graph.nodes:
        if node.op == "call_function" and node.target in FUNCTIONS:
            node.target = _accelerated(node.target, options)
    module.recompile()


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
    plain = type(example(node)) is FakeTensor and is_dense(example(node))  # No subclass.
    kept = static or isinstance(example(node), torch.nn.Parameter)
    return plain and kept and _is_only_read(node)


def _is_only_read(node: fx.Node) -> bool:
    for user in node.users:
        what = meaning(user)
        if what is None:
            return False
        shares_memory = user.args[0] is node and (what.gives_operand or what.is_view)
        if shares_memory and (what.in_place or not _is_only_read(user)):
            return False
    return True


class _NodeRun:
    """Consecutive nodes that a segment can hold."""

    def __init__(self, weights: set[fx.Node]) -> None:
        self._weights = weights
        #: Each node, and whether it may be a view.
        self.nodes: dict[fx.Node, bool] = {}
        #: The tensors that the run has made and that have no views, which it may therefore change
        #: in place. Each maps to the node that first made it.
        self._own: dict[Any, fx.Node] = {}

    def passes(self, node: fx.Node) -> bool:
        """Whether the run goes on after a node, which either joins it or can come before it."""
        what = meaning(node)
        if what and _is_inference(node, what):
            return self._takes(node, what)
        if not _computes_a_size(node):
            return False
        if not self.nodes.keys().isdisjoint(node.all_input_nodes):
            self.nodes[node] = False
        return True

    def _takes(self, node: fx.Node, what: Meaning) -> bool:
        maker = self._own.get(node.args[0]) if isinstance(node.args[0], fx.Node) else None
        if what.is_view or (what.name == UNCHANGED and maker is None):
            if any(each in self.nodes or each in self._weights for each in node.all_input_nodes):
                self.nodes[node] = True
                self._own = {each: by for each, by in self._own.items() if by is not maker}
            return True
        if what.in_place and maker is None:
            return False
        self.nodes[node], self._own[node] = False, maker if maker and what.gives_operand else node
        return True


def _runs(graph: fx.Graph, weights: set[fx.Node]) -> Iterator[_NodeRun]:
    """The last run ends at the graph's output node, which no run passes."""
    run = _NodeRun(weights)
    for node in graph.nodes:
        if not run.passes(node):
            yield run
            run = _NodeRun(weights)


def _is_inference(node: fx.Node, what: Meaning) -> bool:
    """Whether a node works on dense tensors on a CPU, and gives one that needs no gradient."""
    y, *given = [example(each) for each in (node, *node.all_input_nodes)]
    results = [y]
    if what.is_view:  # Such as `chunk`, and then the choice of one of its parts.
        results, given = _parts(y), [part for x in given for part in _parts(x)]
    tensors = [*results, *[x for x in given if not isinstance(x, _SCALARS)]]
    if not all(isinstance(x, Tensor) and x.device.type == "cpu" and is_dense(x) for x in tensors):
        return False
    # A parameter's views claim to need a gradient even under `no_grad`.
    untracked = what.is_view and not torch.is_grad_enabled()
    return untracked or not any(x.requires_grad for x in results)


def _parts(x: Any) -> list[Any]:
    return list(x) if type(x) in (tuple, list) else [x]


def _computes_a_size(node: fx.Node) -> bool:
    if not isinstance(example(node), _SCALARS):
        return False
    if node.op == "call_method":
        return node.target in ("size", "numel")
    home = getattr(node.target, "__module__", None)
    pure = node.op == "call_function" and home in ("_operator", "math", "torch")
    return pure and {isinstance(example(x), _SCALARS) for x in node.all_input_nodes} == {True}


def _replace(graph: fx.Graph, run: _NodeRun, weights: set[fx.Node], winograd: bool) -> None:
    """Put one call of a segment in place of a run's nodes, but for the views wanted outside it."""
    nodes, outputs = list(run.nodes), []
    gone: set[fx.Node] = set()
    for node in reversed(nodes):
        wanted = not gone.issuperset(node.users)
        if not (wanted and run.nodes[node]):
            gone.add(node)
            outputs += [node] * wanted
    read = {each: None for node in nodes for each in node.all_input_nodes if each not in run.nodes}
    inputs = sorted(read, key=weights.__contains__)
    part = fx.Graph()
    copies = {node: part.placeholder(f"input_{i}") for i, node in enumerate(inputs)}
    for node in inputs:
        copies[node].meta["example_value"] = example(node)
    for node in nodes:
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output(tuple([copies[node] for node in outputs]))
    segment = Segment(fx.GraphModule({}, part), len(read.keys() - weights), winograd)
    following = nodes[-1].next
    with graph.inserting_before(following):
        results = fx.Proxy(graph.call_function(segment.run, tuple(inputs)))
        for i, node in enumerate(outputs):
            node.replace_all_uses_with(results[i].node)
    for node in nodes:
        if node not in gone:
            following.prepend(node)
    for node in reversed(nodes):
        if node in gone:
            graph.erase_node(node)


def _accelerated(function: Callable[..., Any], options: Options) -> Callable[..., Any]:
    """A window function outside any segment, as in training, runs as it does under `accelerate`."""

    def window(*args: Any, **kwargs: Any) -> Any:
        if not torch.overrides.has_torch_function((*args, *kwargs.values())):
            result = on_kernel(function, args, kwargs, options.winograd, options.engine)
            if result is not None:
                return result
        return function(*args, **kwargs)

    return window
