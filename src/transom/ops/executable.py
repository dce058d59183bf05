"""From an operation's arrays and settings to a function that computes it on any arrays like them.

Where a kernel can work on the caller's arrays as they lie, that function is the prepared kernel
itself, and the cache keeps it under the settings and the arrays' dtypes, shapes and strides.
Otherwise it takes the steps to the canonical arrays and back, unless the backend has a shortcut.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from transom.backends import backend_of, companion
from transom.geometry.sizes import Shape
from transom.kernels import Operand, Signature, can_convert
from transom.lowering.overflow import without_overflow
from transom.ops.canonical import from_canonical, make_plan, remembered, spread_batch, to_canonical
from transom.ops.choice import choose, converts, run, takes_half, with_dtypes, working_dtype
from transom.spec.backend import Array, Backend
from transom.spec.cache import recall
from transom.spec.call import Call, Operation, Plan
from transom.spec.dtypes import HALF, ordered_dtype

#: The shape and dtype of each operand, or `None` for one that is left out.
Specs: TypeAlias = Sequence[tuple[Shape, str] | None]


def apply(op: Operation, arrays: Sequence[Any], settings: tuple[Any, ...]) -> Any:
    """Compute an operation. `settings` are its planner's other arguments, in order."""
    b, arrays = adopt(op, arrays)
    if b.bridge is not None and (signatures := b.bridge.signatures(arrays)) is not None:
        return remembered(b, _executable, (b, op, signatures), settings)(arrays)
    specs = tuple([None if x is None else (b.shape(x), b.dtype(x)) for x in arrays])
    if b.shortcut is not None:
        return remembered(b, _without_kernel, (b, op, specs), settings)(arrays)
    return compute(b, *plan_call(b, op, specs, settings), arrays)


def adopt(op: Operation, arrays: Sequence[Any]) -> tuple[Backend, list[Array]]:
    """The backend of the first operand, and all of them as its arrays."""
    b, first = backend_of(op.names[0], arrays[0])
    adopted = [first]
    for x in arrays[1:]:
        name = op.names[len(adopted)]
        ready = type(x) in b.array_types or (x is None and name == "bias")
        adopted.append(x if ready else companion(b, name, x))
    return b, adopted


def result_dtype(
    b: Backend, op: Operation, dtypes: dict[str, str], settings: Sequence[Any] = ()
) -> str:
    named = dict(zip(op.settings, settings))
    dtype = op.dtype(b, dtypes, named)
    return b.autocast(dtype) if op.convolves and named.get("dtype") is None else dtype


def dtype_to_compute_in(b: Backend, plan: Plan, dtype: str) -> str | None:
    """The working dtype for a result of `dtype`, or `None` where elements are only moved."""
    op, dtype = plan.call.op, plan.call.working or dtype
    if not (op.multiplies or op.reduction or op.transposed):
        return None
    if dtype in HALF and takes_half(b, plan.call, dtype):
        return dtype
    return working_dtype(b, plan.call, ordered_dtype(dtype) if op.selects else dtype)


def compute(b: Backend, plan: Plan, dtype: str, arrays: Sequence[Array]) -> Any:
    """Bring the operands, and any residual, to the canonical form; run; and restore the layout."""
    return b.around(_compute, plan, dtype, arrays)


def _compute(b: Backend, plan: Plan, dtype: str, arrays: Sequence[Array]) -> Any:
    call, working, count = plan.call, dtype_to_compute_in(b, plan, dtype), len(plan.inputs)
    as_given = call.op.multiplies or (working is not None and converts(b, call, working))
    if as_given:
        given = [b.dtype(x) for x in arrays if x is not None]
        call = with_dtypes(call, given, working or dtype, dtype)
    elif working is not None and call.statistic is None:
        arrays = [b.cast(x, working) for x in arrays]
    operands = [to_canonical(b, x, form) for x, form in zip(arrays, plan.inputs)]
    if plan.spread:
        operands = [spread_batch(b, x, spread) for x, spread in zip(operands, plan.spread)]
    if len(arrays) > count:
        bias = arrays[count]
        scalar = bias is not None and not b.shape(bias)
        operands.append(b.broadcast(bias, plan.result.canonical[-1:]) if scalar else bias)
    operands += [to_canonical(b, residual, plan.result) for residual in arrays[3:]]
    result = run(b, call, *operands)
    if not call.return_indices:
        return from_canonical(b, result, plan.result, working and dtype)
    values, indices = result
    return from_canonical(b, values, plan.result, dtype), from_canonical(b, indices, plan.result)


