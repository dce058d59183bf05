"""K-FAC as an optimiser for whole PyTorch models."""

import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from transom.extras import needs

with needs("torch", __name__):
    import torch
    from torch import Tensor, nn

from transom.curvature.checks import real_number
from transom.curvature.inverse import Decomposition, decompose, precondition
from transom.curvature.torch_layers import Layer, find_layers
from transom.curvature.torch_recorder import Factors, Recorder
from transom.geometry.arguments import integer, show
from transom.kernels import limits
from transom.kernels.cpu.runtime.memory import TooLargeError

__all__ = ["KFAC"]

_VERSION = 1
_SIDES = ("input", "output")
#: A step holds so many arrays of each factor's size, and so many more of the one it decomposes.
_HELD, _DECOMPOSING = 4, 8
_LOAD_REMEDY = "Pass what KFAC.state_dict() returned for the same model."


class KFAC(torch.optim.Optimizer):
    """Momentum on gradients that are preconditioned by Kronecker factors of the empirical Fisher.

    Use it as any optimiser, with a loss that is a mean over the batch. It preconditions `Linear`,
    `Conv1d` to `Conv3d` and Transom's `Conv`. All other parameters get plain momentum, as in
    `torch.optim.SGD`. Under `DistributedDataParallel` the replicas' factors are averaged.

    Args:
        model: The module to train. It gets hooks, which go when the optimiser does.
        lr: The learning rate. Try 0.03 first.
        damping: What is added to the curvature, shared between the factors as in `precondition`.
        decay: How much of the running factors an update keeps, as in `RunningFactor`.
        momentum: How much of its last step a parameter takes again.
        kl_clip: Scales the preconditioned gradients `v` of the gradients `g` by
            `min(1, sqrt(kl_clip / (lr² Σ v·g)))`, before momentum. `None` turns that off.
        weight_decay: Adds this multiple of each parameter after the clipping, before momentum.
        factor_every: The steps from one update of the factors to the next.
        decompose_every: The steps from one decomposition of the factors to the next.

    Examples:
        >>> model = nn.Sequential(nn.Linear(4, 3), nn.PReLU())
        >>> optimizer = KFAC(model, lr=0.03)
        >>> model(torch.ones(8, 4)).square().mean().backward()
        >>> optimizer.step()
        >>> optimizer.methods()
        {'0.weight': 'kfac', '0.bias': 'kfac', '1.weight': 'momentum'}
    """

    #: Has a `GradScaler` hand over its scale, whose square is in the recorded output factors.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        model: nn.Module,
        lr: float,
        *,
        damping: float = 1e-3,
        decay: float = 0.95,
        momentum: float = 0.9,
        kl_clip: float | None = 1e-3,
        weight_decay: float = 0,
        factor_every: int = 1,
        decompose_every: int = 10,
    ) -> None:
        _check_model(model)
        if kl_clip is not None:
            remedy = "Pass a positive number, or None for no clipping."
            kl_clip = real_number("kl_clip", kl_clip, math.ulp(0), math.inf, remedy)
        defaults = {
            "lr": _setting("lr", lr, math.inf, 0.03),
            "damping": _setting("damping", damping, math.inf, 1e-3),
            "decay": _setting("decay", decay, 1, 0.95),
            "momentum": _setting("momentum", momentum, 1, 0.9),
            "kl_clip": kl_clip,
            "weight_decay": _setting("weight_decay", weight_decay, math.inf, 1e-4),
            "factor_every": integer("factor_every", factor_every),
            "decompose_every": integer("decompose_every", decompose_every),
        }
        super().__init__(model.parameters(), defaults)
        self._model, self._layers = model, _within_memory(find_layers(model))
        self._attach()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_model": self._model, "_layers": self._layers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_model" in state:  # `load_state_dict` comes here too, without one.
            self._attach()

    def _attach(self) -> None:
        self._recorders = {layer.weight: Recorder(layer, self._model) for layer in self._layers}
        for recorder in self._recorders.values():
            weakref.finalize(self, recorder.remove)
        self._begin_step()

    def methods(self) -> dict[str, str]:
        """Each of the model's parameters by name, with "kfac", "momentum" or "frozen"."""
        # A layer that got a gradient without ever being called has no factors.
        layers = [
            layer
            for layer in self._layers
            if layer.weight.requires_grad
            and ("step" in (state := self.state.get(layer.weight, {})) or not state)
        ]
        kfac = {p for layer in layers for p in (layer.weight, layer.bias)}
        return {
            name: "frozen" if not p.requires_grad else "kfac" if p in kfac else "momentum"
            for name, p in self._model.named_parameters()
        }

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset the gradients, and forget the backward passes that gave them."""
        super().zero_grad(set_to_none)
        self._begin_step()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, after calling any `closure`, whose result is returned.

        Raises:
            ValueError: If a gradient or a factor is not finite. The weights and the state stay as
                they were, so training can go on with the next batch.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        try:
            if not getattr(self, "found_inf", False):  # Or else a `GradScaler` skips this step.
                self._step(self._loss_scale())
        finally:
            self._begin_step()
        return loss

    def _loss_scale(self) -> float:
        scale = getattr(self, "grad_scale", 1.0)
        if scale is None:
            raise ValueError(
                "GradScaler.unscale_ was called before this step, so KFAC cannot know the scale in "
                "its factors. Leave that call out, and let kl_clip do the clipping."
            )
        return float(scale)

    def _groups(self) -> dict[Tensor, dict[str, Any]]:
        return {p: group for group in self.param_groups for p in group["params"]}

    def _begin_step(self) -> None:
        groups = self._groups()
        for weight, recorder in self._recorders.items():
            recorder.clear()
            steps = self.state.get(weight, {}).get("step", 0)
            recorder.active = steps % groups[weight]["factor_every"] == 0

    def _step(self, loss_scale: float) -> None:
        groups = self._groups()
        grads = {p: p.grad.to_dense() for p in groups if p.grad is not None}
        if loss_scale != 1:
            grads = {p: grad / loss_scale for p, grad in grads.items()}
        self._check_finite("gradient", grads.items())
        replicas = next((r.replicas for r in self._recorders.values() if r.replicas), None)
        states = {}
        directions: dict[Tensor, Tensor] = {}
        for weight, recorder in self._recorders.items():
            if weight not in grads:
                continue
            state, group = self.state.get(weight, {}), groups[weight]
            if recorder.active and (factors := recorder.factors(loss_scale, replicas)):
                self._check_finite("curvature", [(weight, factor) for factor in factors[:2]])
                state = state | _averaged(state, factors, group["decay"])
            if "examples" in state:
                states[weight], own = _precondition(recorder.layer, state, group, grads)
                directions |= own
        self._check_finite("preconditioned gradient", directions.items())
        clip = _clip(directions, grads, groups, self.param_groups[0]["kl_clip"])
        directions = {p: (v * clip).to(p.dtype) for p, v in directions.items()}
        halves = [(p, v) for p, v in directions.items() if p.dtype == torch.float16]
        self._check_finite("preconditioned gradient", halves)

        # Nothing has changed up to here, and nothing fails from here on.
        self.state.update(states)
        for p, grad in grads.items():
            self.state[p] = _descend(p, directions.get(p, grad), self.state[p], groups[p])

    def _check_finite(self, what: str, tensors: Iterable[tuple[Tensor, Tensor]]) -> None:
        for p, tensor in tensors:
            # The sum is quick, and only overflow can make it infinite where no element is.
            if not (tensor.sum().isfinite() or tensor.isfinite().all()):
                raise ValueError(
                    f"The {what} of {self._name(p)} holds NaN or infinity. The weights and the "
                    "optimiser are unchanged: skip this batch, or lower lr."
                )

    def _name(self, p: Tensor) -> str:
        names = [name for name, own in self._model.named_parameters() if own is p]
        return f"the parameter {names[0]!r}" if names else f"a parameter of shape {tuple(p.shape)}"

    def state_dict(self) -> dict[str, Any]:
        """The state in tensors and plain numbers, which every later version can load."""
        return super().state_dict() | {"version": _VERSION}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` gave, settings included. If it raises, nothing changes."""
        _check_version(state_dict)
        indices = [index for group in state_dict["param_groups"] for index in group["params"]]
        saved = {p: state_dict["state"].get(i, {}) for p, i in zip(self._groups(), indices)}
        for p, state in saved.items():
            self._check_shapes(p, state)
        super().load_state_dict(dict(state_dict))
        # That rounds all tensors to the dtype of their parameter, which may be half precision.
        for layer in self._layers:
            for key, value in saved[layer.weight].items():
                if key.startswith(_SIDES):
                    self.state[layer.weight][key] = value.to(layer.weight.device, layer.dtype)
        self._begin_step()

    def _check_shapes(self, p: Tensor, state: Mapping[str, Any]) -> None:
        shapes = {"momentum_buffer": tuple(p.shape)}
        if p in self._recorders:
            own = self._recorders[p].layer.factor_shapes
            shapes |= {f"{side}_factor": shape for side, shape in zip(_SIDES, own)}
        for key, shape in shapes.items():
            if key in state and tuple(state[key].shape) != shape:
                raise ValueError(
                    f"state_dict has a {key} of shape {tuple(state[key].shape)} for "
                    f"{self._name(p)}, which needs {shape}. {_LOAD_REMEDY}"
                )


