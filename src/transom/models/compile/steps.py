"""A segment as steps on values that never change, for inputs of given shapes and strides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from transom.models.compile.functions import UNCHANGED, meaning, named
from transom.models.compile.weights import Folding
from transom.spec.call import Call


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor at one point of a segment, with the strides that it has in eager PyTorch."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class TorchStep(NamedTuple):
    """A function that PyTorch computes."""

    result: Value
    target: Any
    name: str
    in_place: bool
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def reads(self) -> list[Value]:
        return list(values_in([self.args, list(self.kwargs.values())]))

    @property
    def named(self) -> dict[str, Any]:
        return named(self.target, self.name, self.args, self.kwargs)


class KernelStep(NamedTuple):
    """A convolution with its epilogue, or a pooling."""

    result: Value
    call: Call
    x: Value
    #: A convolution has either a kernel and perhaps a bias to read, or frozen weights.
    weights: tuple[Value | None, ...] = ()
    folding: Folding | None = None
    residual: Value | None = None
    #: Whether it is a linear layer, whose tensors have their channels last and no batch axis.
    linear: bool = False

    @property
    def reads(self) -> list[Value]:
        return list(values_in([self.x, self.weights, self.residual]))


class JoinStep(NamedTuple):
    """A concatenation along the channels."""

    result: Value
    reads: list[Value]


Step = TorchStep | KernelStep | JoinStep


def values_in(arguments: Any) -> Iterator[Value]:
    if isinstance(arguments, Value):
        yield arguments
    elif isinstance(arguments, list | tuple):
        for each in arguments:
            yield from values_in(each)


def read_steps(
    module: fx.GraphModule, args: Sequence[Any]
) -> tuple[list[Any], list[TorchStep], list[Any]]:
    """A segment's inputs, steps and outputs. Numbers stand for themselves.

    PyTorch runs the segment once for this, since only its own kernels know what strides they give.
    """
    reader = _Reader(module)
    reader.run(*args)
    inputs, (output,) = [module.graph.find_nodes(op=op) for op in ("placeholder", "output")]
    return list(reader.current(inputs)), reader.steps, list(reader.current(output.args[0]))


class _Reader(fx.Interpreter):
    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.steps: list[TorchStep] = []
        #: For each node, the node that made its tensor; and for each of those, the latest value.
        self._makers: dict[fx.Node, fx.Node] = {}
        self._latest: dict[fx.Node, Any] = {}

    def current(self, arguments: Any) -> Any:
        return fx.map_arg(arguments, lambda node: self._latest[self._makers[node]])

    def run_node(self, n: fx.Node) -> Any:
        y = super().run_node(n)
        is_tensor = isinstance(y, Tensor)
        value = Value(y.dtype, tuple(y.shape), y.stride()) if is_tensor else y
        what, operand = meaning(n) if is_tensor else None, n.args and n.args[0]
        maker = self._makers[n] = self._makers[operand] if what and what.gives_operand else n
        if what and what.name == UNCHANGED:
            return y
        if what:
            self.steps.append(TorchStep(value, n.target, *what, *self.current((n.args, n.kwargs))))
        self._latest[maker] = value
        return y
