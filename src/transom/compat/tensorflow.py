"""The sliding-window functions of `tf.nn` and `tf.image`, on any supported array.

`name` is accepted and unused. Strides and dilations may go together in every function.
"""

from typing import Any, NamedTuple

from transom.backends import backend_of
from transom.compat._shared import (
    describe,
    dtype_name,
    in_keras,
    of_keras,
    run,
    run_depthwise,
    shape_of,
)
from transom.compat._tensorflow_tensors import is_quantized, on_stored_integers, with_rank
from transom.conventions import tensorflow as convention
from transom.conventions.operation import Shapes
from transom.conventions.settings import constant, switch
from transom.geometry.arguments import option, show
from transom.geometry.sizes import product
from transom.lowering.axes import along
from transom.ops import pooling
from transom.ops.canonical import ArrayT

__all__ = [
    "avg_pool",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "conv_transpose",
    "convolution",
    "depthwise_conv2d",
    "extract_patches",
    "extract_volume_patches",
    "max_pool",
    "max_pool_with_argmax",
    "separable_conv2d",
]


class MaxPoolWithArgmax(NamedTuple):
    output: Any
    argmax: Any


def extract_patches(
    images: ArrayT,
    sizes: Any = None,
    strides: Any = None,
    rates: Any = None,
    padding: str | None = None,
    name: str | None = None,
    *,
    ksizes: Any = None,
) -> ArrayT:
    """Cut NHWC images into patches of (batch, rows, columns, taps * channels).

    `ksizes` is the name that `sizes` had in TensorFlow 1.
    """
    images = with_rank(images, 4)
    shapes, layout = describe("images", images, 2, False)
    return run(convention.patches(shapes, strides, padding, sizes, rates, ksizes), images, layout)


def extract_volume_patches(
    input: ArrayT, ksizes: Any, strides: Any, padding: str, name: str | None = None
) -> ArrayT:
    """Cut NDHWC volumes into patches of (batch, planes, rows, columns, taps * channels)."""
    input = with_rank(input, 5)
    shapes, layout = describe("input", input, 3, False)
    return run(convention.patches(shapes, strides, padding, ksizes=ksizes), input, layout)


