"""Which kernel computes a reduction over windows, for `reduce` and the pools alike.

The kernel in `pool/` reads the input where it lies, and leaves padding out without storing it. It
has the plain maxima, sums and means of boxes and bins. The kernels in this folder pack each tile
with its padding, and have every reduction.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from transom.geometry.footprint import fewest_taps
from transom.geometry.padding import IGNORE
from transom.kernels.cpu.pool.separable import REDUCTIONS, pool
from transom.kernels.cpu.reduce import joins, ranks
from transom.kernels.cpu.reduce.dtypes import UNSIGNED
from transom.kernels.cpu.reduce.problem import problems
from transom.kernels.cpu.runtime.launch import Job
from transom.kernels.cpu.target import target
from transom.kernels.operand import Operand
from transom.spec.call import Call
from transom.spec.plan_reduce import statistic_of
from transom.spec.reductions import QUANTILE, Statistic

#: Packed tiles have a result for every position, so strides that keep fewer waste too much work.
_MOST_SKIPPED = 24
#: A line needs so many elements to repay the copies that pack it.
_LONG = 1024


def reduce(call: Call, x: Operand, out: Sequence[int]) -> list[Job]:
    pooling, reducing = (_as_pool(call), call) if call.statistic else (call, _as_reduce(call))
    if reducing is None or (pooling is not None and not _packing_pays(reducing, x)):
        return [pool(pooling or call, x, out)]
    method = ranks if statistic_of(reducing).reduction is QUANTILE else joins
    parts = list(problems(reducing, x, out, split=True))
    if len(parts) > 1:
        (whole,) = problems(reducing, x, out, split=False)
        parts = parts if method.gains_from(parts[0], whole) else [whole]
    return [method.schedule(part) for part in parts]


def _as_pool(call: Call) -> Call | None:
    """A call of `reduce` as a pooling, if it is one."""
    own, modes = statistic_of(call), {axis.pad_mode for axis in call.axes if max(axis.pad) > 0}
    if own.reduction not in REDUCTIONS or own.footprint or own.skip_nan:
        return None
    zeros = modes == {"constant"} and own.pad_value == 0 and not own.reduction.selects
    if not (zeros or modes <= {IGNORE}) or fewest_taps(call.axes, None) < own.min_count:
        return None
    return replace(call, count_padding=zeros)


def _as_reduce(call: Call) -> Call | None:
    """A pooling as a call of `reduce`, whose empty windows then give 0 or the lowest value."""
    if call.bins or any(axis.overhang for axis in call.axes):
        return None
    assert call.op.reduction is not None
    mode = "constant" if call.count_padding else IGNORE
    axes = tuple([replace(axis, pad_mode=mode) for axis in call.axes])
    return replace(call, axes=axes, statistic=Statistic(call.op.reduction, min_count=0))


def _packing_pays(call: Call, x: Operand) -> bool:
    """Whether this folder's kernels beat that of `pool/`.

    They do where narrow integers need no conversion, and on a few long lines: that kernel has a
    line in each lane, so it leaves lanes idle.
    """
    if prod([axis.reach for axis in call.axes]) > 2 * prod(call.sizes):
        return False
    if prod([axis.stride for axis in call.axes]) > _MOST_SKIPPED:
        return False
    # Results that lie apart in the innermost axis would be unpacked one by one.
    dense = all(
        a.stride == 1 or abs(step) > x.itemsize for a, step in zip(call.axes, x.strides[1:])
    )
    if statistic_of(call).reduction.selects and x.dtype in UNSIGNED and dense:
        return True
    longest = max(call.sizes, default=1)
    lines = call.batch * call.channels * prod(call.sizes) // longest
    return lines < target().vector // 4 and longest >= _LONG
