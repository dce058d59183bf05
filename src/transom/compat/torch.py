"""The sliding-window functions of `torch.nn.functional`, on any supported array.

Inputs are channels-first, with or without a batch axis.
"""

import math
from dataclasses import replace
from typing import Any

from transom.backends import backend_of
from transom.compat._shared import describe, dtype_of, in_keras, of_keras, run, run_fold, shape_of
from transom.conventions import torch as convention
from transom.conventions.operation import OperationSpec, Shapes
from transom.conventions.settings import constant, switch
from transom.geometry.arguments import show
from transom.lowering.axes import along
from transom.ops import choice, pooling
from transom.ops.canonical import ArrayT, from_canonical, make_plan, to_canonical
from transom.spec.backend import Backend
from transom.spec.dtypes import is_integer, mean_dtype
from transom.spec.operations import SUM_POOL

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fold",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "unfold",
]


def unfold(
    input: ArrayT, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> ArrayT:
    """Cut images into columns of (batch, channels * taps, positions).

    Examples:
        >>> unfold(np.arange(6).reshape(1, 2, 3), 2)
        array([[0, 1],
               [1, 2],
               [3, 4],
               [4, 5]])
    """
    shapes, layout = _describe(input, 2)
    return run(convention.patches(shapes, kernel_size, dilation, padding, stride), input, layout)


def fold(
    input: ArrayT,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> ArrayT:
    """Sum the columns of `unfold` back into images of `output_size`."""
    operation = convention.patches(Shapes((None, None)), kernel_size, dilation, padding, stride)
    layout = "CHW" if len(shape_of("input", input)) == 2 else "NCHW"
    return run_fold(operation, input, layout, constant("output_size", output_size))


def conv1d(
    input: ArrayT,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> ArrayT:
    """Convolve with a `weight` of (outputs, inputs // groups, W)."""
    return _conv(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: ArrayT,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> ArrayT:
    """Convolve with a `weight` of (outputs, inputs // groups, H, W)."""
    return _conv(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: ArrayT,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> ArrayT:
    """Convolve with a `weight` of (outputs, inputs // groups, D, H, W)."""
    return _conv(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: ArrayT,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> ArrayT:
    """Transposed convolution, with a `weight` of (inputs, outputs // groups, W)."""
    return _conv_transpose(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose2d(
    input: ArrayT,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> ArrayT:
    """Transposed convolution, with a `weight` of (inputs, outputs // groups, H, W)."""
    return _conv_transpose(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose3d(
    input: ArrayT,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> ArrayT:
    """Transposed convolution, with a `weight` of (inputs, outputs // groups, D, H, W)."""
    return _conv_transpose(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def max_pool1d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Window maxima over (W), and their indices if asked."""
    return _max_pool(1, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Window maxima over (H, W), and their indices if asked."""
    return _max_pool(2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Window maxima over (D, H, W), and their indices if asked."""
    return _max_pool(3, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    input: ArrayT,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> ArrayT:
    """Window means over (W); padding counts by default."""
    return _avg_pool(
        1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool2d(
    input: ArrayT,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> ArrayT:
    """Window means over (H, W); padding counts by default."""
    return _avg_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool3d(
    input: ArrayT,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> ArrayT:
    """Window means over (D, H, W); padding counts by default."""
    return _avg_pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def lp_pool1d(
    input: ArrayT, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
) -> ArrayT:
    """`(taps * mean(x ** p)) ** (1 / p)` over (W), with the signs of `x` kept."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: ArrayT, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
) -> ArrayT:
    """`(taps * mean(x ** p)) ** (1 / p)` over (H, W), with the signs of `x` kept."""
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: ArrayT, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
) -> ArrayT:
    """`(taps * mean(x ** p)) ** (1 / p)` over (D, H, W), with the signs of `x` kept."""
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)


def adaptive_avg_pool1d(input: ArrayT, output_size: Any) -> ArrayT:
    """Bin means over (W); a size of `None` keeps that axis."""
    return _adaptive_avg_pool(1, input, output_size)


def adaptive_avg_pool2d(input: ArrayT, output_size: Any) -> ArrayT:
    """Bin means over (H, W); a size of `None` keeps that axis."""
    return _adaptive_avg_pool(2, input, output_size)


def adaptive_avg_pool3d(input: ArrayT, output_size: Any) -> ArrayT:
    """Bin means over (D, H, W); a size of `None` keeps that axis."""
    return _adaptive_avg_pool(3, input, output_size)


def adaptive_max_pool1d(input: Any, output_size: Any, return_indices: bool = False) -> Any:
    """Bin maxima over (W), and their indices if asked."""
    return _adaptive_max_pool(1, input, output_size, return_indices)


def adaptive_max_pool2d(input: Any, output_size: Any, return_indices: bool = False) -> Any:
    """Bin maxima over (H, W), and their indices if asked."""
    return _adaptive_max_pool(2, input, output_size, return_indices)


def adaptive_max_pool3d(input: Any, output_size: Any, return_indices: bool = False) -> Any:
    """Bin maxima over (D, H, W), and their indices if asked."""
    return _adaptive_max_pool(3, input, output_size, return_indices)


def max_unpool1d(
    input: ArrayT,
    indices: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> ArrayT:
    """Put maxima back at their indices over (W), among zeros."""
    return _max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: ArrayT,
    indices: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> ArrayT:
    """Put maxima back at their indices over (H, W), among zeros."""
    return _max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: ArrayT,
    indices: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> ArrayT:
    """Put maxima back at their indices over (D, H, W), among zeros."""
    return _max_unpool(3, input, indices, kernel_size, stride, padding, output_size)


def _describe(input: Any, rank: int, weight: Any = None) -> tuple[Shapes, str]:
    return describe("input", input, rank, True, weight, batch_axes=(1, 0))


def _conv(rank: int, input: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    shapes, layout = _describe(input, rank, weight)
    return run(convention.conv(shapes, *settings), input, layout, weight, bias=bias)


def _conv_transpose(rank: int, input: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    shapes, layout = _describe(input, rank, weight)
    return run(convention.conv_transpose(shapes, *settings), input, layout, weight, bias=bias)


def _max_pool(rank: int, input: Any, return_indices: Any, *settings: Any) -> Any:
    shapes, layout = _describe(input, rank)
    wanted = switch("return_indices", return_indices)
    return run(convention.max_pool(shapes, *settings), input, layout, return_indices=wanted)


def _avg_pool(rank: int, input: Any, *settings: Any) -> Any:
    shapes, layout = _describe(input, rank)
    operation = convention.avg_pool(shapes, *settings)
    integers = "int" in dtype_of("input", input)
    if of_keras(input) and (integers or operation.divisor is not None):
        return in_keras(f"torch.avg_pool{rank}d", input, *settings)
    if integers:
        return _truncated_means(operation, input, layout, shapes)
    means = run(operation, input, layout)
    return means if operation.divisor is None else _redivide(operation, means, shapes)


def _truncated_means(operation: OperationSpec, input: Any, layout: str, shapes: Shapes) -> Any:
    """Sum and divide in integers, which a float could not hold exactly, rounding towards zero."""
    b, x = backend_of("input", input)
    window, divisor = operation.window, operation.divisor
    settings = window.shape, layout, window.stride, window.dilation, window.padding, window.ceil
    plan = make_plan(b, SUM_POOL, b.shape(x), *settings)
    sums = choice.run(b, plan.call, to_canonical(b, x, plan.inputs[0], b.widest_int))
    _, sums = backend_of("sums", from_canonical(b, sums, plan.result))
    count = abs(divisor) if divisor else math.prod(_counts(b, operation, shapes, len(b.shape(x))))
    means = b.where(sums < 0, sums + (count - 1), sums) // count
    return b.finish(b.cast(-means if divisor and divisor < 0 else means, b.dtype(x)))


def _counts(b: Backend, operation: OperationSpec, shapes: Shapes, ndim: int) -> list[Any]:
    """For each spatial axis, and laid along it, how many taps of each window count."""
    return [
        along(b, axis.taps_inside(b.arange(axis.output_size), operation.count_padding), dim, ndim)
        for dim, axis in enumerate(operation.window.bind(shapes.sizes), ndim - shapes.rank)
    ]


def _redivide(operation: OperationSpec, means: Any, shapes: Shapes) -> Any:
    """Trade each window's own count for the operation's divisor."""
    b, means = backend_of("means", means)
    dtype = b.dtype(means)
    # Half precision would overflow between the two steps.
    sums = b.cast(means, "float32") if dtype.endswith("float16") else means
    for counts in _counts(b, operation, shapes, len(b.shape(means))):
        sums = sums * b.cast(counts, b.dtype(sums))
    return b.finish(b.cast(sums / operation.divisor, dtype))


def _lp_pool(rank: int, input: Any, norm_type: Any, *settings: Any) -> Any:
    if of_keras(input):
        return in_keras(f"torch.lp_pool{rank}d", input, norm_type, *settings)
    kernel_size, stride, ceil_mode = settings
    shapes, layout = _describe(input, rank)
    operation = convention.max_pool(shapes, kernel_size, stride, ceil_mode=ceil_mode)
    b, x = backend_of("input", input)
    p = constant("norm_type", norm_type)
    if not isinstance(p, int | float):
        raise TypeError(f"norm_type={show(p)} is not a number. Pass one such as 2.")
    if p == 0:
        raise ValueError("norm_type=0 has no root. Pass another number, such as 2.")

    def pool(op: str, values: Any) -> Any:
        return backend_of("input", run(replace(operation, op=op), values, layout))[1]

    # Integers are widened first, or their negatives and their powers would wrap around.
    dtype = b.dtype(x)
    if abs(p) == math.inf:
        x = abs(b.cast(x, b.widest_int) if is_integer(dtype) else x)
        return b.finish(b.cast(pool("max_pool", x) if p > 0 else -pool("max_pool", -x), dtype))
    x = b.cast(x, b.widest_float) if is_integer(dtype) else x
    sums = pool("avg_pool", x**p) * math.prod(operation.window.shape)
    if p < 0:
        norms = sums ** (1 / p)
    else:
        # At 0 a root's gradient is infinite, and PyTorch's is 0.
        norms = b.where(sums != 0, b.where(sums != 0, sums, 1) ** (1 / p), 0)
    return b.finish(b.cast(norms, mean_dtype(b, "input", dtype)) if is_integer(dtype) else norms)


def _adaptive_avg_pool(rank: int, input: Any, output_size: Any) -> Any:
    shapes, layout = _describe(input, rank)
    bins = convention.adaptive_size(shapes, output_size)
    return pooling.adaptive_avg_pool(input, bins, layout=layout)


def _adaptive_max_pool(rank: int, input: Any, output_size: Any, return_indices: Any) -> Any:
    shapes, layout = _describe(input, rank)
    bins = convention.adaptive_size(shapes, output_size)
    wanted = switch("return_indices", return_indices)
    return pooling.adaptive_max_pool(input, bins, layout=layout, return_indices=wanted)


def _max_unpool(rank: int, input: Any, indices: Any, *settings: Any) -> Any:
    shapes, layout = _describe(input, rank)
    sizes = convention.unpooled_size(shapes, *settings)
    return pooling.max_unpool(input, indices, layout=layout, output_size=sizes)
