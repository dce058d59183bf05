"""Which kernel computes a call of `reduce`."""

from collections.abc import Sequence

from transom.kernels.cpu.reduce import joins, ranks
from transom.kernels.cpu.reduce.problem import problems
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.operand import Operand
from transom.spec.call import Call
from transom.spec.plan_reduce import statistic_of
from transom.spec.reductions import QUANTILE


def reduce(call: Call, x: Operand, out: Sequence[int]) -> list[Job]:
    statistic = statistic_of(call)
    method = ranks if statistic.reduction is QUANTILE else joins
    facts = call, statistic, x, call.result_dtype or x.dtype, out
    parts = list(problems(*facts, split=True))
    if len(parts) > 1 and not method.gains_from(parts[0], whole := next(problems(*facts, False))):
        parts = [whole]
    return [method.schedule(part) for part in parts]
