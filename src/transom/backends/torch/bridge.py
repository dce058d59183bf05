"""Tensors as the kernels' operands, with nothing recorded for autograd."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from transom.backends.torch import memory, team
from transom.backends.torch.context import DTYPES, NAMES, is_ordinary
from transom.geometry.arrangement import inverse_order
from transom.kernels import Bridge, Operand, Signature
from transom.kernels.bridge import executables
from transom.spec.cache import recall
from transom.spec.call import KERNEL, Call, Form, Plan

FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def is_tracked(tensors: Sequence[Tensor | None]) -> bool:
    """Whether autograd may want to follow a call on these, in either of its modes."""
    if torch.is_grad_enabled():
        for x in tensors:
            if x is not None and x.requires_grad:
                return True
    return forward_ad._current_level >= 0


def in_format(call: Call, channels_last_ndim: int) -> Call:
    """The call whose result lies as PyTorch's own would: channels-last, if its input does."""
    order = call.memory_order
    if len(order) != channels_last_ndim:
        return call
    return replace(call, memory_order=(order[0], *order[2:], order[1]))


class TorchBridge(Bridge):
    """For calls whose `x` is channels-last with so many axes, or is not if that is -1."""

    team = staticmethod(team.team)
    address = staticmethod(Tensor.data_ptr)
    on_cpu = True

    def __init__(self, channels_last_ndim: int) -> None:
        self._ndim = channels_last_ndim

    def overlap(self, a: Tensor, b: Tensor) -> bool:
        return memory.overlap(a, b)

    def signatures(self, arrays: Sequence[Tensor]) -> tuple[Signature | None, ...] | None:
        if is_tracked(arrays) or not is_ordinary(arrays, self.on_cpu):
            return None
        return tuple([None if x is None else (x.dtype, tuple(x.shape), x.stride()) for x in arrays])

    def operand(self, signature: Any) -> Operand:
        dtype, _, strides = signature
        return Operand(NAMES[dtype], dtype.itemsize, tuple([dtype.itemsize * n for n in strides]))

    def empty(self, like: Tensor, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        kind = FORMATS[self._ndim] if len(shape) == self._ndim else torch.contiguous_format
        own = like.dtype if dtype is None else DTYPES[dtype]
        return memory.in_huge_pages(torch.empty(shape, dtype=own, device="cpu", memory_format=kind))

    def strides(self, shape: Sequence[int]) -> list[int]:
        if len(shape) != self._ndim:
            return super().strides(shape)
        first, *rest, last = super().strides([shape[0], *shape[2:], shape[1]])
        return [first, last, *rest]

    def call_of(self, plan: Plan) -> Call | None:
        if len(plan.result.shape) != self._ndim:
            return super().call_of(plan)
        plain = plan.result.split is None and plan.result.moved is None
        return in_format(plan.call, self._ndim) if plain else None

    def written(self, out: Tensor) -> None:
        torch.autograd.graph.increment_version(out)


def axes_of(form: Form | None, call: Call | None, ndim: int) -> tuple[int, ...]:
    """For each canonical axis of an operand or a result, its place in PyTorch's own order."""
    if form is KERNEL:
        lead = int(call is not None and call.per_example)
        return (*range(lead), *range(lead + 2, ndim), lead + 1, lead)
    return tuple(range(ndim)) if form is None or ndim < 2 else (0, *range(2, ndim), 1)


def forms_of(call: Call) -> list[Form | None]:
    """Those of a call's operands, and then `None` for the padding's element of `patches`."""
    return [*call.op.operands.values(), None]


def to_canonical(x: Tensor | None, form: Form | None, call: Call) -> Any:
    return x if x is None or x.ndim < 2 else x.permute(axes_of(form, call, x.ndim))


def from_canonical(x: Tensor | None, form: Form | None, call: Call) -> Any:
    return x if x is None or x.ndim < 2 else x.permute(inverse_order(axes_of(form, call, x.ndim)))


def on_canonical(compute: Callable[..., Any], call: Call, operands: Sequence[Any]) -> Any:
    """Call `compute(call, *tensors)`, which works in PyTorch's order, on canonical tensors."""
    y = compute(call, *[from_canonical(x, form, call) for x, form in zip(operands, forms_of(call))])
    if call.return_indices:
        return tuple([to_canonical(each, call.op.result, call) for each in y])
    return to_canonical(y, call.op.result, call)


def result_layout(call: Call) -> tuple[list[Any], list[Any]]:
    """The shape and strides of a call's result, in PyTorch's order of axes."""
    shape, strides = call.result_shape, call.result_strides
    inverse = inverse_order(axes_of(call.op.result, call, len(shape)))
    return [shape[i] for i in inverse], [strides[i] for i in inverse]


def launch(call: Call, tensors: Sequence[Tensor | None]) -> Any:
    """Run a kernel on ordinary tensors in PyTorch's order of axes. The results are no views."""
    key, pointers = [], []
    for x in tensors:
        key.append(None if x is None else (x.dtype, x.stride()))
        pointers.append(0 if x is None else x.data_ptr())
    executable, shape, strides = recall(_prepare, call, *key)
    dtype = DTYPES[call.result_dtype] if call.result_dtype else key[0][0]  # type: ignore[index]
    y: Any = memory.in_huge_pages(torch.empty_strided(shape, strides, dtype=dtype, device="cpu"))
    pointers.append(y.data_ptr())
    if call.return_indices:
        y = y, torch.empty_strided(shape, strides, dtype=torch.int64, device="cpu")
        pointers.append(y[1].data_ptr())
    executable.launch(team.team, pointers)
    return y


def as_operand(
    dtype: torch.dtype, strides: Sequence[int], form: Form | None = None, call: Call | None = None
) -> Operand:
    """A tensor whose axes are in PyTorch's order, as a kernel sees it."""
    own = [dtype.itemsize * strides[i] for i in axes_of(form, call, len(strides))]
    return Operand(NAMES[dtype], dtype.itemsize, tuple(own))


def _prepare(call: Call, *key: Any) -> tuple[Any, list[int], list[int]]:
    operands = [x and as_operand(x[0], x[1], form, call) for x, form in zip(key, forms_of(call))]
    return executables().prepare(call, operands), *result_layout(call)