def convolution(
    input: ArrayT,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> ArrayT:
    """Convolve with `filters` of (*window, inputs // groups, outputs), under any batch axes.

    Examples:
        >>> convolution(np.ones((1, 4, 1)), np.ones((3, 1, 1)), 2, "SAME")[0, :, 0]
        array([3., 2.])
    """
    rank = len(shape_of("filters", filters)) - 2
    return _conv(rank, input, filters, strides, padding, data_format, dilations)


def conv1d(
    input: ArrayT,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> ArrayT:
    """`convolution` over one spatial axis."""
    return _conv(1, input, filters, stride, padding, data_format, dilations)


def conv2d(
    input: ArrayT,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> ArrayT:
    """`convolution` over two spatial axes."""
    return _conv(2, input, filters, strides, padding, data_format, dilations)


def conv3d(
    input: ArrayT,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> ArrayT:
    """`convolution` over three spatial axes."""
    return _conv(3, input, filters, strides, padding, data_format, dilations)


def depthwise_conv2d(
    input: ArrayT,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> ArrayT:
    """Convolve each channel by itself, with a `filter` of (H, W, channels, multiplier)."""
    shapes, layout = _describe(input, 2, data_format, filter)
    operation = convention.conv(shapes, strides, padding, data_format, dilations)
    return run_depthwise(operation, input, layout, filter, shapes)


def separable_conv2d(
    input: ArrayT,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> ArrayT:
    """`depthwise_conv2d`, then a convolution with the 1x1 `pointwise_filter`."""
    spread = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return _conv(2, spread, pointwise_filter, 1, "VALID", data_format, None)


def conv_transpose(
    input: ArrayT,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> ArrayT:
    """The adjoint of `convolution` for an input of `output_shape`.

    `filters` is (*window, outputs, inputs). Of `output_shape`, only the batch size may be traced.
    """
    return _conv_transpose(
        None, input, filters, output_shape, strides, padding, data_format, dilations
    )


def conv1d_transpose(
    input: ArrayT,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> ArrayT:
    """`conv_transpose` over one spatial axis."""
    return _conv_transpose(
        1, input, filters, output_shape, strides, padding, data_format, dilations
    )


def conv2d_transpose(
    input: ArrayT,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> ArrayT:
    """`conv_transpose` over two spatial axes."""
    return _conv_transpose(
        2, input, filters, output_shape, strides, padding, data_format, dilations
    )


def conv3d_transpose(
    input: ArrayT,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> ArrayT:
    """`conv_transpose` over three spatial axes."""
    return _conv_transpose(
        3, input, filters, output_shape, strides, padding, data_format, dilations
    )


def max_pool(
    input: ArrayT,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    name: str | None = None,
) -> ArrayT:
    """Window maxima. With an entry for every axis, `ksize` may span channels too."""
    shapes, layout = _describe(input, None, data_format)
    ksize, strides = constant("ksize", ksize), constant("strides", strides)
    if isinstance(ksize, tuple) and len(ksize) == len(layout) and ksize[layout.index("C")] != 1:
        padding = option("padding", padding, convention.PADDINGS)
        return pooling.max_pool(input, ksize, layout="*", stride=strides, padding=padding)
    return run(convention.max_pool(shapes, ksize, strides, padding, data_format), input, layout)


def avg_pool(
    input: ArrayT,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str | None = None,
    name: str | None = None,
) -> ArrayT:
    """Window means, in which padding does not count.

    A quantized tensor keeps its dtype: the means of its integers are rounded, a half to even.
    """
    if is_quantized(input):
        return on_stored_integers(
            lambda x: avg_pool(x, ksize, strides, padding, data_format), input
        )
    shapes, layout = _describe(input, None, data_format)
    return run(convention.avg_pool(shapes, ksize, strides, padding, data_format), input, layout)


def max_pool_with_argmax(
    input: ArrayT,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: Any = "int64",
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> MaxPoolWithArgmax:
    """Window maxima of NHWC images, and the index `(y * W + x) * C + c` of each."""
    if of_keras(input):
        return MaxPoolWithArgmax(*in_keras("tensorflow.max_pool_with_argmax", **locals()))
    if convention.is_channels_first(data_format, 2):
        raise ValueError(
            f"data_format={show(data_format)} has no indices in TensorFlow. Use 'NHWC'."
        )
    input = with_rank(input, 4)
    shapes, layout = describe("input", input, 2, False)
    dtype = option("output_dtype", dtype_name("output_dtype", output_dtype), ("int32", "int64"))
    operation = convention.max_pool(shapes, ksize, strides, padding)
    maxima, places = run(operation, input, layout, return_indices=True)
    b, places = backend_of("indices", places)
    found = places >= 0  # A window with no input element keeps its index of -1.
    if switch("include_batch_in_index", include_batch_in_index):
        places = places + along(b, b.arange(shapes.batch), 0, 4) * product(shapes.sizes)
    places = b.where(found, places * shapes.channels + b.arange(shapes.channels), -1)
    places = b.cast(places, b.widest_int if dtype == "int64" else dtype)
    return MaxPoolWithArgmax(maxima, b.finish(places))


def _describe(
    input: Any, rank: int | None, data_format: Any, filters: Any = None, batch_axes: Any = (1,)
) -> tuple[Shapes, str]:
    rank = len(shape_of("input", input)) - 2 if rank is None else rank
    first = convention.is_channels_first(data_format, rank)
    return describe("input", input, rank, first, filters, batch_axes)


def _conv(rank: int, input: Any, filters: Any, *settings: Any) -> Any:
    _, _, data_format, _ = settings
    shapes, layout = _describe(input, rank, data_format, filters, batch_axes=None)
    return run(convention.conv(shapes, *settings), input, layout, filters)


def _conv_transpose(rank: int | None, input: Any, filters: Any, *settings: Any) -> Any:
    _, _, _, data_format, _ = settings
    shapes, layout = _describe(input, rank, data_format, filters)
    return run(convention.conv_transpose(shapes, *settings), input, layout, filters)
