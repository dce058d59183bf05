"""Enlarging images and volumes by whole factors.

The libraries' own resizers disagree on kernels and edges, and lack some. With a whole factor there
are only `factor` sets of weights, so each axis is one product of its windows with a small matrix.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from keras import ops

from transom.geometry.arguments import option
from transom.legacy.arguments import channels_first, check_rank, tensor
from transom.legacy.native.base import Tensor
from transom.legacy.shapes import repeat_elements
from transom.legacy.symbolic import node
from transom.ops.patches import patches


def _cubic(d: np.ndarray, b: float, c: float) -> np.ndarray:
    """Mitchell and Netravali's family of cubics, times 6."""
    near = [12 - 9 * b - 6 * c, -18 + 12 * b + 6 * c, 0, 6 - 2 * b]
    far = [-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c]
    return np.where(d < 1, np.polyval(near, d), np.polyval(far, d))


#: For each interpolation, its radius and its weight at a distance, up to a constant.
_KERNELS: dict[str, tuple[float, Callable[[np.ndarray], np.ndarray]]] = {
    "bilinear": (1, lambda d: 1 - d),
    # TensorFlow reads this one from a table with 1024 entries a pixel.
    "bicubic": (2, lambda d: _cubic(np.round(d * 1024) / 1024, 0, 0.5)),
    "mitchellcubic": (2, lambda d: _cubic(d, 1 / 3, 1 / 3)),
    "gaussian": (1.5, lambda d: np.exp(-2 * d * d)),
    "lanczos3": (3, lambda d: np.sinc(d) * np.sinc(d / 3)),
    "lanczos5": (5, lambda d: np.sinc(d) * np.sinc(d / 5)),
}


def _factor(name: str, value: Any) -> int:
    if not isinstance(value, Real) or value < 1 or value % 1:
        raise ValueError(
            f"{name}={value!r} is not a positive whole number. For any other size, use "
            "keras.ops.image.resize."
        )
    return int(float(value))


def _interpolate(x: Tensor, factor: int, axis: int, interpolation: str) -> Tensor:
    radius, kernel = _KERNELS[interpolation]
    reach = math.ceil(radius)
    centres = (np.arange(factor) + 0.5) / factor - 0.5  # Of the new pixels within an old one.
    distances = np.abs(np.arange(-reach, reach + 1)[:, None] - centres)
    weights = tensor(np.where(distances < radius, kernel(distances), 0), "float32")

    def spread(rows: Tensor) -> Tensor:
        return ops.matmul(patches(rows, 2 * reach + 1, layout="...W", padding="same"), weights)

    x = ops.moveaxis(x, axis, -1)
    *others, length = ops.shape(x)
    # Dividing by the weights that fell inside keeps the brightness at the edges.
    y = spread(x) / spread(ops.ones((length,), "float32"))
    return ops.moveaxis(ops.reshape(y, (*others, length * factor)), -1, axis)


def _enlarge(x: Tensor, factors: dict[str, Any], data_format: str, interpolation: str) -> Tensor:
    x = tensor(x, None if interpolation == "nearest" else "float32")
    check_rank("x", x, len(factors) + 2)
    for axis, (name, value) in enumerate(factors.items(), 2 if channels_first(data_format) else 1):
        if interpolation in _KERNELS:
            x = _interpolate(x, _factor(name, value), axis, interpolation)
        else:  # The area of a new pixel lies within one old pixel, its nearest.
            x = repeat_elements(x, _factor(name, value), axis)
    return x


@node
def resize_images(
    x: Tensor,
    height_factor: int,
    width_factor: int,
    data_format: str,
    interpolation: str = "nearest",
) -> Tensor:
    """Enlarge a batch of images, with pixel centres at half-integers as in `tf.image.resize`.

    `interpolation` is "nearest", which keeps the dtype, or one that gives float32: "area",
    "bilinear", "bicubic", "mitchellcubic", "gaussian", "lanczos3" or "lanczos5".
    """
    interpolation = option("interpolation", interpolation, ("nearest", "area", *_KERNELS))
    factors = {"height_factor": height_factor, "width_factor": width_factor}
    return _enlarge(x, factors, data_format, interpolation)


@node
def resize_volumes(
    x: Tensor, depth_factor: int, height_factor: int, width_factor: int, data_format: str
) -> Tensor:
    """Enlarge a batch of volumes by repeating each voxel."""
    factors = {
        "depth_factor": depth_factor,
        "height_factor": height_factor,
        "width_factor": width_factor,
    }
    return _enlarge(x, factors, data_format, "nearest")
