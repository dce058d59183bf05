"""Convolution and pooling, as calls of Transom's operations."""

import math
from typing import Any

import numpy as np
from keras import ops

from transom.conventions.operation import image_layout, spatial_letters
from transom.conventions.tensorflow import PADDINGS
from transom.geometry.arguments import option
from transom.geometry.sizes import known
from transom.legacy.arguments import alike, channels_first, check_rank, differ, sizes, tensor
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import inline
from transom.ops.convolution import conv, conv_transpose
from transom.ops.patches import patches
from transom.ops.pooling import avg_pool, max_pool


def _layout(x: Tensor, rank: int, data_format: str | None) -> tuple[str, str]:
    """Transom's layout for `x`, and its spatial letters."""
    check_rank("x", x, rank + 2)
    return image_layout(rank, channels_first(data_format)), spatial_letters(rank)


def _conv(
    rank: int, x: Any, kernel: Any, strides: Any, padding: str, data_format: Any, dilation: Any
) -> Tensor:
    x, kernel = alike(x, kernel)
    layout, spatial = _layout(x, rank, data_format)
    check_rank("kernel", kernel, rank + 2)
    # As in TensorFlow, a kernel with a fraction of the input's channels makes groups.
    channels, taken = x.shape[layout.index("C")], kernel.shape[-2]
    grouped = known(channels, taken) and channels % taken == 0
    return conv(
        x,
        kernel,
        layout=layout,
        kernel_layout=f"{spatial}IO",
        stride=strides,
        dilation=dilation,
        padding=option("padding", padding, (*PADDINGS, "causal") if rank == 1 else PADDINGS),
        groups=channels // taken if grouped else 1,
    )


@inline
def conv1d(
    x: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    """Convolve with a kernel `(width, in, out)`; `padding` may also be "causal"."""
    return _conv(1, x, kernel, strides, padding, data_format, dilation_rate)


@inline
def conv2d(
    x: Tensor,
    kernel: Tensor,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1),
) -> Tensor:
    """Convolve with a kernel `(height, width, in, out)`."""
    return _conv(2, x, kernel, strides, padding, data_format, dilation_rate)


@inline
def conv3d(
    x: Tensor,
    kernel: Tensor,
    strides: Any = (1, 1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1, 1),
) -> Tensor:
    """Convolve with a kernel `(depth, height, width, in, out)`."""
    return _conv(3, x, kernel, strides, padding, data_format, dilation_rate)


@inline
def depthwise_conv2d(
    x: Tensor,
    depthwise_kernel: Tensor,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1),
) -> Tensor:
    """Convolve each channel alone, with a kernel `(height, width, in, multiplier)`."""
    return _depthwise(2, x, depthwise_kernel, strides, padding, data_format, dilation_rate)


def _depthwise(
    rank: int, x: Any, kernel: Any, strides: Any, padding: str, data_format: Any, dilation: Any
) -> Tensor:
    x, kernel = alike(x, kernel)
    layout, _ = _layout(x, rank, data_format)
    check_rank("depthwise_kernel", kernel, rank + 2)
    *window, channels, multiplier = kernel.shape
    if differ(x.shape[layout.index("C")], channels):
        raise ValueError(
            f"depthwise_kernel is for {channels} channels, but x has shape {tuple(x.shape)} as "
            f"{layout}. Give a kernel (*window, channels, multiplier), or set data_format."
        )
    kernel = ops.reshape(kernel, (*window, 1, channels * multiplier))
    return _conv(rank, x, kernel, strides, padding, data_format, dilation)


