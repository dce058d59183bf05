"""Shape inference without arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

from transom.geometry.arguments import Shape, integer, is_sequence, option, show
from transom.geometry.call import Plan
from transom.geometry.plan_convolutions import plan_conv_kernel_grad, plan_convolution
from transom.geometry.plan_windows import (
    plan_adaptive_pool,
    plan_fold,
    plan_max_unpool,
    plan_patches,
    plan_pool,
)

#: For each operation: its planner, the names of its arrays, and the settings that shape nothing.
PLANNED: dict[str, tuple[Callable[..., Plan], tuple[str, ...], tuple[str, ...]]] = {
    "patches": (plan_patches, ("x",), ("pad_value",)),
    "fold": (plan_fold, ("patches",), ("reduce",)),
    "conv": (partial(plan_convolution, "conv"), ("x", "kernel"), ()),
    "conv_transpose": (partial(plan_convolution, "conv_transpose"), ("x", "kernel"), ()),
    "conv_kernel_grad": (plan_conv_kernel_grad, ("x", "grad"), ()),
    "max_pool": (partial(plan_pool, "max_pool"), ("x",), ()),
    "avg_pool": (partial(plan_pool, "avg_pool"), ("x",), ("quantize",)),
    "lp_pool": (partial(plan_pool, "sum_pool"), ("x",), ("p",)),
    "max_unpool": (plan_max_unpool, ("x", "indices"), ()),
    "adaptive_avg_pool": (partial(plan_adaptive_pool, "adaptive_avg_pool"), ("x",), ()),
    "adaptive_max_pool": (partial(plan_adaptive_pool, "adaptive_max_pool"), ("x",), ()),
}


def plan_from_shapes(op: str, *arguments: Any, **settings: Any) -> Plan:
    """Plan the operation `op` from its own arguments, with a shape in place of each array."""
    planner, arrays, ignored = PLANNED[option("op", op, tuple(PLANNED))]
    shapes = [_read_shape(name, shape) for name, shape in zip(arrays, arguments)]
    settings = {name: value for name, value in settings.items() if name not in ignored}
    for name in (*arrays, "bias"):
        if settings.get(name) is not None:
            settings[name] = _read_shape(name, settings[name])
    return planner(*shapes, *arguments[len(shapes) :], **settings)


def output_shape(op: str, *arguments: Any, **settings: Any) -> tuple[int | None, ...]:
    """The shape of an operation's result, from its arguments with a shape in place of each array.

    `None` stands for an unknown size. Bad settings raise just as they do in the operation.

    Examples:
        >>> output_shape("conv", (None, 32, None, 3), (5, 5, 3, 8), layout="NHWC", stride=2)
        (None, 14, None, 8)
        >>> output_shape("patches", (1, 3, 8, 8), 2, layout="NCHW", patch_layout="N(Chw)(HW)")
        (1, 12, 49)
    """
    return plan_from_shapes(op, *arguments, **settings).result.shape


def _read_shape(name: str, shape: Any) -> Shape:
    if not is_sequence(shape):
        raise TypeError(
            f"{name}={show(shape)} is not a shape. Pass a tuple of sizes, None if unknown."
        )
    return tuple([None if size is None else integer(name, size, 0, shape) for size in shape])