def _averaged(state: Mapping[str, Any], factors: Factors, decay: float) -> dict[str, Any]:
    """The running factors after one more batch. "examples" is their decayed count."""
    examples = decay * state.get("examples", 0) + factors.examples
    changes: dict[str, Any] = {"examples": float(examples)}
    for side, new in zip(_SIDES, factors[:2]):
        old = state.get(f"{side}_factor", new)
        changes[f"{side}_factor"] = old.to(new).lerp(new, factors.examples / examples)
    return changes


def _precondition(
    layer: Layer, state: dict[str, Any], group: Mapping[str, Any], grads: Mapping[Tensor, Tensor]
) -> tuple[dict[str, Any], dict[Tensor, Tensor]]:
    """A layer's next state, and the preconditioned gradients of its parameters."""
    steps = state.get("step", 0)
    state = state | {"step": steps + 1}
    # A frozen bias has its row in the running factor, so that it can thaw, but none in the step.
    size = layer.factor_shapes[0][1] - (layer.bias is not None and layer.bias not in grads)
    if steps % group["decompose_every"] == 0 or state["input_values"].shape[1] != size:
        factors = state["input_factor"][:, :size, :size], state["output_factor"]
        for side, factor in zip(_SIDES, factors):
            state[f"{side}_values"], state[f"{side}_vectors"] = decompose(factor)
    directions = precondition(
        grads[layer.weight].to(layer.dtype),
        *[Decomposition(state[f"{side}_values"], state[f"{side}_vectors"]) for side in _SIDES],
        kernel_layout=layer.settings["kernel_layout"],
        damping=group["damping"],
        bias_grad=grads.get(layer.bias),
    )
    if layer.bias in grads:
        return state, dict(zip((layer.weight, layer.bias), directions))
    return state, {layer.weight: directions}