def in_place(
    b: Backend, plan: Plan, dtype: str, signatures: Sequence[Signature | None]
) -> tuple[Call, tuple[Operand | None, ...]] | None:
    """The call and its canonical operands, if one kernel can take the arrays as they lie."""
    op, working = plan.call.op, dtype_to_compute_in(b, plan, dtype) or dtype
    given: list[Any] = [each and b.bridge.operand(each) for each in signatures]
    mixes = op.multiplies or op.reduction is not None
    by_tiles = mixes and b.bridge.converts and can_convert(op.result, dtype)
    if (working != dtype and not by_tiles) or any(plan.spread):
        return None
    if plan.call.statistic is not None:
        working = given[0].dtype
    if not choose(b, plan.call, working).preparable:
        return None
    if (call := b.bridge.call_of(plan)) is None:
        return None
    if mixes:
        call = with_dtypes(call, [own.dtype for own in given if own], working, dtype)
    operands: list[Operand | None] = []
    forms = [*op.operands.values(), op.result]
    for own, form, way in zip(given, forms, [*plan.inputs, None, plan.result]):
        if own is None:
            operands.append(None)
            continue
        # A bias, which has no arrangement, may be a scalar.
        strides = (own.strides or (0,)) if way is None else way.strides(own.strides, own.itemsize)
        readable = own.stored == working or (by_tiles and can_convert(form, own.stored))
        if strides is None or not readable:
            return None
        operands.append(own._replace(strides=strides))
    return call, tuple(operands)


def plan_call(b: Backend, op: Operation, specs: Specs, settings: Sequence[Any]) -> tuple[Plan, str]:
    """The plan and the result's dtype, from the shape and dtype of each operand."""
    dtypes = {name: spec[1] for name, spec in zip(op.operands, specs) if spec}
    dtype = result_dtype(b, op, dtypes, settings)
    shapes, settings = [spec and spec[0] for spec in specs], list(settings)
    if op.output_size_at is not None:
        settings[op.output_size_at] = b.read_sizes(settings[op.output_size_at])
    # The shape of a bias, which may be left out, is the planner's last argument.
    plan = make_plan(b, op, *shapes[:2], *settings, *shapes[2:])
    if op.typed is not None:
        plan = replace(plan, call=op.typed(plan.call, dtypes, dtype))
    if op.multiplies and dict(zip(op.settings, settings)).get("dtype") is not None:
        sums = op.dtype(b, dtypes, {})  # Which are rounded just once, to what was asked for.
        plan = replace(plan, call=replace(plan.call, working="float32" if sums in HALF else sums))
    if not b.counts_in_32_bits:  # There that limit is named first, since no memory would lift it.
        b.check_fits(plan.result.shape, dtype, "The result of shape {}")
    return plan, dtype


def _executable(
    b: Backend, op: Operation, signatures: Sequence[Signature | None], *settings: Any
) -> Callable[[Sequence[Array]], Any]:
    specs = [each and (each[1], b.bridge.operand(each).dtype) for each in signatures]
    plan, dtype = plan_call(b, op, specs, settings)
    found = in_place(b, plan, dtype, signatures)
    if found is None:
        return _steps(b, plan, dtype, specs)
    # Recalled by the call too, since some spellings of its settings can be no key.
    return recall(b.bridge.prepare, *found, plan.result.shape)


def _without_kernel(
    b: Backend, op: Operation, specs: Specs, *settings: Any
) -> Callable[[Sequence[Array]], Any]:
    return _steps(b, *plan_call(b, op, specs, settings), specs)


def _steps(b: Backend, plan: Plan, dtype: str, specs: Specs) -> Callable[[Sequence[Array]], Any]:
    steps, call = partial(compute, b, plan, dtype), plan.call
    if b.shortcut is None or call.working or dtype_to_compute_in(b, plan, dtype) != dtype:
        return steps
    native = without_overflow(b, call, dtype) is call and choose(b, call, dtype).is_native
    return (native and b.shortcut(b, plan, dtype, specs)) or steps
