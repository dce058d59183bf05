"""The kernels under autograd and `torch.func`: both modes, any order, and `vmap`.

Tensors here have their axes in PyTorch's own order, and results are allocated by PyTorch. A view
that was made inside a `Function` could not be changed in place, and models do `x += skip`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from transom.backends.torch import gpu
from transom.backends.torch.bridge import (
    axes_of,
    forms_of,
    from_canonical,
    is_tracked,
    launch,
    to_canonical,
)
from transom.backends.torch.context import context_of
from transom.lowering import batching, derivatives
from transom.spec.backend import Runner
from transom.spec.call import BIAS, FEATURES, IMAGE, INDICES, Call


class Node(NamedTuple):
    """A call, with what its derivatives are computed by."""

    call: Call
    run: Runner
    #: The backend of the forward call, whose engine they follow.
    backend: Any

    def backend_for(self, x: Tensor) -> Any:
        context = context_of(x)
        tracked = context.tracked or torch.is_grad_enabled()
        context = context._replace(tracked=tracked, channels_last_ndim=-1)
        return type(self.backend)(context, self.backend.engine)


def _launch(b: Any, call: Call, tensors: Sequence[Tensor | None]) -> Any:
    return (launch if b.context.cpu else gpu.launch)(call, tensors)


def apply(run: Runner, b: Any, call: Call, *tensors: Tensor | None) -> Any:
    """Compute a call on its kernel, and record it if autograd or a transform is following."""
    transformed = torch._C._are_functorch_transforms_active()
    if not (transformed or is_tracked(tensors)):
        return _launch(b, call, tensors)
    node = Node(with_indices(call), run, b)
    y = (_Transformed if transformed else _Recorded).apply(_Opaque(node), *tensors)
    return y if node.call is call else y[0]


def with_indices(call: Call) -> Call:
    """The call that also gives what the derivatives of `call` need."""
    missing = call.op.selects and not call.return_indices
    return replace(call, return_indices=True) if missing else call


def remember(ctx: Any, call: Call, tensors: Sequence[Any], result: Any) -> list[Any]:
    """Keep what the derivatives read: the factors of a product, or the indices. Returns those."""
    if call.return_indices:
        kept = [None, result[1]]
        ctx.mark_non_differentiable(result[1])
    elif call.op.convolves:
        kept = [*tensors[:2]]
    else:
        kept = [x if form is INDICES else None for x, form in zip(tensors, forms_of(call))]
    ctx.save_for_backward(*kept)
    ctx.kinds = _kinds(kept)
    ctx.strides = [None if x is None else x.stride() for x in tensors]
    return kept


def gradients(
    run: Runner, b: Any, call: Call, ctx: Any, grad: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The gradient by each operand that is `wanted`, which lies in memory as that operand does."""
    operands, indices = _recalled(ctx, call)
    found: list[Tensor | None] = []
    if call.op.reduction and not call.op.selects and grad.itemsize == 2:
        grad = grad.float()  # The steps of a mean's gradient would each round to half precision.
    canonical = to_canonical(grad, call.op.result, call)
    for i, (form, needed) in enumerate(zip(forms_of(call), wanted)):
        if not needed:
            found.append(None)
        elif form is BIAS:
            found.append(grad.sum([0, *range(2, grad.ndim)]))
        else:
            order = _gradient_order(ctx.strides[i], form, call)
            own = derivatives.gradient(run, b, call, i, operands, canonical, indices, order)
            found.append(from_canonical(own, form, call))
    return found


def _recalled(ctx: Any, call: Call) -> tuple[list[Any], Any]:
    """The canonical operands that were kept, and any indices of the result."""
    kept = ctx.saved_tensors
    if _kinds(kept) != ctx.kinds:
        raise RuntimeError(
            f"The tensors of a {call.op.name} were {ctx.kinds}, but are {_kinds(kept)} now that "
            "its derivative is taken. Do not convert or resize them between the two passes."
        )
    if call.return_indices:
        return [None], to_canonical(kept[1], INDICES, call)
    return [to_canonical(x, form, call) for x, form in zip(kept, forms_of(call))], None


def _kinds(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [(x.dtype, x.shape) for x in tensors if x is not None]


def _gradient_order(strides: Sequence[Any], form: Any, call: Call) -> tuple[int, ...]:
    from_outermost = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    if form is IMAGE or form is FEATURES:  # One of PyTorch's two formats, whatever view it was.
        spatial = range(2, len(strides))
        from_outermost = [0, *spatial, 1] if strides[1] == 1 else [0, 1, *spatial]
    axes = axes_of(form, call, len(strides))
    return tuple([axes.index(axis) for axis in from_outermost])


class _Opaque:
    """Holds a node where PyTorch would take a tuple apart."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node


def _set_up(ctx: Any, inputs: Sequence[Any], result: Any) -> None:
    ctx.node = inputs[0].node
    ctx.save_for_forward(*remember(ctx, ctx.node.call, inputs[1:], result))
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    node, wanted = ctx.node, ctx.needs_input_grad[1:]
    if grad is None:
        return (None,) * len(ctx.needs_input_grad)
    return None, *gradients(node.run, node.backend_for(grad), node.call, ctx, grad, wanted)


def _jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
    (call, run, _), given = ctx.node, next(t for t in tangents if t is not None)
    operands, indices = _recalled(ctx, call)
    canonical = [to_canonical(t, form, call) for t, form in zip(tangents, forms_of(call))]
    y = derivatives.tangent(run, ctx.node.backend_for(given), call, operands, canonical, indices)
    y = from_canonical(y, call.op.result, call)
    return (y, None) if call.return_indices else y


class _Recorded(torch.autograd.Function):
    """In the older style, since a `setup_context` costs more than a small kernel does."""

    @staticmethod
    def forward(ctx: Any, held: _Opaque, *tensors: Tensor | None) -> Any:
        result = _launch(held.node.backend, held.node.call, tensors)
        _set_up(ctx, (held, *tensors), result)
        return result

    backward, jvp = staticmethod(_backward), staticmethod(_jvp)


class _Transformed(torch.autograd.Function):
    @staticmethod
    def forward(held: _Opaque, *tensors: Tensor | None) -> Any:
        return _launch(held.node.backend, held.node.call, tensors)

    setup_context = staticmethod(_set_up)
    backward, jvp = staticmethod(_backward), staticmethod(_jvp)

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], held: _Opaque, *tensors: Any) -> Any:
        (call, run, _), dims = held.node, dims[1:]
        operands = []
        for x, dim, form in zip(tensors, dims, forms_of(call)):
            if dim is None:
                operands.append(to_canonical(x, form, call))
            else:
                axes = axes_of(form, call, x.ndim - 1)
                operands.append(x.movedim(dim, 0).permute(0, *[axis + 1 for axis in axes]))
        varies, b = [dim is not None for dim in dims], held.node.backend_for(tensors[0])
        results = batching.mapped(run, b, call, info.batch_size, operands, varies, _loop)
        if call.return_indices:
            return tuple([_laid_out(call, y) for y in results]), (0, 0)
        return _laid_out(call, results), 0


def _laid_out(call: Call, stack: Tensor) -> Tensor:
    """Canonical results in PyTorch's order of axes, each lying in memory as a single one would."""
    axes = axes_of(call.op.result, call, stack.ndim - 1)
    order = call.result_order
    dense = stack.permute(0, *[i + 1 for i in order]).contiguous()
    return dense.permute(0, *[order.index(axes.index(i)) + 1 for i in range(len(axes))])


def _loop(function: Callable[..., Tensor], *stacks: Tensor) -> Tensor:
    return torch.stack(list(map(function, *stacks)))
