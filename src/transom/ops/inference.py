"""What an operation would return, and whether it would refuse, from shapes and dtypes alone."""

from collections.abc import Mapping
from typing import Any

from transom.backends.base import Backend
from transom.geometry.arguments import Shape, option
from transom.geometry.shapes import plan_from_shapes
from transom.ops import dtypes, pooling

#: An array's shape, with `None` for unknown sizes, and its dtype.
Spec = tuple[Shape, str]


def infer(
    b: Backend, op: str, arrays: Mapping[str, Spec], settings: Mapping[str, Any]
) -> list[Spec]:
    """Describe each result of `op` on the backend `b`. All arguments go by name."""
    plan = plan_from_shapes(op, **{name: shape for name, (shape, _) in arrays.items()}, **settings)
    if "p" in settings:
        pooling.check_power(settings["p"])
    if settings.get("quantize") is not None:
        pooling.check_quantize(settings["quantize"])
    if "indices" in arrays:
        pooling.check_indices(arrays["indices"][1])
    result = _dtype(b, op, {name: dtype for name, (_, dtype) in arrays.items()}, settings)
    indices = [b.widest_int] if plan.call.return_indices else []
    return [(plan.result.shape, dtype) for dtype in (result, *indices)]


def _dtype(b: Backend, op: str, arrays: Mapping[str, str], settings: Mapping[str, Any]) -> str:
    if op == "fold":
        mean = option("reduce", settings.get("reduce", "sum"), ("sum", "mean")) == "mean"
        return (dtypes.mean_dtype if mean else dtypes.sum_dtype)(b, "patches", arrays["patches"])
    dtype = arrays["x"]
    if op in ("avg_pool", "lp_pool", "adaptive_avg_pool"):
        return dtypes.mean_dtype(b, "x", dtype)
    if op in ("max_pool", "adaptive_max_pool"):
        dtypes.ordered_dtype(dtype)
    if op == "patches":
        dtypes.fill_value(settings.get("pad_value", 0), dtype)
    for name in ("kernel", "grad", "bias"):
        if name in arrays:
            dtype = dtypes.product_dtype(b, dtype, name, arrays[name])
    return dtype
