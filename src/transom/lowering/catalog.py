"""The lowerings as implementations: which calls each one serves.

Every library has those in `EVERYWHERE`. It adds any of the others to its tuning, with the calls
on which they were measured to gain there.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from transom.geometry.sizes import known
from transom.lowering import (
    adaptive,
    convolution,
    fft,
    flat,
    integers,
    patches,
    planes,
    pooling,
    splitting,
)
from transom.lowering import transposed as transpose
from transom.lowering.pieces import in_blocks
from transom.lowering.reduce import gathered, moments, pools
from transom.lowering.reduce.pieces import in_pieces
from transom.lowering.separable import by_axes, in_slabs
from transom.spec import operations as ops
from transom.spec import reductions as kinds
from transom.spec.call import Call, Operation
from transom.spec.implementation import Cost, Implementation, Refusal, anything, by_operation
from transom.spec.plan_reduce import statistic_of
from transom.spec.reductions import Reduction


def _needs(holds: Callable[[Call, str], bool], what: str) -> Refusal:
    return lambda context, call, dtype: None if holds(call, dtype) else f"it needs {what}"


def _general(op: Operation, name: str, run: Callable[..., Any], **more: Any) -> Implementation:
    return Implementation(op, name, run, anything, Cost.GENERAL, **more)


def _asked_for(op: Operation, name: str, run: Callable[..., Any], **more: Any) -> Implementation:
    return Implementation(op, name, run, anything, algorithms=(name,), **more)


_UNIT_STRIDE = _needs(lambda call, _: all(a.stride == 1 for a in call.axes), "a stride of 1")
_ONE_KERNEL = _needs(lambda call, _: not call.per_example, "one kernel for the whole batch")
_INTEGERS = _needs(lambda _, dtype: dtype == "int64", "integers")
_INDICES = _needs(lambda call, _: call.return_indices, "return_indices")
_KNOWN_VALUES = _needs(
    lambda call, _: known(call.batch, call.channels, *call.sizes) and not call.return_indices,
    "known sizes, and gives no indices",
)

SLICES = _general(ops.PATCHES, "slices", patches.patches, shifts=True)
FLAT_PATCHES = Implementation(ops.PATCHES, "flat", flat.patches, anything)
PLANES_PATCHES = Implementation(ops.PATCHES, "planes", planes.patches, _UNIT_STRIDE)

OVERLAP_ADD = _general(ops.FOLD, "overlap-add", patches.fold, shifts=True)
FLAT_FOLD = Implementation(ops.FOLD, "flat", flat.fold, anything)
PLANES_FOLD = Implementation(ops.FOLD, "planes", planes.fold, _UNIT_STRIDE)

DIRECT = _general(ops.CONV, "direct", convolution.direct, algorithms=("direct",))
IM2ROW = _asked_for(ops.CONV, "im2row", convolution.im2row)
FFT = Implementation(ops.CONV, "fft", fft.convolve, fft.unsupported, algorithms=("fft",))
ROWS = Implementation(ops.CONV, "rows", splitting.by_rows, anything)
GROUPS = Implementation(ops.CONV, "groups", splitting.by_groups, anything, delegates=True)
SPACE_TO_BATCH = Implementation(
    ops.CONV, "space to batch", splitting.space_to_batch, _ONE_KERNEL, delegates=True
)
BY_AXES = _general(ops.SEPARABLE, "axis by axis", by_axes, delegates=True)
IN_SLABS = _general(ops.SEPARABLE, "axis by axis", in_slabs, delegates=True, converts=True)
THROUGH_FLOATS = [
    Implementation(
        op, "through floats", integers.through_floats, _INTEGERS, algorithms=("direct",),
        delegates=True, converts=True, fuses=True,
    )
    for op in integers.OPERATIONS
]  # fmt: skip

SUBKERNELS = _asked_for(
    ops.CONV_TRANSPOSE, "subkernels", transpose.subkernels, cost=Cost.GENERAL, delegates=True
)
DIRECT_TRANSPOSE = _asked_for(
    ops.CONV_TRANSPOSE, "direct", transpose.direct, cost=Cost.GENERAL, delegates=True
)
DILATION = _asked_for(ops.CONV_TRANSPOSE, "dilation", transpose.dilation, delegates=True)
SUBKERNEL_MATRIX = _asked_for(
    ops.CONV_TRANSPOSE, "subkernel_matrix", transpose.subkernel_matrix, delegates=True
)

DIRECT_GRAD = _general(ops.CONV_KERNEL_GRAD, "direct", convolution.kernel_grad)
ROWS_GRAD = Implementation(ops.CONV_KERNEL_GRAD, "rows", splitting.kernel_grad_by_rows, anything)
GROUPS_GRAD = Implementation(
    ops.CONV_KERNEL_GRAD, "groups", splitting.by_groups, anything, delegates=True
)

#: Pooling one axis at a time, and the same on a few examples at a time.
SEPARABLE_MAX = _general(ops.MAX_POOL, "separable", pooling.max_pool)
SEPARABLE_AVG = _general(ops.AVG_POOL, "separable", pooling.avg_pool)
SEPARABLE_SUM = _general(ops.SUM_POOL, "separable", pooling.sum_pool)
SEPARABLE = [SEPARABLE_MAX, SEPARABLE_AVG, SEPARABLE_SUM]
MAX_IN_BLOCKS, AVG_IN_BLOCKS, SUM_IN_BLOCKS = [
    Implementation(each.op, "separable in blocks", partial(in_blocks, each.run), _KNOWN_VALUES)
    for each in SEPARABLE
]
INDICES_BY_AXES = Implementation(
    ops.MAX_POOL, "indices by axes", pooling.max_pool_by_axes, _INDICES, delegates=True
)
FROM_SUMS = Implementation(
    ops.AVG_POOL, "from sums", pooling.avg_pool_from_sums, anything, delegates=True
)


def _reducing(
    name: str, lowering: Callable[..., Any], *known: Reduction, gathers: bool = False
) -> Implementation:
    names = " or ".join([each.name for each in known])
    suits = _needs(lambda call, _: statistic_of(call).reduction in known, f"a {names}")
    run = partial(in_pieces, lowering, gathers)
    return Implementation(ops.REDUCE, name, run, suits, Cost.GENERAL, delegates=True)


REDUCING = [
    _reducing("window sums", pools.sums, kinds.SUM, kinds.MEAN),
    _reducing("window maxima", pools.extrema, kinds.MIN, kinds.MAX),
    _reducing("merged moments", moments.variances, kinds.VAR, kinds.STD),
    _reducing("sorted windows", gathered.quantiles, kinds.QUANTILE, gathers=True),
]

EVERYWHERE = by_operation(
    [
        *(SLICES, OVERLAP_ADD, DIRECT, IM2ROW, SUBKERNELS, DILATION, SUBKERNEL_MATRIX, DIRECT_GRAD),
        *(FFT, DIRECT_TRANSPOSE, BY_AXES),
        *SEPARABLE,
        *REDUCING,
        _general(ops.MAX_UNPOOL, "scatter", pooling.max_unpool),
        _general(ops.SCATTER_ADD, "segment sum", pooling.scatter_add),
        _general(ops.ADAPTIVE_AVG_POOL, "separable", adaptive.adaptive_avg_pool),
        _general(ops.ADAPTIVE_MAX_POOL, "separable", adaptive.adaptive_max_pool),
    ]
)
