"""A call under a framework's `vmap`, by its definition's batching rule."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import KERNEL, Call


def mapped(
    run: Runner, b: Backend, call: Call, size: int, operands: Sequence[Array],
    varies: Sequence[bool], loop: Callable[..., Any],
) -> Any:  # fmt: skip
    """The results of `size` calls, stacked. The canonical operands that vary come stacked too.

    Where no single call can do that, `loop(function, *stacks)` maps over the leading axis.
    """
    forms = list(call.op.operands.values())
    shared = [form for form, own in zip(forms, varies) if own and not form.batched(call)]
    merged = replace(call, batch=size * call.batch)
    if shared or not call.op.result.batched(call):
        if call.batch != 1 or any(form is not KERNEL for form in shared):

            def one(*slices: Array) -> Any:
                taken = iter(slices)
                return run(
                    b, call, *[next(taken) if own else x for x, own in zip(operands, varies)]
                )

            return loop(one, *[x for x, own in zip(operands, varies) if own])
        # Each of the calls has a single example, so together they have a kernel for each example.
        merged = replace(merged, per_example=True, memory_order=())
    arrays = list(operands)
    for i, (x, form, own) in enumerate(zip(operands, forms, varies)):
        if x is not None and form.batched(merged):
            x = x if own else b.broadcast(x, [size, *b.shape(x)])
            arrays[i] = b.reshape(x, form.shape(merged))
    result, shape = run(b, merged, *arrays), [size, *call.result_shape]
    if call.return_indices:
        return tuple([b.reshape(y, shape) for y in result])
    return b.reshape(result, shape)
