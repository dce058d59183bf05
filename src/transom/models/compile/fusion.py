"""Gives a segment's steps to the kernels, and merges each convolution with its neighbours.

Padding may come before it. Batch norms and other constant factors and terms, a residual and an
activation may follow, in that order. A group norm takes a residual and an activation too.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import fx

from transom import kernels
from transom.backends.torch.context import NAMES
from transom.conventions.torch import PAD_MODES
from transom.geometry.axis import Axis
from transom.kernels.cpu.support import FLOATS
from transom.kernels.link import WIDEST_VECTOR, GroupNorm
from transom.models import torch_functions
from transom.models.compile.folding import Constant, Folding, Norm
from transom.models.compile.functions import WINDOW
from transom.models.compile.steps import ConcatStep, KernelStep, Step, TorchStep, Value, values_in
from transom.spec import operations as ops
from transom.spec.call import Call, Operation
from transom.spec.epilogue import ACTIVATIONS, Activation, Epilogue
from transom.spec.plan_windows import with_pad_mode

_KERNELS = {each.op: each for each in kernels.IMPLEMENTATIONS}
#: On more elements than this, a return to PyTorch's faster loop beats an `_identity`.
_MOST_FOR_IDENTITY = 1 << 18
#: A constant repeats the formula of each one that it reads, which a deep graph would keep doubling.
_LONGEST_FORMULA = 4000


def fuse(
    steps: Sequence[TorchStep], outputs: Sequence[Any], frozen: Sequence[Value], winograd: bool
) -> list[Step]:
    """Steps that give the same outputs. `frozen` are the inputs that are weights to keep."""
    steps = _needed(_skip_identities(steps), outputs)
    fuser = _Fuser(Counter(values_in([outputs, [step.reads for step in steps]])), frozen, winograd)
    for step in steps:
        fuser.add(step)
    return _needed(list(fuser.steps.values()), outputs)


def _skip_identities(steps: Sequence[TorchStep]) -> list[TorchStep]:
    sources: dict[Value, Value] = {}
    skipping = []
    for step in steps:
        args, kwargs = fx.node.map_aggregate(
            (step.args, step.kwargs), lambda x: sources.get(x, x) if isinstance(x, Value) else x
        )
        skipping.append(step._replace(args=args, kwargs=kwargs))
        no_padding = step.name == "pad" and not any(step.named["pad"])
        if no_padding or (step.target is torch.reshape and args[0].shape == step.result.shape):
            sources[step.result] = args[0]
    return skipping


def _needed(steps: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    wanted, kept = set(values_in(outputs)), []
    for step in reversed(steps):
        if step.result in wanted:
            wanted.update(step.reads)
            kept.append(step)
    return kept[::-1]


class _Fuser:
    """Takes steps in order. Its rule for a function gives the step to put in its place, or `None`.

    A merged step reads what its parts read, so those parts are left for `_needed` to drop.
    """

    def __init__(self, uses: Counter[Value], frozen: Sequence[Value], winograd: bool) -> None:
        self._uses, self._winograd = uses, winograd
        self._constants: dict[Any, Constant] = {x: Constant.weight(i) for i, x in enumerate(frozen)}
        #: By their results, in the order in which they run.
        self.steps: dict[Value, Step] = {}

    def add(self, step: TorchStep) -> None:
        rules: dict[str, Callable[[TorchStep], Step | None]] = {
            WINDOW: self._window,
            "linear": self._linear,
            "batch_norm": self._batch_norm,
            "group_norm": _group_norm,
            "instance_norm": _group_norm,
            "add": self._sum,
            "mul": self._product,
            "cat": _concatenation,
        }
        dtype, tensors = step.result.dtype, (step.result, *step.reads)
        served = all(x.dtype == dtype and x.shape and all(x.shape) for x in tensors)
        served = served and NAMES[dtype] in FLOATS
        if self._are_frozen(step.reads):
            constant = _constant(step, self._constants)
            if len(constant.name) <= _LONGEST_FORMULA:
                self._constants[step.result] = constant
        fused = rules.get(step.name, self._activate)(step) if served else None
        self.steps[step.result] = fused._replace(result=step.result) if fused else step

    def _window(self, step: TorchStep) -> KernelStep | None:
        tensors, settings = torch_functions.arguments(step.target, step.args, step.kwargs)
        if settings is None:
            return None
        signatures = [
            x and (x.dtype, x.shape, torch.empty(x.shape, device="meta").stride()) for x in tensors
        ]
        call = torch_functions.read(step.target, self._winograd, signatures, *settings)
        if call is None or _KERNELS[call.op].unsupported(None, call, NAMES[step.result.dtype]):
            return None
        x, *weights = tensors
        if call.op is ops.CONV:
            call, x = _with_padding(call, self.steps.get(x)) or (call, x)
        if weights and self._are_frozen(weights):
            kernel, bias = self._constants[weights[0]], self._constants.get(weights[1])
            folding = Folding(kernel, bias, call.groups if call.op.transposed else None)
            return KernelStep(step.result, call, x, folding=folding)
        return KernelStep(step.result, call, x, tuple(weights))

    def _linear(self, step: TorchStep) -> KernelStep | None:
        x, kernel, bias = step.named["input"], step.named["weight"], step.named.get("bias")
        *sizes, filters = step.result.shape
        usual = sizes and len(kernel.shape) == 2 and (bias is None or bias.shape == (filters,))
        if not (usual and self._are_frozen([kernel, bias])):
            return None
        call = replace(pointwise_call(ops.CONV, (1, x.shape[-1], *sizes)), filters=filters)
        folding = Folding(self._constants[kernel], self._constants.get(bias))
        return KernelStep(step.result, call, x, folding=folding, linear=True)

    def _product(self, step: TorchStep) -> KernelStep | None:
        if folded := self._fold_operand(step, "weight"):
            return folded
        # A factor for each example and channel is the kernel of a depthwise convolution.
        shape = step.result.shape
        factors = *shape[:2], *[1] * (len(shape) - 2)
        for x, factor in itertools.permutations(values_in(step.args), 2):
            if x.shape == shape != factors == factor.shape and isinstance(
                self.steps.get(x), KernelStep
            ):
                call = pointwise_call(ops.CONV, shape, groups=shape[1], per_example=True)
                return KernelStep(step.result, call, x, (factor, None))
        return None

    def _batch_norm(self, step: TorchStep) -> KernelStep | None:
        given, x = step.named, step.args[0]
        tensors = [given[name] for name in ("running_mean", "running_var", "weight", "bias")]
        if given["training"] or len(x.shape) < 3 or not self._are_frozen(tensors):
            return None
        norm = Norm._make([*map(self._constants.get, tensors, Norm()), given["eps"]])
        return _with_norm(self._fusable(x), 1, norm) or _with_norm(_identity(x), 1, norm)

    def _fold_operand(self, step: TorchStep, role: str) -> KernelStep | None:
        """Fold in a factor or a term that is constant, and varies along one axis at most."""
        if step.kwargs or len(step.args) != 2:
            return None
        for x, other in itertools.permutations(step.args):
            before, constant = self._fusable(x), self._constants.get(other, other)
            if (
                before
                and x.shape == step.result.shape
                and isinstance(constant, Constant | int | float)
            ):
                sizes = other.shape if isinstance(other, Value) else ()
                axes = [len(x.shape) - i for i, size in enumerate(sizes[::-1], 1) if size > 1]
                if len(axes) <= 1:
                    norm = Norm(weight=constant) if role == "weight" else Norm(bias=constant)
                    return _with_norm(before, axes[0] if axes else None, norm)
        return None

    def _sum(self, step: TorchStep) -> KernelStep | None:
        if folded := self._fold_operand(step, "bias"):
            return folded
        terms = [x for x in step.args if isinstance(x, Value) and x.shape == step.result.shape]
        if step.kwargs or not len(terms) == len(step.args) == 2:
            return None
        for find in (self._fusable, self._identity_after):
            for x, residual in (terms, terms[::-1]):
                before = find(x)
                if before and not before.call.epilogue:
                    call = replace(before.call, epilogue=Epilogue(residual=True))
                    return before._replace(call=call, residual=residual)
        return None

    def _activate(self, step: TorchStep) -> KernelStep | None:
        activation, x = _activation(step), step.args[0]
        before = activation and (self._fusable(x) or self._identity_after(x))
        if not before:
            return None
        epilogue = Epilogue(before.residual is not None, activation)
        return before._replace(call=replace(before.call, epilogue=epilogue))

    def _fusable(self, x: Value) -> KernelStep | None:
        """The kernel that gives `x`, if it can still take an activation and `x` has one reader."""
        step = self.steps.get(x)
        if not (isinstance(step, KernelStep) and self._uses[x] == 1):
            return None
        if isinstance(step.call, Call) and not step.call.op.convolves:
            return None
        return None if step.call.epilogue and step.call.epilogue.activation else step

    def _identity_after(self, x: Value) -> KernelStep | None:
        """An identity to carry an epilogue, where that costs less than ending the launch would."""
        step = self.steps.get(x)
        on_kernel = isinstance(step, KernelStep) and not step.linear
        in_launch = on_kernel or isinstance(step, ConcatStep)
        return _identity(x) if in_launch and prod(x.shape) <= _MOST_FOR_IDENTITY else None

    def _are_frozen(self, tensors: Sequence[Value | None]) -> bool:
        return all(x is None or x in self._constants for x in tensors)


def _constant(step: TorchStep, constants: Mapping[Value, Constant]) -> Constant:
    reads = {x: constants[x] for x in step.reads}
    given = fx.node.map_aggregate(
        (step.args, step.kwargs), lambda x: reads[x].name if isinstance(x, Value) else x
    )
    return Constant(
        f"{step.target}{given}", lambda weights: step.compute(lambda x: reads[x].compute(weights))
    )


def _identity(x: Value) -> KernelStep:
    """A depthwise convolution with one tap, which changes nothing."""
    channels = x.shape[1]
    call = pointwise_call(ops.CONV, x.shape, groups=channels)
    return KernelStep(x, call, x, folding=Folding(Constant.ones(channels, x.dtype)))


def _with_norm(step: KernelStep | None, axis: int | None, norm: Norm) -> KernelStep | None:
    """A convolution that also does a norm whose constants vary along `axis`, if it can."""
    if step is None or step.folding is None or step.call.epilogue:
        return None
    if axis not in (None, len(step.result.shape) - 1 if step.linear else 1):
        return None
    return step._replace(folding=step.folding._replace(norms=(*step.folding.norms, norm)))


def _group_norm(step: TorchStep) -> KernelStep | None:
    given, x = step.named, step.args[0]
    whole_vectors = prod(x.shape[1:]) * x.dtype.itemsize % WIDEST_VECTOR == 0
    if len(x.shape) < 3 or not whole_vectors or given.get("running_mean"):
        return None
    batch, channels, *sizes = x.shape
    call = GroupNorm(batch, prod(sizes), channels, given.get("num_groups", channels), given["eps"])
    return KernelStep(step.result, call, x, (given["weight"], given["bias"]))


def pointwise_call(op: Operation, shape: Sequence[int], **fields: Any) -> Call:
    """The call with a window of one element, on a tensor of `shape`."""
    batch, channels, *sizes = shape
    return Call(op, batch, channels, channels, tuple([Axis("", n, 1) for n in sizes]), **fields)


def _with_padding(call: Call, pad: Step | None) -> tuple[Call, Value] | None:
    """A convolution that does the step before it too, if that pads; and its input."""
    if not (isinstance(pad, TorchStep) and pad.name == "pad"):
        return None
    given, x = pad.named, pad.args[0]
    widths, mode = given["pad"], PAD_MODES.get(given.get("mode", "constant"), "constant")
    if given.get("value") or min(widths) < 0 or any(widths[2 * call.rank :]):
        return None
    if mode != "constant" and any(axis.pad != (0, 0) for axis in call.axes):
        return None
    widths = [*widths, *[0] * 2 * call.rank]  # PyTorch begins with the last axis.
    axes = [
        replace(axis, size=axis.size - low - high, pad=(axis.pad[0] + low, axis.pad[1] + high))
        for axis, low, high in zip(call.axes[::-1], widths[::2], widths[1::2])
    ]
    return replace(call, axes=with_pad_mode(tuple(axes[::-1]), mode)), x


def _activation(step: TorchStep) -> Activation | None:
    given = step.named
    if step.name == "hardtanh":
        return (
            Activation("relu6") if (given.get("min_val"), given.get("max_val")) == (0, 6) else None
        )
    if step.name == "leaky_relu":
        return Activation(step.name, (float(given.get("negative_slope", 0.01)),))
    exact = given.get("approximate", "none") == "none"
    return Activation(step.name) if step.name in ACTIVATIONS and exact else None


def _concatenation(step: TorchStep) -> ConcatStep | None:
    rank, given = len(step.result.shape), step.named
    if rank < 3 or given.get("dim") not in (1, 1 - rank):
        return None
    return ConcatStep(step.result, step.reads)
