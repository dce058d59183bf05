"""Matrix products at any rank, and the bias that follows one."""

import math
from numbers import Integral
from typing import Any

from keras import ops

from transom.legacy.arguments import alike, channels_first, check_rank, differ
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import node


@node
def dot(x: Tensor, y: Tensor) -> Tensor:
    """Sum over the last axis of `x` and the last but one of `y`, as `numpy.dot` does."""
    x, y = alike(x, y)
    check_rank("y", y, 2, or_more=True)
    check_rank("x", x, 2 if len(y.shape) == 2 else 1, or_more=True)
    _check_summed(x, y, len(x.shape) - 1, len(y.shape) - 2)
    if len(x.shape) == len(y.shape) == 2:
        return ops.matmul(x, y)  # This one takes sparse matrices.
    return ops.tensordot(x, y, [[len(x.shape) - 1], [len(y.shape) - 2]])


@node
def batch_dot(x: Tensor, y: Tensor, axes: Any = None) -> Tensor:
    """For each example, sum over one axis of `x` and one of `y`.

    The result has the batch axis, the other axes of `x`, then those of `y`; or, with no others,
    shape `(batch, 1)`. `axes` is a pair, or one integer for both. By default they are the last of
    `x` and the last but one of `y`, or its last if it is a matrix.
    """
    x, y = alike(x, y)
    check_rank("x", x, 2, or_more=True)
    check_rank("y", y, 2, or_more=True)
    if differ(x.shape[0], y.shape[0]):
        raise ValueError(
            f"x has shape {tuple(x.shape)} and y {tuple(y.shape)}, so their batch sizes differ. "
            "To multiply every example by the same y, use K.dot."
        )
    x_axis, y_axis = _summed_axes(axes, len(x.shape), len(y.shape))
    _check_summed(x, y, x_axis, y_axis)
    x, y = ops.moveaxis(x, x_axis, -1), ops.moveaxis(y, y_axis, 1)
    (batch, *rows, depth), (_, _, *columns) = ops.shape(x), ops.shape(y)
    product = ops.matmul(
        ops.reshape(x, (batch, math.prod(rows), depth)),
        ops.reshape(y, (batch, depth, math.prod(columns))),
    )
    return ops.reshape(product, (batch, *(rows + columns or [1])))


def _summed_axes(axes: Any, x_rank: int, y_rank: int) -> tuple[int, int]:
    if axes is None:
        return x_rank - 1, max(y_rank - 2, 1)
    pair = tuple(axes) if isinstance(axes, (list, tuple)) else (axes, axes)
    if len(pair) != 2 or not all(
        isinstance(axis, Integral) and 0 < abs(int(axis)) < rank
        for axis, rank in zip(pair, (x_rank, y_rank))
    ):
        raise ValueError(
            f"axes={axes} does not name one axis of x (rank {x_rank}) and one of y (rank "
            f"{y_rank}). Give an integer or a pair, other than the batch axis 0."
        )
    return int(pair[0]) % x_rank, int(pair[1]) % y_rank


def _check_summed(x: Tensor, y: Tensor, x_axis: int, y_axis: int) -> None:
    if differ(x.shape[x_axis], y.shape[y_axis]):
        raise ValueError(
            f"Axis {x_axis} of x, of shape {tuple(x.shape)}, is summed with axis {y_axis} of y, of "
            f"shape {tuple(y.shape)}, but their sizes differ. Sum other axes, or transpose one."
        )


@node
def bias_add(x: Tensor, bias: Tensor, data_format: str | None = None) -> Tensor:
    """Add a bias for each channel, or one for each element of an example."""
    x, bias = alike(x, bias)
    first, rank = channels_first(data_format), len(x.shape)
    if len(bias.shape) not in (1, rank - 1):
        raise ValueError(
            f"bias has shape {tuple(bias.shape)}, but x has {rank} axes. Give a vector, or a bias "
            f"with {rank - 1} axes."
        )
    if len(bias.shape) == 1 and differ(bias.shape[0], x.shape[1 if first else -1]):
        raise ValueError(
            f"bias has {bias.shape[0]} elements, but x has shape {tuple(x.shape)} with its "
            f"channels {'first' if first else 'last'}. Give one for each, or set data_format."
        )
    if first:  # Keras 2 reshaped a full bias rather than transpose it; old weights rely on that.
        *spatial, channels = ops.shape(bias)
        bias = ops.reshape(bias, (channels, *(spatial or [1] * (rank - 2))))
    return x + bias
