"""Reading and checking finished factors and the numbers that go with them, in any library."""

import math
import numbers
from typing import Any

from transom.backends import backend_of
from transom.curvature.plans import real_dtype
from transom.geometry.arguments import show
from transom.ops.wrappers import underlying
from transom.spec.backend import Array, Backend
from transom.spec.dtypes import mean_dtype


def read_array(name: str, value: Any) -> tuple[Backend, Array, str]:
    """An argument's backend, its array in at least single precision, and its floating dtype."""
    b, array = backend_of(name, underlying(name, value))
    own = b.dtype(array)
    return b, b.cast(array, real_dtype(b, {name: own})), mean_dtype(b, name, own)


def read_factor(name: str, value: Any) -> tuple[Backend, Array]:
    """`read_array` for a factor. A lazy one is computed, or every use would read its data again."""
    b, array, _ = read_array(name, value.compute() if hasattr(value, "__dask_graph__") else value)
    return b, array


def real_number(name: str, value: Any, least: float, most: float, remedy: str) -> float:
    """Check a finite number, which may come as a library's scalar."""
    scalar = getattr(value, "shape", None) == () and "bool" not in str(value.dtype)
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) or scalar):
        raise TypeError(f"{name}={show(value)} is not a real number. {remedy}")
    if not (least <= value <= most and abs(value) < math.inf):
        raise ValueError(f"{name}={show(value)} is out of range. {remedy}")
    return float(value)


def fails_somewhere(b: Backend, condition: Array) -> bool:
    """Whether some element is false. Values that cannot be read pass."""
    bounds = b.bounds(b.cast(condition, "int32"))
    return bounds is not None and bounds[0] == 0


def check_finite(b: Backend, name: str, x: Array, remedy: str) -> None:
    """Refuse NaN and infinity, if the values can be read."""
    if b.eager and fails_somewhere(b, abs(x) < math.inf):
        raise ValueError(f"{name} of shape {show(b.shape(x))} holds NaN or infinity. {remedy}")
