"""How NumPy computes calls: on Transom's kernels, and through the lowerings that lead to them."""

from math import prod

from transom import kernels
from transom.backends.activations import ACTIVATIONS
from transom.backends.numpy import complex_numbers, overlap_save
from transom.lowering import catalog
from transom.lowering.conversion import converting
from transom.lowering.padded import padded
from transom.spec.call import Call
from transom.spec.engines import KERNELS
from transom.spec.implementation import Cost, Steps, Tuning, by_operation
from transom.spec.operations import CONV_TRANSPOSE, FOLD, MAX_POOL

#: Integers are worth converting for the kernels once a call reads more than so many.
_LARGE = 20_000
#: NumPy has no operations of its own, so the kernels answer to "native" too.
_ALGORITHMS = ("native", "direct", "winograd", "subkernels")
_DETOUR = {"compiled": True, "detours": True}

_KERNELS = {
    each.op: each.costing(Cost.USUAL, algorithms=_ALGORITHMS) for each in kernels.IMPLEMENTATIONS
}


def _has_many_phases(engine: str, call: Call, dtype: str) -> bool:
    """Each phase is scheduled apart, so one product for all is faster where there are many.

    That must need no zero taps, which would spread a NaN.
    """
    even = all(axis.dilation == 1 and axis.window % axis.stride == 0 for axis in call.axes)
    return even and prod([axis.stride for axis in call.axes]) > 64


def _overlaps_widely(engine: str, call: Call, dtype: str) -> bool:
    """The kernel that finds indices tries every tap, which is too much for wide, close windows."""
    overlap = prod([min(axis.window, axis.size) / axis.stride for axis in call.axes])
    served = _KERNELS[MAX_POOL].unsupported(engine, call, dtype) is None
    return served and call.rank > 1 and overlap > 64


def _is_large(engine: str, call: Call, dtype: str) -> bool:
    elements = prod(call.op.operands[call.op.names[0]].shape(call))
    work = max(elements, prod(call.result_shape) * prod(call.window))
    return elements > 0 and all(call.result_shape) and (engine == KERNELS or work > _LARGE)


#: Products go to the kernels, because the threads of BLAS would go on spinning against theirs.
_STEPS = Steps(False, positions=1 << 17, overhead=4 * 10**6, in_place=True, avoids_matmul=True)

TUNING = Tuning(
    by_operation(
        [
            *_KERNELS.values(),
            kernels.SEPARABLE.costing(Cost.USUAL),
            *complex_numbers.IMPLEMENTATIONS,
            overlap_save.IMPLEMENTATION,
            catalog.IN_SLABS,
            converting(padded(_KERNELS[FOLD])).costing(Cost.PADDED, weighs=True),
            converting(padded(_KERNELS[CONV_TRANSPOSE])),
            converting(catalog.SUBKERNEL_MATRIX).costing(Cost.TUNED, _has_many_phases, **_DETOUR),
            catalog.INDICES_BY_AXES.costing(Cost.TUNED, _overlaps_widely, converts=True, **_DETOUR),
            *[
                each.costing(Cost.FALLBACK, _is_large, weighs=each.op is FOLD, **_DETOUR)
                for each in catalog.THROUGH_FLOATS
            ],
        ]
    ),
    ACTIVATIONS,
    steps=lambda engine, call, dtype: _STEPS,
)
