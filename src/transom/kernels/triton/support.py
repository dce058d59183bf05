"""Which calls the GPU kernels serve."""

from functools import cache
from math import prod

from transom.spec import operations as ops
from transom.spec.call import Call
from transom.spec.plan_reduce import statistic_of, tap_count
from transom.spec.reductions import MAX, MEAN, MIN, QUANTILE, SUM

_POOLS = ops.MAX_POOL, ops.AVG_POOL, ops.SUM_POOL
OPERATIONS = (ops.PATCHES, ops.FOLD, *_POOLS, ops.SCATTER_ADD, ops.REDUCE)
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_LEAST_TRITON, _LEAST_NVIDIA = (3, 6), 80
_MOST_BEYOND_TWO_INPUTS = 4 << 20
#: A thread sorts its window in registers.
_MOST_SORTED = 32


def unsupported(call: Call, dtype: str) -> str | None:
    if call.op is not ops.PATCHES and dtype not in _FLOATS:
        return f"the GPU kernels compute with real floating types, not with {dtype}"
    if dtype == "complex128":
        return "the GPU kernels copy elements of at most 8 bytes"
    if call.repeats:
        return "the GPU kernels know constant padding only"
    if call.shifted or call.bins:
        return "the GPU kernels need evenly spaced windows"
    if not (call.channels and all(call.sizes)):
        return "the input has no elements"
    return (_unsupported_statistic(call) if call.op is ops.REDUCE else None) or why_not_triton()


def _unsupported_statistic(call: Call) -> str | None:
    own = statistic_of(call)
    if call.result_dtype not in _FLOATS:
        return f"the GPU kernels write real floating types, not {call.result_dtype}"
    if any(axis.pad_mode != "ignore" and max(axis.pad) > 0 for axis in call.axes):
        return "the GPU kernels leave the padding out"
    if own.reduction is QUANTILE:
        few = tap_count(call) <= _MOST_SORTED
        return None if few else f"the GPU kernels sort at most {_MOST_SORTED} elements"
    boxed = own.reduction in (SUM, MEAN, MIN, MAX) and own.footprint is None
    return None if boxed else "the GPU kernels take the sum, mean, minimum or maximum of a box"


def unsupported_products(call: Call, dtype: str) -> str | None:
    """The same for the sum of the patches' outer products."""
    if dtype not in _FLOATS[:3]:
        return f"tensor cores do not multiply {dtype}"
    # A mode other than "constant" pads one axis after another.
    copied = prod(call.prepadded().sizes) * (2 if call.repeats else 1)
    if (copied - 2 * prod(call.sizes)) * call.batch * call.channels > _MOST_BEYOND_TWO_INPUTS:
        return "the padded input would take too much memory"
    return why_not_triton()


@cache
def why_not_triton() -> str | None:
    """Why Triton cannot run kernels in this process, or `None` if it can."""
    try:
        import triton

        if tuple(map(int, triton.__version__.split(".")[:2])) < _LEAST_TRITON:
            return f"the GPU kernels need Triton 3.6 or later, not {triton.__version__}"
        if triton.knobs.runtime.interpret:
            return None
        # This builds Triton's launcher, for which many containers have no C compiler.
        target = triton.runtime.driver.active.get_current_target()
    except Exception as error:
        return f"Triton does not start ({error})"
    old = target.backend == "cuda" and target.arch < _LEAST_NVIDIA
    return "Triton needs a GPU of NVIDIA's Ampere generation or later" if old else None
