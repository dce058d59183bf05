"""A run of nodes as one function, with a plan for each kind of input that it meets."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from transom.backends.torch.bridge import is_tracked
from transom.backends.torch.context import is_ordinary
from transom.models.compile.folding import ScaleError
from transom.models.compile.fusion import fuse
from transom.models.compile.plan import SegmentPlan
from transom.models.compile.steps import read_steps
from transom.models.compile.weights import Freezer, Frozen

#: A segment remembers its plans for so many kinds of input.
_MOST_PLANS = 64
_NO_WEIGHTS = Frozen(())


class Segment:
    def __init__(self, module: fx.GraphModule, variables: int, winograd: bool) -> None:
        """The module's first inputs are `variables`, and the others are weights to freeze."""
        self._module, self._variables, self._winograd = module, variables, winograd
        self._freezer = Freezer()
        self._plans: dict[Any, SegmentPlan] = {}

    def run(self, *args: Any) -> tuple[Any, ...]:
        variables, weights = args[: self._variables], args[self._variables :]
        if not _can_launch([x for x in variables if isinstance(x, Tensor)], weights):
            return self._module.forward(*args)
        frozen = self._freezer.frozen(weights)
        if frozen is None and is_ordinary(weights):  # They are read on each call, like variables.
            variables, frozen = args, _NO_WEIGHTS
        if frozen is None or not frozen.can_fold:
            return self._module.forward(*args)
        key = frozen.signature, torch.get_default_dtype(), *map(_signature, variables)
        plan = self._plans.get(key)
        if plan is None:
            inputs, steps, outputs = read_steps(self._module, args)
            fused = fuse(steps, outputs, inputs[len(variables) :], self._winograd)
            plan = SegmentPlan(inputs, fused, outputs)
            self._plans = dict([*self._plans.items()][1 - _MOST_PLANS :]) | {key: plan}
        try:
            return plan.run(args, frozen, weights)
        except ScaleError:  # A plan changes none of its inputs, so it may stop halfway.
            frozen.can_fold = False
            return self._module.forward(*args)


def _can_launch(tensors: Sequence[Tensor], weights: Sequence[Tensor]) -> bool:
    """Whether no subclass, mode or transform, nor autograd or autocast, wants to see each step."""
    if torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active():
        return False
    return is_ordinary(tensors) and not is_tracked([*tensors, *weights])


def _signature(x: Any) -> Any:
    # `repr` tells 1 from 1.0, and 0.0 from -0.0.
    return (x.dtype, x.shape, x.stride()) if isinstance(x, Tensor) else repr(x)