def _clip(
    directions: Mapping[Tensor, Tensor],
    grads: Mapping[Tensor, Tensor],
    groups: Mapping[Tensor, Mapping[str, Any]],
    kl_clip: float | None,
) -> float:
    """The scale that keeps the step's length, as the curvature measures it, within `kl_clip`."""
    if kl_clip is None:
        return 1.0
    terms = [groups[p]["lr"] ** 2 * float((v * grads[p]).sum()) for p, v in directions.items()]
    return math.sqrt(kl_clip / max(sum(terms), kl_clip))


def _descend(
    p: Tensor, direction: Tensor, state: dict[str, Any], group: Mapping[str, Any]
) -> dict[str, Any]:
    """The step of `torch.optim.SGD`. It returns a new state, since a `state_dict` holds the old."""
    velocity = torch.add(direction, p, alpha=group["weight_decay"])
    if "momentum_buffer" in state:
        velocity.add_(state["momentum_buffer"], alpha=group["momentum"])
    p.sub_(velocity, alpha=group["lr"])
    return state | {"momentum_buffer": velocity}


def _setting(name: str, value: Any, most: float, usual: float) -> float:
    allowed = "of at least 0" if most == math.inf else f"from 0 to {most}"
    return real_number(name, value, 0, most, f"Pass a number {allowed}, such as {usual}.")


def _check_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"model={show(model)} is not a torch.nn.Module. KFAC watches the layers as they run, "
            "so pass the model itself, not its parameters."
        )
    for name, p in model.named_parameters():
        if nn.parameter.is_lazy(p):
            raise ValueError(
                f"The parameter {name!r} has no shape yet, since its module is lazy. "
                "Run the model on one batch before making the optimiser."
            )


def _check_version(state_dict: Any) -> None:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"state_dict={show(state_dict)} is not a dict. {_LOAD_REMEDY}")
    for key in ("version", "state", "param_groups"):
        if key not in state_dict:
            raise ValueError(
                f"state_dict has the keys {show(list(state_dict))}, but no {key!r}. {_LOAD_REMEDY}"
            )
    if state_dict["version"] != _VERSION:
        raise ValueError(
            f"state_dict has version {show(state_dict['version'])}, but this Transom reads "
            f"version {_VERSION}. Upgrade Transom to load it."
        )


def _within_memory(layers: list[Layer]) -> list[Layer]:
    """Leave out the frozen layers whose factors would not fit, and refuse any other such."""

    def size(layer: Layer) -> int:
        return sum(map(math.prod, layer.factor_shapes)) * layer.dtype.itemsize

    held: dict[torch.device, int] = {}
    kept = []
    for layer in sorted(layers, key=size):
        device, trained = layer.weight.device, layer.weight.requires_grad
        needed = (_HELD + _DECOMPOSING) * size(layer)
        room = _memory(device) - held.get(device, 0)
        if needed <= room:
            kept.append(layer)
            held[device] = held.get(device, 0) + _HELD * size(layer) * trained
        elif trained:
            a, g = layer.factor_shapes
            raise TooLargeError(
                f"The layer {layer.name or 'model'!r}, {layer.module}, has factors of shapes {a} "
                f"and {g}, which would take {needed / 1e9:,.1f} GB to keep and decompose, but only "
                f"{room / 1e9:,.1f} GB of memory are at hand. Make the layer smaller, or freeze it "
                "with requires_grad_(False) while you make the optimiser: if you unfreeze it "
                "afterwards, it gets plain momentum."
            )
    return kept


def _memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return limits.memory()
