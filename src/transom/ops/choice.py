"""The one place that chooses among a call's implementations, and runs the choice."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from transom.lowering import catalog, epilogue
from transom.lowering.conversion import convert
from transom.lowering.overflow import without_overflow
from transom.spec.backend import Array, Backend
from transom.spec.cache import recall
from transom.spec.call import Call
from transom.spec.engines import KERNELS, NATIVE
from transom.spec.implementation import Cost, Implementation, Tuning


def run(b: Backend, call: Call, *operands: Any) -> Any:
    """Compute a call on canonical arrays that are all of one dtype, unless it has a `working` one.

    An epilogue's residual comes after all operands of the operation, with `None` for any left out.
    """
    if call.working is not None and not converts(b, call, call.working):
        arrays = [None if x is None else b.cast(x, call.working) for x in operands]
        y = run(b, replace(call, working=None, result_dtype=None), *arrays)
        return convert(b, y, call.result_dtype or call.working)
    call, execute = without_overflow(b, call, b.dtype(operands[0])), b.tuning.execute
    return _run(b, call, operands) if execute is None else execute(_run, b, call, operands)


def with_dtypes(call: Call, given: Sequence[str], working: str, result: str) -> Call:
    """The call that computes in `working`, for operands and a result of any dtypes."""
    if result.startswith("complex") and not working.startswith("complex"):
        result = working  # The caller adds the imaginary part.
    if all(dtype == working for dtype in (*given, result)):
        return call if call.working is None else replace(call, working=None)
    return replace(call, working=working, result_dtype=result)


def converts(b: Backend, call: Call, dtype: str) -> bool:
    """Whether the call's choice takes arrays of other dtypes than the working one."""
    if not any(each.converts for each in candidates(b.tuning, call)):
        return False
    return choose(b, call, dtype).converts


def _run(b: Backend, call: Call, operands: tuple[Array, ...]) -> Any:
    dtype = call.working or b.dtype(operands[0])
    chosen = choose(b, call, dtype)
    if call.epilogue is not None and not chosen.fuses:
        count = len(call.op.operands)
        y = _run(b, replace(call, epilogue=None, result_dtype=call.working), operands[:count])
        return epilogue.finish(b, call, y, *operands[count:])
    if chosen.cost is not Cost.USUAL:  # Kernels and native operations check that themselves.
        b.check_fits(call.result_shape, dtype, "The result")
    if chosen.delegates:
        return chosen.run(run, b, call, *operands)
    return chosen.run(b, call, *operands)


def choose(b: Backend, call: Call, dtype: str) -> Implementation:
    """The cheapest implementation that supports the call, of those that may be taken."""
    facts = b.name, b.tuning, b.context, b.engine, call, dtype
    # Traced sizes must not be remembered: they would keep their graph alive.
    return recall(_choose, *facts) if b.eager else _choose(*facts)


def working_dtype(b: Backend, call: Call, dtype: str) -> str:
    """The dtype in which to compute a result of `dtype`."""
    return b.tuning.working_dtype(b.context, call, dtype)


def takes_half(b: Backend, call: Call, dtype: str) -> bool:
    """Whether the call's choice would read and write half precision, but sum in float32."""
    possible = any(each.widens for each in candidates(b.tuning, call))
    return possible and choose(b, call, dtype).widens


def candidates(tuning: Tuning, call: Call) -> tuple[Implementation, ...]:
    """All implementations of a call's operation on one library, its own first."""
    name = call.op.name
    return (*tuning.implementations.get(name, ()), *catalog.EVERYWHERE.get(name, ()))


def _choose(
    library: str, tuning: Tuning, context: Any, engine: str, call: Call, dtype: str
) -> Implementation:
    asked, ranked = call.algorithm, []
    for each in candidates(tuning, call):
        rank = _rank(each, context, engine, call, dtype)
        if rank is not None:
            ranked.append((rank, each))
    reasons = []
    for _, each in sorted(ranked, key=lambda pair: pair[0]):
        reason = each.refusal(context, call, dtype)
        if reason is None:
            return each
        reasons.append(reason)
    if asked != "auto":
        reason = reasons[0] if reasons else f"{library} has no such algorithm"
        raise ValueError(
            f"algorithm={asked!r} cannot serve this {call.op.name}: {reason}. Use algorithm='auto'."
        )
    raise NotImplementedError(
        f"{call.op.name} has no implementation for {dtype} on {library} under engine={engine!r}"
        + (f": {reasons[0]}." if reasons else ".")
    )


def _rank(each: Implementation, context: Any, engine: str, call: Call, dtype: str) -> int | None:
    """An implementation's place in the order of trial, or `None` if it may not be taken."""
    barred = each.compiled and engine == NATIVE
    if call.algorithm != "auto":
        if call.algorithm not in each.algorithms:
            return None
        # The algorithm outranks the engine, which can only choose among those that have it.
        if barred:
            return int(each.cost if each.cost is Cost.USUAL else Cost.ON_REQUEST)
    elif barred:
        return None
    gains = each.when(context, call, dtype)
    cost = int(each.cost if gains else Cost.ON_REQUEST)
    wanted = engine == KERNELS and each.compiled and (gains or not each.detours)
    return cost - len(Cost) if wanted else cost
