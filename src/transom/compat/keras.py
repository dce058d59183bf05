"""The sliding-window functions of `keras.ops`, and Keras's backend helpers, on any supported array.

`data_format=None` is Keras's own setting if Keras is loaded, and "channels_last" if not.
"""

import operator
import sys
from collections.abc import Sequence
from typing import Any

from transom.compat import torch as _torch
from transom.compat._shared import describe, run, run_depthwise
from transom.conventions import jax as _jax_convention
from transom.conventions import keras as convention
from transom.conventions import torch as _torch_convention
from transom.conventions.operation import Shapes
from transom.conventions.settings import constant, each_axis, number
from transom.geometry.arguments import show
from transom.geometry.axis import Bins
from transom.geometry.padding import reach_of
from transom.geometry.window import Window
from transom.ops import pooling
from transom.ops.canonical import ArrayT

__all__ = [
    "adaptive_average_pool",
    "adaptive_max_pool",
    "average_pool",
    "canonicalize_axis",
    "compute_adaptive_pooling_window_sizes",
    "compute_conv_transpose_output_shape",
    "compute_conv_transpose_padding_args_for_jax",
    "compute_conv_transpose_padding_args_for_torch",
    "conv",
    "conv_transpose",
    "depthwise_conv",
    "extract_patches",
    "fold",
    "max_pool",
    "separable_conv",
    "slice_along_axis",
    "standardize_axis_for_numpy",
    "to_tuple_or_list",
    "unfold",
]


