"""Hooks that sum up a layer's factors over the backward passes of one step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from transom.curvature.torch_layers import Layer

_backward_pass = torch._C._current_graph_task_id


class Factors(NamedTuple):
    """Those of one step's batch, which has so many examples."""

    input: Tensor
    output: Tensor
    examples: int


@dataclass
class _Sums:
    """What the backward passes so far add up to."""

    #: The mean of `a aᵀ` over `rows` patches, and the sum of `g gᵀ` over as many gradients.
    input: Tensor
    output: Tensor
    rows: int = 0
    examples: int = 0


class Recorder:
    """Records a call only when its backward pass reaches the weight, so evaluation never counts.

    The calls in one backward pass are further positions of the same examples. Those in several
    passes are parts of one batch, over all of which the loss is a mean.
    """

    def __init__(self, layer: Layer, model: nn.Module) -> None:
        self.layer = layer
        #: Whether the next step wants factors.
        self.active = True
        #: The processes that hold replicas of the layer, if there are any.
        self.replicas = model.process_group if isinstance(model, DistributedDataParallel) else None
        self._sums: _Sums | None = None
        self._calls: list[tuple[Callable[[], Tensor], Tensor]] = []
        self._pass = -1
        hook = ForwardHook(self)
        self._hooks = [layer.module.register_forward_hook(hook, prepend=True, with_kwargs=True)]

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def clear(self) -> None:
        self._sums, self._calls = None, []

    def factors(self, loss_scale: float, replicas: Any) -> Factors | None:
        """Those of all that was recorded, here and in any replicas. `None` if that is nothing."""
        sums = self._sums or self._zeros()
        # The loss is a mean, so an example's own gradient is `examples` times what came by.
        output = sums.output * (sums.examples / loss_scale**2)
        if replicas is None:
            return Factors(sums.input, output, sums.examples) if sums.rows else None
        counts = torch.tensor([sums.rows, sums.examples], device=output.device)
        totals = sums.input * sums.rows, output * sums.examples, counts
        for total in totals:
            distributed.all_reduce(total, group=replicas)
        rows, examples = counts.tolist()
        return Factors(totals[0] / rows, totals[1] / examples, examples) if rows else None

    def on_forward(self, module: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        layer = self.layer
        # The optimiser may have been given the model inside the wrapper.
        if (wrapper := DistributedDataParallel._get_active_ddp_module()) is not None:
            self.replicas = wrapper.process_group
        trained = module.weight is layer.weight and layer.weight.requires_grad
        if not (self.active and trained and y.requires_grad and y.numel()):
            return y
        if len(self._hooks) == 1:  # A frozen weight takes no hook, so this one had to wait.
            self._hooks.append(layer.weight.register_hook(self._on_weight_grad))
        # `x` may be changed in place before the backward pass. Keep it or its factor, the smaller.
        if x.numel() < prod(layer.factor_shapes[0]):
            input_factor = partial(layer.input_factor, x.detach().clone())
        else:
            input_factor = layer.input_factor(x.detach()).detach
        # A view loses its hooks when it is changed in place.
        y = y.clone() if y._is_view() else y
        y.register_hook(partial(self._on_output_grad, input_factor))
        return y

    def _on_output_grad(self, input_factor: Callable[[], Tensor], grad: Tensor | None) -> None:
        if self._pass != _backward_pass():
            self._pass, self._calls = _backward_pass(), []
        if grad is not None:
            self._calls.append((input_factor, grad.detach()))

    def _on_weight_grad(self, _: Tensor) -> None:
        layer, calls, self._calls = self.layer, self._calls, []
        if self._pass != _backward_pass() or not calls:
            return
        if self._sums is None or layer.weight.grad is None:  # The earlier passes were discarded.
            self._sums = self._zeros()
        sums, counts = self._sums, [layer.count(grad) for _, grad in calls]
        for (input_factor, grad), (examples, rows) in zip(calls, counts):
            factor, share = input_factor(), rows / (sums.rows + rows)
            sums.input = sums.input.lerp(factor, share) if sums.rows else factor
            sums.output = sums.output.add(layer.output_factor(grad), alpha=examples)
            sums.rows += rows
        sums.examples += max([examples for examples, _ in counts])

    def _zeros(self) -> _Sums:
        zero = self.layer.weight.new_zeros((), dtype=self.layer.dtype)
        return _Sums(*[zero.expand(shape) for shape in self.layer.factor_shapes])


class ForwardHook:
    """Passes a module's calls to a recorder. In a copy or a pickle of the module, it does nothing.

    Nor does it while the module is exported, or the graph would compute factors too.
    Pickled models hold this class's name, so that may not change.
    """

    def __init__(self, recorder: Recorder | None = None) -> None:
        self._recorder = recorder

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ForwardHook, ()

    @torch.compiler.disable
    def __call__(self, module: nn.Module, args: tuple, kwargs: dict[str, Any], y: Tensor) -> Tensor:
        if self._recorder is None or torch.jit.is_tracing() or torch.compiler.is_exporting():
            return y
        return self._recorder.on_forward(module, (*args, *kwargs.values())[0], y)
