"""The convolutions of `jax.lax`, on any supported array.

`precision` holds for JAX's arrays, and for their gradients. Other libraries follow their own
settings.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from math import prod
from typing import Any

from transom.backends import backend_of
from transom.compat._shared import (
    cast,
    dtype_name,
    dtype_of,
    in_keras,
    of_keras,
    reshape,
    run,
    shape_of,
)
from transom.conventions import jax as convention
from transom.conventions.operation import OperationSpec, Shapes, spatial_letters
from transom.conventions.settings import each_axis_or, number
from transom.geometry.arguments import show
from transom.geometry.padding import named_padding, reach_of
from transom.geometry.sizes import known
from transom.geometry.window import Window
from transom.lowering.axes import dilate, resplit
from transom.ops.canonical import ArrayT

__all__ = ["conv_general_dilated", "conv_general_dilated_patches", "conv_transpose"]


def conv_general_dilated(
    lhs: ArrayT,
    rhs: Any,
    window_strides: Any,
    padding: Any,
    lhs_dilation: Any = None,
    rhs_dilation: Any = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> ArrayT:
    """Convolve `lhs` with the kernel `rhs`, which are NCHW and OIHW by default.

    Examples:
        >>> conv_general_dilated(np.ones((1, 1, 2)), np.ones((1, 1, 2)), [1], [(1, 1)], [2])
        array([[[1., 1., 1., 1.]]])
    """
    if out_sharding is not None:
        raise ValueError(
            f"out_sharding={show(out_sharding)} is not supported. Leave it out, and reshard the "
            "result."
        )
    if of_keras(lhs, rhs):
        return in_keras("jax.conv_general_dilated", **locals())
    if len(shape_of("lhs", lhs)) == 2:
        options = feature_group_count, batch_group_count, precision, preferred_element_type
        return _without_space(lhs, rhs, dimension_numbers, *options)
    shapes, layout, result = _describe(lhs, rhs, dimension_numbers)
    settings = padding, lhs_dilation, rhs_dilation, dimension_numbers, feature_group_count
    operation = convention.conv(shapes, window_strides, *settings)
    x, batch_groups = lhs, number("batch_group_count", batch_group_count)
    if batch_groups > 1:
        x = _batch_groups_to_channels(x, layout, batch_groups, operation.groups)
        operation = replace(operation, groups=batch_groups)
    x = _spread(x, layout, lhs_dilation)
    y = _convolve(operation, x, layout, rhs, precision, preferred_element_type)
    return _finish(y, layout, result, preferred_element_type)


def conv_general_dilated_patches(
    lhs: ArrayT,
    filter_shape: Any,
    window_strides: Any,
    padding: Any,
    lhs_dilation: Any = None,
    rhs_dilation: Any = None,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> ArrayT:
    """Cut `lhs` into patches, with channels * taps in place of its channels."""
    if of_keras(lhs):
        return in_keras("jax.conv_general_dilated_patches", **locals())
    shapes, layout, result = _describe(lhs, None, dimension_numbers)
    settings = padding, lhs_dilation, rhs_dilation, dimension_numbers
    operation = convention.patches(shapes, filter_shape, window_strides, *settings)
    x = _spread(lhs, layout, lhs_dilation)
    y = _empty(operation, x, layout, shapes.channels * prod(operation.window.shape))
    if y is None:
        y, layout = run(_reordered(operation, layout), x, layout), result
    return _finish(y, layout, result, preferred_element_type)


def conv_transpose(
    lhs: ArrayT,
    rhs: Any,
    strides: Any,
    padding: Any,
    rhs_dilation: Any = None,
    dimension_numbers: Any = None,
    transpose_kernel: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
    use_consistent_padding: bool = False,
) -> ArrayT:
    """Transposed convolution of `lhs` with `rhs`, which are NHWC and HWIO by default.

    Pairs in `padding` pad the spread input, unless `use_consistent_padding` makes them crop.
    """
    if of_keras(lhs, rhs):
        return in_keras("jax.conv_transpose", **locals())
    rank = len(shape_of("lhs", lhs)) - 2
    if rank == 0:
        first, kernel, last = dimension_numbers or ("NC", "IO", "NC")
        numbers = (first, kernel[::-1] if transpose_kernel else kernel, last)
        return _without_space(lhs, rhs, numbers, 1, 1, precision, preferred_element_type)
    if dimension_numbers is None:
        space = spatial_letters(rank)
        dimension_numbers = (f"N{space}C", f"{space}IO", f"N{space}C")
    shapes, layout, result = _describe(lhs, rhs, dimension_numbers)
    settings = rhs_dilation, dimension_numbers, transpose_kernel, use_consistent_padding
    operation = convention.conv_transpose(shapes, strides, padding, *settings)
    y = _convolve(operation, lhs, layout, rhs, precision, preferred_element_type)
    return _finish(y, layout, result, preferred_element_type)


def _describe(lhs: Any, rhs: Any, dimension_numbers: Any) -> tuple[Shapes, str, str]:
    """The shapes of a call, and the layouts of its input and its result."""
    shape = shape_of("lhs", lhs)
    rank = len(shape) - 2
    layout, _, result = convention.layouts(dimension_numbers, rank)
    size = dict(zip(layout, shape))
    sizes = tuple([size[letter] for letter in spatial_letters(rank)])
    kernel = () if rhs is None else shape_of("rhs", rhs)
    return Shapes(sizes, size["C"], size["N"], kernel), layout, result


def _convolve(
    operation: OperationSpec, x: Any, layout: str, kernel: Any, precision: Any,
    preferred_element_type: Any,
) -> Any:  # fmt: skip
    x, kernel = _widen(x, preferred_element_type), _widen(kernel, preferred_element_type)
    y = _empty(operation, x, layout, shape_of("rhs", kernel)[operation.kernel_layout.index("O")])
    with _multiplying_at(convention.precision_name(precision)):
        return run(_reordered(operation, layout), x, layout, kernel) if y is None else y


def _multiplying_at(precision: str | None) -> AbstractContextManager[Any]:
    jax = sys.modules.get("jax")
    return jax.default_matmul_precision(precision) if jax and precision else nullcontext()


def _reordered(operation: OperationSpec, layout: str) -> OperationSpec:
    """JAX lists settings in the order of the kernel's axes, and Transom in that of the input's."""
    letters, window = spatial_letters(operation.rank), operation.window
    order = [letters.index(letter) for letter in layout if letter in letters]
    fields: list[Any] = [window.shape, window.stride, window.dilation, window.padding]
    moved: list[Any] = [f if isinstance(f, str) else tuple([f[i] for i in order]) for f in fields]
    return replace(operation, window=Window(*moved))


def _without_space(lhs: Any, rhs: Any, dimension_numbers: Any, *options: Any) -> Any:
    """With no spatial axes the convolution is a matrix product, so give it an axis of size 1."""
    x, kernel = [reshape(array, (*shape_of("rhs", array), 1)) for array in (lhs, rhs)]
    numbers = dimension_numbers and [
        spec + "W" if isinstance(spec, str) else (*spec, 2) for spec in dimension_numbers
    ]
    y = conv_general_dilated(x, kernel, 1, "VALID", None, None, numbers, *options)
    return reshape(y, shape_of("result", y)[:2])


def _spread(x: Any, layout: str, lhs_dilation: Any) -> Any:
    b, x = backend_of("lhs", x)
    letters = spatial_letters(len(layout) - 2)
    for letter, step in zip(letters, each_axis_or(1, "lhs_dilation", lhs_dilation, len(letters))):
        x = dilate(b, x, layout.index(letter), step)
    return x


def _batch_groups_to_channels(x: Any, layout: str, count: int, feature_groups: int) -> Any:
    """Make each block of the batch a group of channels."""
    b, x = backend_of("lhs", x)
    batch, channels = layout.index("N"), layout.index("C")
    shape = b.shape(x)
    if feature_groups > 1 or (known(shape[batch]) and shape[batch] % count):
        raise ValueError(
            f"batch_group_count={count} must divide the batch of lhs, of shape {show(shape)}, and "
            f"cannot go with feature_group_count={feature_groups} above 1. Change one of them."
        )
    x = resplit(b, x, batch, 1, [count, shape[batch] // count])
    before, after = layout.replace("N", "gN"), layout.replace("C", "gC")
    x = b.permute(x, [before.index(letter) for letter in after])
    return resplit(b, x, channels, 2, [count * shape[channels]])


def _empty(operation: OperationSpec, x: Any, layout: str, channels: int) -> Any:
    """The result if no window fits, which is empty in JAX and an error in Transom; else `None`."""
    b, x = backend_of("lhs", x)
    window, size = operation.window, dict(zip(layout, b.shape(x)))
    counts = {}
    for i, letter in enumerate(spatial_letters(operation.rank)):
        n, extent, stride = size[letter], window.extent[i], window.stride[i]
        if not known(n):
            return None
        padding = window.padding
        pad = named_padding(padding, n, extent, stride) if isinstance(padding, str) else padding[i]
        if operation.op == "conv_transpose":
            counts[letter] = max(reach_of(n, stride, extent) - sum(pad), 0)
        else:
            counts[letter] = max((n + sum(pad) - extent) // stride + 1, 0)
    if all(counts.values()):
        return None
    size.update(counts, C=channels)
    return b.reshape(b.cast(b.arange(0), b.dtype(x)), [size[letter] for letter in layout])


def _widen(x: Any, preferred_element_type: Any) -> Any:
    """Bring an operand to the type to accumulate in; a narrower one applies to the result alone."""
    if preferred_element_type is None:
        return x
    dtype = dtype_name("preferred_element_type", preferred_element_type)
    narrower = dtype.endswith("float16") or dtype_of("x", x) == "float64"
    return x if narrower else cast(x, dtype)


def _finish(y: Any, layout: str, result: str, preferred_element_type: Any) -> Any:
    b, y = backend_of("result", y)
    if layout != result:
        y = b.permute(y, [layout.index(letter) for letter in result])
    if preferred_element_type is None:
        return b.finish(y)
    return cast(y, dtype_name("preferred_element_type", preferred_element_type))