def conv(
    inputs: ArrayT,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> ArrayT:
    """Convolve with a `kernel` of (*window, inputs // groups, outputs)."""
    shapes, layout = _describe(inputs, data_format, kernel)
    operation = convention.conv(shapes, strides, padding, dilation_rate=dilation_rate)
    return run(operation, inputs, layout, kernel)


def depthwise_conv(
    inputs: ArrayT,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> ArrayT:
    """Convolve each channel by itself, with a `kernel` of (*window, channels, multiplier)."""
    shapes, layout = _describe(inputs, data_format, kernel)
    operation = convention.conv(shapes, strides, padding, dilation_rate=dilation_rate, groups=1)
    return run_depthwise(operation, inputs, layout, kernel, shapes)


def separable_conv(
    inputs: ArrayT,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> ArrayT:
    """`depthwise_conv`, then a convolution with `pointwise_kernel`."""
    spread = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(spread, pointwise_kernel, 1, "valid", data_format, dilation_rate)


def conv_transpose(
    inputs: ArrayT,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> ArrayT:
    """Transposed convolution, with a `kernel` of (*window, outputs, inputs).

    Examples:
        >>> conv_transpose(np.ones((1, 2, 1)), np.ones((3, 1, 1)), 2, "same")[0, :, 0]
        array([1., 1., 2., 1.])
    """
    shapes, layout = _describe(inputs, data_format, kernel)
    settings = strides, padding, output_padding, None, dilation_rate
    return run(convention.conv_transpose(shapes, *settings), inputs, layout, kernel)


def max_pool(
    inputs: ArrayT,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> ArrayT:
    """Window maxima."""
    shapes, layout = _describe(inputs, data_format)
    return run(convention.max_pool(shapes, pool_size, strides, padding), inputs, layout)


def average_pool(
    inputs: ArrayT,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> ArrayT:
    """Window means, in which padding does not count."""
    shapes, layout = _describe(inputs, data_format)
    return run(convention.avg_pool(shapes, pool_size, strides, padding), inputs, layout)


def adaptive_average_pool(
    inputs: ArrayT, output_size: Any, data_format: str | None = None
) -> ArrayT:
    """The means of `output_size` bins along each spatial axis."""
    _, layout = _describe(inputs, data_format)
    return pooling.adaptive_avg_pool(inputs, constant("output_size", output_size), layout=layout)


def adaptive_max_pool(inputs: ArrayT, output_size: Any, data_format: str | None = None) -> ArrayT:
    """The maxima of `output_size` bins along each spatial axis."""
    _, layout = _describe(inputs, data_format)
    return pooling.adaptive_max_pool(inputs, constant("output_size", output_size), layout=layout)


def unfold(
    x: ArrayT, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> ArrayT:
    """Cut NCHW images into columns of (batch, channels * taps, positions)."""
    return _torch.unfold(x, kernel_size, dilation, padding, stride)


def fold(
    x: ArrayT,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> ArrayT:
    """Sum the columns of `unfold` back into NCHW images of `output_size`."""
    return _torch.fold(x, output_size, kernel_size, dilation, padding, stride)


def extract_patches(
    images: ArrayT,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> ArrayT:
    """Cut images, or volumes if `size` has three entries, into patches of taps * channels."""
    size, first = constant("size", size), _is_channels_first(data_format)
    rank = 3 if isinstance(size, tuple) and len(size) == 3 else 2
    shapes, layout = describe("images", images, rank, first, batch_axes=(1, 0))
    data_format = "channels_first" if first else "channels_last"
    operation = convention.patches(shapes, size, strides, dilation_rate, padding, data_format)
    return run(operation, images, layout)


def compute_conv_transpose_output_shape(
    input_shape: Sequence[Any],
    kernel_size: Any,
    filters: int,
    strides: Any,
    padding: str,
    output_padding: Any = None,
    data_format: str = "channels_last",
    dilation_rate: Any = 1,
) -> list[Any]:
    """The shape of `conv_transpose`'s result, with `None` where the input's size is `None`.

    Examples:
        >>> compute_conv_transpose_output_shape((None, 5, None, 3), (3, 3), 8, 2, "same")
        [None, 10, None, 8]
    """
    batch, *rest = input_shape
    first = convention.is_channels_first(data_format)
    size = each_axis("kernel_size", kernel_size, len(rest) - 1)
    window = convention.transposed_window(size, strides, padding, output_padding, dilation_rate)
    crop: Any = window.padding
    sizes = [
        None if n is None else reach_of(n, stride, extent) - sum(pair)
        for n, stride, extent, pair in zip(rest[first:], window.stride, window.extent, crop)
    ]
    return [batch, filters, *sizes] if first else [batch, *sizes, filters]


def compute_conv_transpose_padding_args_for_jax(
    input_shape: Sequence[Any],
    kernel_shape: Sequence[int],
    strides: Any,
    padding: str,
    output_padding: Any,
    dilation_rate: Any,
) -> list[tuple[int, int]]:
    """The `padding` that makes `jax.lax.conv_transpose` agree with Keras."""
    window = _window(input_shape, kernel_shape, strides, padding, output_padding, dilation_rate)
    return _jax_convention.transposed_padding(window)


def compute_conv_transpose_padding_args_for_torch(
    input_shape: Sequence[Any],
    kernel_shape: Sequence[int],
    strides: Any,
    padding: str,
    output_padding: Any,
    dilation_rate: Any,
) -> tuple[list[int], list[int]]:
    """The `padding` and `output_padding` that make PyTorch's transposed convolution agree.

    Raises:
        ValueError: If none do. Keras's helper then returns some that shift the result.
    """
    window = _window(input_shape, kernel_shape, strides, padding, output_padding, dilation_rate)
    exact = _torch_convention.transposed_padding(window)
    if exact is None:
        raise ValueError(
            f"padding={show(padding)} with strides={show(strides)}, output_padding="
            f"{show(output_padding)} and a window of {window.shape} crops {list(window.padding)} "
            "from the full result, which PyTorch's padding and output_padding cannot express. "
            "Use transom.translate('conv_transpose', 'keras', 'torch', ...), which adds the crop."
        )
    return exact


def compute_adaptive_pooling_window_sizes(input_dim: int, output_dim: int) -> tuple[int, int]:
    """The two lengths that an adaptive bin can have."""
    bins = Bins("", number("input_dim", input_dim, 0), number("output_dim", output_dim))
    _, shorter = bins.bounds(0)
    return shorter, shorter + 1


def canonicalize_axis(axis: int, num_dims: int) -> int:
    """Count an axis from the front."""
    index = operator.index(axis)
    if index not in range(-num_dims, num_dims):
        raise ValueError(
            f"axis {index} is out of bounds for an array with dimension {num_dims}. "
            f"Use an axis from {-num_dims} to {num_dims - 1}."
        )
    return index % num_dims


def standardize_axis_for_numpy(axis: Any) -> Any:
    """Turn a list of axes into the tuple that NumPy wants; anything else passes."""
    return (*axis,) if isinstance(axis, list) else axis


def to_tuple_or_list(value: Any) -> Any:
    """Wrap an integer in a tuple, and turn an array into a list; `None` passes."""
    if hasattr(value, "dtype"):
        read = constant("value", value)
        value = list(read) if isinstance(read, tuple) else read
    if isinstance(value, int):
        return (value,)
    if value is None or isinstance(value, tuple | list):
        return value
    raise ValueError(f"value={show(value)} must be an integer, tuple or list. Pass one, or None.")


def slice_along_axis(
    x: Any, start: int | None = 0, stop: int | None = None, step: int | None = 1, axis: int = 0
) -> Any:
    """`x[start:stop:step]` along `axis`."""
    before = (slice(None),) * canonicalize_axis(axis, len(x.shape))
    return x[(*before, slice(start, stop, step), ...)]


def _is_channels_first(data_format: str | None) -> bool:
    if data_format is None and sys.modules.get("keras") is not None:
        data_format = sys.modules["keras"].config.image_data_format()
    return convention.is_channels_first(data_format)


def _describe(inputs: Any, data_format: str | None, kernel: Any = None) -> tuple[Shapes, str]:
    return describe("inputs", inputs, None, _is_channels_first(data_format), kernel)


def _window(input_shape: Sequence[Any], kernel_shape: Sequence[int], *settings: Any) -> Window:
    shapes = Shapes((None,) * (len(input_shape) - 2), kernel=tuple(kernel_shape))
    size = shapes.window(convention.kernel_layout("conv_transpose", shapes.rank))
    return convention.transposed_window(size, *settings)
