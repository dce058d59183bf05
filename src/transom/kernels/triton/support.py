"""Which calls the GPU kernels serve."""

from functools import cache

from transom.spec import operations as ops
from transom.spec.call import Call

OPERATIONS = (ops.PATCHES, ops.FOLD, ops.MAX_POOL, ops.AVG_POOL, ops.SUM_POOL)
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_LEAST_TRITON, _LEAST_NVIDIA = (3, 6), 80


def unsupported(call: Call, dtype: str) -> str | None:
    if call.op is not ops.PATCHES and dtype not in _FLOATS:
        return f"the GPU kernels compute with real floating types, not with {dtype}"
    if dtype == "complex128":
        return "the GPU kernels copy elements of at most 8 bytes"
    if call.repeats:
        return "the GPU kernels know constant padding only"
    if not (call.channels and all(call.sizes)):
        return "the input has no elements"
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
