"""The plans, shapes and dtypes of curvature. Each plan is that of a per-example gradient."""

from collections.abc import Mapping
from math import prod
from typing import Any

from transom.curvature.dense import pointwise
from transom.geometry.arguments import Ints, integer, option, show
from transom.geometry.layout import Layout
from transom.geometry.padding import Padding, PadMode
from transom.geometry.sizes import Shape, is_zero, known
from transom.geometry.window import Window
from transom.spec.backend import Backend
from transom.spec.call import Call, Plan
from transom.spec.dtypes import is_integer, mean_dtype
from transom.spec.operations import CONV_KERNEL_GRAD
from transom.spec.plan_convolutions import plan_conv_kernel_grad


def plan_inputs(
    x: Shape,
    window: Ints,
    layout: str,
    kernel_layout: str | None,
    stride: Ints,
    dilation: Ints,
    padding: Padding,
    pad_mode: PadMode,
    groups: int,
) -> Plan:
    """Plan the patches of `x`, as those of a convolution with one filter in each group."""
    form = Layout.of(layout, len(x))
    batch, spatial, channels = form.split(x)
    _check_channels("x", x, channels, groups)
    slide = Window.of(window, rank=form.rank, stride=stride, dilation=dilation, padding=padding)
    positions = [axis.output_size for axis in slide.bind(spatial, form.spatial)]
    grad = form.arrangement(batch, positions, integer("groups", groups)).shape
    settings = layout, kernel_layout, stride, dilation, padding, pad_mode, groups
    return plan_conv_kernel_grad(CONV_KERNEL_GRAD, x, grad, window, *settings, per_example=True)


def plan_outputs(grad: Shape, layout: str, groups: int) -> Plan:
    """Plan the vectors of `grad`, which are its patches under a window of one element."""
    _, spatial, channels = Layout.of(layout, len(grad), "grad").split(grad)
    _check_channels("grad", grad, channels, groups)
    if any(is_zero(size) for size in spatial):
        raise ValueError(
            f"grad has shape {show(grad)}, with no positions in layout={show(layout)}, so it has "
            "no factor. Pass the gradient of a convolution's whole result."
        )
    return plan_inputs(grad, *pointwise(layout, groups))


def _check_channels(name: str, shape: Shape, channels: Any, groups: int) -> None:
    if not known(channels):
        raise ValueError(
            f"{name} has shape {show(shape)}, but a factor needs a known channel count. "
            "Fix that size."
        )
    if channels % integer("groups", groups):
        raise ValueError(
            f"groups={groups} does not divide the {channels} channels of {name}. "
            "Pass the groups of the convolution, and check layout."
        )


def check_batch(name: str, plan: Plan) -> None:
    if is_zero(plan.call.batch):
        raise ValueError(
            f"{name} has shape {show(plan.inputs[0].shape)}, an empty batch, and a mean over no "
            "examples is undefined. Pass at least one example, or skip this batch."
        )


def read_scaling(approximation: str, positions: str) -> tuple[bool, bool]:
    """Whether a factor is of the "expand" kind, and whether it is a mean over positions."""
    expand = option("approximation", approximation, ("expand", "reduce")) == "expand"
    return expand, option("positions", positions, ("mean", "sum")) == "mean"


def real_dtype(b: Backend, dtypes: Mapping[str, str]) -> str:
    """The dtype of the curvature of some arguments: the first floating one, else a mean's.

    It is at least float32. Rounded to half precision, a factor is no longer semi-definite.
    """
    for name, dtype in dtypes.items():
        if dtype.startswith("complex"):
            raise TypeError(
                f"{name} has dtype {dtype}, but curvature is defined here for real numbers. "
                "Pass the real and imaginary parts as separate channels."
            )
    means = [mean_dtype(b, name, dtype) for name, dtype in dtypes.items()]
    first = [*[dtype for dtype in dtypes.values() if not is_integer(dtype)], *means][0]
    return "float64" if first == "float64" else "float32"


def gradient_shape(call: Call, bias: bool) -> tuple[int, int, int]:
    """The (groups, D, O) of one example's gradient."""
    return call.groups, prod(patch_shape(call)) + bias, call.filters // call.groups


def patch_order(call: Call) -> list[int]:
    """The axes of a canonical patch, (*window, channels), as the caller's kernel has them."""
    return [dim - 1 for dim in call.memory_order if 0 < dim <= call.rank + 1]


def patch_shape(call: Call) -> list[int]:
    """The sizes of one group's patch, as the caller's kernel has them."""
    sizes = [*call.window, call.channels // call.groups]
    return [sizes[dim] for dim in patch_order(call)]
