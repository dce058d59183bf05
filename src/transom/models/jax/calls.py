"""What the rules for JAX's primitives share: the test of when to step in."""

from typing import Any

from transom.backends.jax import adopt
from transom.backends.jax.sharding import is_distributed
from transom.geometry.axis import Axis
from transom.geometry.sizes import known
from transom.models.options import Options
from transom.ops.choice import choose
from transom.spec.backend import Array
from transom.spec.call import Call

_WORKING = {"float16": "float32", "bfloat16": "float32", "float32": "float32", "float64": "float64"}


def backend_for(options: Options, *arrays: Array) -> tuple[Any, str] | None:
    """The backend and the working dtype, or `None` for arrays that no kernel could take."""
    dtype = _WORKING.get(arrays[0].dtype.name)
    # A result of weakly typed arrays is weakly typed too, which a kernel's is not.
    if dtype is None or all(x.weak_type for x in arrays):
        return None
    if any(is_distributed(x) or not known(*x.shape) or x.size == 0 for x in arrays):
        return None
    return adopt("x", arrays[0], options.engine)[0], dtype


def goes_to_kernels(b: Any, call: Call, dtype: str) -> bool:
    return all(map(_is_regular, call.axes)) and choose(b, call, dtype).compiled


def _is_regular(axis: Axis) -> bool:
    """JAX also allows a window that does not fit, and cropping that leaves nothing."""
    return known(*axis.pad) and axis.kept[0] < axis.kept[1] and axis.extent <= axis.padded_size