@inline
def separable_conv1d(
    x: Tensor,
    depthwise_kernel: Tensor,
    pointwise_kernel: Tensor,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    """`separable_conv2d` for sequences."""
    x = _depthwise(1, x, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv1d(x, pointwise_kernel, data_format=data_format)


@inline
def separable_conv2d(
    x: Tensor,
    depthwise_kernel: Tensor,
    pointwise_kernel: Tensor,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1),
) -> Tensor:
    """`depthwise_conv2d`, then a convolution with a kernel `(1, 1, in * multiplier, out)`."""
    x = depthwise_conv2d(x, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv2d(x, pointwise_kernel, data_format=data_format)


@inline
def conv2d_transpose(
    x: Tensor,
    kernel: Tensor,
    output_shape: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1),
) -> Tensor:
    """The adjoint of `conv2d` on an input of `output_shape`; kernel `(height, width, out, in)`."""
    return _transposed(2, x, kernel, output_shape, strides, padding, data_format, dilation_rate)


@inline
def conv3d_transpose(
    x: Tensor,
    kernel: Tensor,
    output_shape: Any,
    strides: Any = (1, 1, 1),
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """`conv2d_transpose` for volumes."""
    return _transposed(3, x, kernel, output_shape, strides, padding, data_format, 1)


def _transposed(rank: int, x: Any, kernel: Any, output_shape: Any, *settings: Any) -> Tensor:
    strides, padding, data_format, dilation = settings
    x, kernel = alike(x, kernel)
    layout, spatial = _layout(x, rank, data_format)
    check_rank("kernel", kernel, rank + 2)
    shape = sizes("output_shape", output_shape)
    if len(shape) != rank + 2 or differ(shape[layout.index("C")], kernel.shape[-2]):
        raise ValueError(
            f"output_shape={shape} is not the shape of a result with {kernel.shape[-2]} channels. "
            f"Give {rank + 2} sizes, as {layout}."
        )
    return conv_transpose(
        x,
        kernel,
        layout=layout,
        kernel_layout=f"{spatial}OI",
        stride=strides,
        dilation=dilation,
        padding=option("padding", padding, PADDINGS),
        output_size=[shape[layout.index(axis)] for axis in spatial],
    )


def _pool(
    rank: int, x: Any, window: Any, strides: Any, padding: str, data_format: Any, mode: str
) -> Tensor:
    x = tensor(x)
    layout, _ = _layout(x, rank, data_format)
    pool = max_pool if option("pool_mode", mode, ("max", "avg")) == "max" else avg_pool
    return pool(
        x, window, layout=layout, stride=strides, padding=option("padding", padding, PADDINGS)
    )


@inline
def pool2d(
    x: Tensor,
    pool_size: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    pool_mode: str = "max",
) -> Tensor:
    """The "max" or "avg" of each window of a batch of images. Note the default stride of 1."""
    return _pool(2, x, pool_size, strides, padding, data_format, pool_mode)


@inline
def pool3d(
    x: Tensor,
    pool_size: Any,
    strides: Any = (1, 1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    pool_mode: str = "max",
) -> Tensor:
    """The "max" or "avg" of each window of a batch of volumes. Note the default stride of 1."""
    return _pool(3, x, pool_size, strides, padding, data_format, pool_mode)


@inline
def local_conv(
    inputs: Tensor,
    kernel: Tensor,
    kernel_size: Any,
    strides: Any,
    output_shape: Any,
    data_format: str | None = None,
) -> Tensor:
    """Convolve with other weights at each position: a kernel `(positions, features, filters)`.

    The positions run row by row through `output_shape`, which has a size for each spatial axis.
    """
    x, kernel = alike(inputs, kernel)
    grid = sizes("output_shape", output_shape)
    layout, spatial = _layout(x, len(grid), data_format)
    check_rank("kernel", kernel, 3)
    first = layout[1] == "C"
    # A kernel's features run through a window in the order of the input's own axes.
    features = f"C{spatial.lower()}" if first else f"{spatial.lower()}C"
    rows = patches(
        x, kernel_size, layout=layout, stride=strides, patch_layout=f"N{spatial}({features})"
    )
    rows = rows[(slice(None), *map(slice, grid))]
    needed = (math.prod(grid), rows.shape[-1])
    if any(map(differ, rows.shape[1:-1], grid)) or any(map(differ, kernel.shape, needed)):
        raise ValueError(
            f"kernel has shape {tuple(kernel.shape)} for an output of {grid}, but inputs has "
            f"{tuple(rows.shape[1:-1])} windows of {needed[1]} features there. Give a kernel "
            "(positions, features, filters) that matches."
        )
    y = ops.einsum("npf,pfo->npo", ops.reshape(rows, (-1, *kernel.shape[:2])), kernel)
    y = ops.reshape(y, (-1, *grid, kernel.shape[2]))
    return ops.moveaxis(y, -1, 1) if first else y


@inline
def local_conv1d(
    inputs: Tensor, kernel: Tensor, kernel_size: Any, strides: Any, data_format: str | None = None
) -> Tensor:
    """`local_conv` for sequences."""
    return local_conv(inputs, kernel, kernel_size, strides, np.shape(kernel)[:1], data_format)


@inline
def local_conv2d(
    inputs: Tensor,
    kernel: Tensor,
    kernel_size: Any,
    strides: Any,
    output_shape: Any,
    data_format: str | None = None,
) -> Tensor:
    """`local_conv` for images."""
    return local_conv(inputs, kernel, kernel_size, strides, output_shape, data_format)
