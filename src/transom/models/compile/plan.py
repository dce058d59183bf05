"""Runs a segment's steps: neighbouring kernels as one launch, and PyTorch's functions between."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from transom.models.compile.functions import VIEW
from transom.models.compile.launches import JoinedKernels, channels_last
from transom.models.compile.steps import Step, TorchStep, Value, values_in
from transom.models.compile.weights import Frozen


class SegmentPlan:
    def __init__(
        self, inputs: Sequence[Any], steps: Sequence[Step], outputs: Sequence[Any]
    ) -> None:
        self._outputs = outputs
        strides, last = _strides(steps, outputs), {x: step for step in steps for x in step.reads}
        kept = set(values_in([inputs, outputs]))
        views = [step for step in steps if isinstance(step, TorchStep) and step.name == VIEW]
        shared = set(values_in([[step.result, step.reads] for step in views]))
        #: Each action, which adds to the tensors at hand, and those that are not needed after it.
        self._actions: list[tuple[Any, list[Value]]] = []
        for in_torch, group in groupby(steps, lambda step: isinstance(step, TorchStep)):
            for some in [[step] for step in group] if in_torch else [list(group)]:
                spent = {x for step in some for x in step.reads if last[x] is step} - kept
                if in_torch:
                    action: Any = _TorchAction(some[0], spent - shared, some[0].result in kept)
                else:
                    action = JoinedKernels(some, spent, strides)
                self._actions.append((action, list(spent)))
        tensors = [(x, i) for i, x in enumerate(inputs) if isinstance(x, Value)]
        self._inputs = [(x, i) for x, i in tensors if x in last or x in outputs]

    def run(
        self, args: Sequence[Any], frozen: Frozen, weights: Sequence[Tensor]
    ) -> tuple[Any, ...]:
        tensors = {x: args[i] for x, i in self._inputs}
        for action, spent in self._actions:
            action(tensors, frozen, weights)
            for x in spent:
                tensors.pop(x, None)
        return tuple([tensors[x] if isinstance(x, Value) else x for x in self._outputs])


def _strides(steps: Sequence[Step], outputs: Sequence[Any]) -> dict[Value, tuple[int, ...]]:
    """How the kernels' results lie: channels-last, unless they are for PyTorch alone."""
    eager, on_the_way = set(values_in(outputs)), set()
    for step in reversed(steps):
        if not isinstance(step, TorchStep):
            on_the_way.update(step.reads)
        elif step.result in on_the_way and _takes_channels_last(step):
            on_the_way.update(step.reads)  # To another kernel.
        else:
            eager.update(step.reads)
    eager.update([step.result for step in steps if getattr(step, "linear", False)])
    results = [step.result for step in steps if not isinstance(step, TorchStep)]
    return {x: x.strides if x in eager else channels_last(x.shape) for x in results}


def _takes_channels_last(step: TorchStep) -> bool:
    """PyTorch has no such format for tensors of three axes."""
    if step.name in (VIEW, "layer_norm"):
        return True
    return step.name != "group_norm" and all(len(x.shape) != 3 for x in step.reads)


class _TorchAction:
    def __init__(self, step: Any, spent: set[Value], is_output: bool) -> None:
        self._step, self._is_output = step, is_output
        self._overwrites = step.in_place and step.args[0] in spent

    def __call__(self, tensors: dict[Value, Tensor], *_: Any) -> None:
        result, y = self._step.result, self._step.compute(tensors.__getitem__, self._overwrites)
        if self._is_output and y.stride() != result.strides:
            y = torch.empty_strided(y.shape, result.strides, dtype=y.dtype, device="cpu").copy_(y)
        tensors[result] = y
