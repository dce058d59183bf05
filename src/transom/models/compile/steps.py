"""A segment as steps on values that never change, for inputs of given shapes and strides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from transom.kernels.link import GroupNorm
from transom.models.compile.folding import Folding
from transom.models.compile.functions import RESHAPE, UNCHANGED, VIEW, meaning, named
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

    def compute(self, find: Callable[[Value], Tensor], overwrites: bool = False) -> Tensor:
        """Call the function. One that works in place gets a copy, unless it `overwrites`."""
        (x, *args), kwargs = fx.node.map_aggregate(
            (self.args, self.kwargs), lambda each: find(each) if isinstance(each, Value) else each
        )
        if self.name == "group_norm" or (self.name == "batch_norm" and self.named["training"]):
            # Channels-last, PyTorch sums their statistics in a way that can lose every digit.
            x = x.contiguous()
        x = x.clone() if self.in_place and not overwrites else x
        return _function(self.target)(x, *args, **kwargs)


class KernelStep(NamedTuple):
    """A convolution or a norm with its epilogue, or a pooling."""

    result: Value
    call: Call | GroupNorm
    x: Value
    #: The weight and the bias to read on each call. Frozen ones are in `folding` instead.
    weights: tuple[Value | None, ...] = ()
    folding: Folding | None = None
    residual: Value | None = None
    #: Whether it is a linear layer, whose tensors have their channels last and no batch axis.
    linear: bool = False

    @property
    def reads(self) -> list[Value]:
        return list(values_in([self.x, self.weights, self.residual]))


class ConcatStep(NamedTuple):
    """A concatenation along the channels."""

    result: Value
    reads: list[Value]


Step = TorchStep | KernelStep | ConcatStep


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
    recorder = _StepRecorder(module)
    recorder.run(*args)
    inputs, (output,) = [module.graph.find_nodes(op=op) for op in ("placeholder", "output")]
    return list(recorder.current(inputs)), recorder.steps, list(recorder.current(output.args[0]))


class _StepRecorder(fx.Interpreter):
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
        if not isinstance(y, Tensor):
            self._makers[n], self._latest[n] = n, y
            return y
        value, what = Value(y.dtype, tuple(y.shape), y.stride()), meaning(n)
        operand: Any = n.args and n.args[0]
        maker = self._makers[n] = self._makers[operand] if what and what.gives_operand else n
        if what and what.name == UNCHANGED:
            return y
        if what and what.name == RESHAPE:  # `view` would refuse the strides of a kernel's result.
            args = self.current(operand), value.shape
            self.steps.append(TorchStep(value, torch.reshape, VIEW, False, args, {}))
        elif what and what.is_view and not isinstance(self.current(operand), Value):
            target = partial(_part, operand.target, self.current(n.args[1]))
            given = self.current((operand.args, operand.kwargs))
            self.steps.append(TorchStep(value, target, *what, *given))
        elif what:
            self.steps.append(TorchStep(value, n.target, *what, *self.current((n.args, n.kwargs))))
        self._latest[maker] = value
        return y


def _part(split: Any, index: int, *args: Any, **kwargs: Any) -> Tensor:
    return _function(split)(*args, **kwargs)[index]


def _function(target: Any) -> Any:
    return getattr(Tensor, target) if isinstance(target, str) else target
