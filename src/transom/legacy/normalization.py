"""Normalisation."""

import math
from collections.abc import Iterable
from typing import Any

from keras import ops

from transom.legacy import reductions
from transom.legacy.arguments import dtype_of, sizes, tensor
from transom.legacy.elementwise import maximum
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import node


@node
def l2_normalize(x: Tensor, axis: Any = None) -> Tensor:
    """Scale to unit length along `axis`, by default over all elements."""
    x = tensor(x)
    return x * ops.rsqrt(maximum(reductions.sum(x * x, axis, keepdims=True), 1e-12))


@node
def batch_normalization(
    x: Tensor,
    mean: Tensor,
    var: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    axis: int = -1,
    epsilon: float = 0.001,
) -> Tensor:
    """`(x - mean) / sqrt(var + epsilon) * gamma + beta`.

    The four broadcast against `x`, except that for images a vector lies along `axis`. As in
    Keras 2, channels-last images give `mean` and `var` no gradient.
    """
    x, mean, var = tensor(x), tensor(mean), tensor(var)
    if len(x.shape) == 4 and axis in (3, -1) and math.prod(mean.shape[:-1]) == 1:
        mean, var = ops.stop_gradient(mean), ops.stop_gradient(var)
    parameters = [None if p is None else tensor(p) for p in (mean, var, beta, gamma)]
    if len(x.shape) == 4 and axis in (1, -3):
        parameters = [p if p is None or len(p.shape) != 1 else p[:, None, None] for p in parameters]
    return _normalized(x, parameters, epsilon)


def _normalized(x: Tensor, parameters: list[Any], epsilon: float) -> Tensor:
    dtype = _statistics_dtype(x)
    mean, var, beta, gamma = (None if p is None else ops.cast(p, dtype) for p in parameters)
    scale = ops.rsqrt(ops.add(var, epsilon))
    y = (ops.cast(x, dtype) - mean) * (scale if gamma is None else scale * gamma)
    return ops.cast(y if beta is None else y + beta, dtype_of(x))


@node
def normalize_batch_in_training(
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    reduction_axes: Iterable[int],
    epsilon: float = 0.001,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise by the batch's own statistics; return the result, the mean and the variance.

    As in Keras 2, the variance returned for axes `[0, 1, 2]` of images has Bessel's correction.
    """
    x = tensor(x)
    axes = tuple([axis % len(x.shape) for axis in sizes("reduction_axes", reduction_axes)])
    wide = ops.cast(x, _statistics_dtype(x))
    mean, var = ops.mean(wide, axes, keepdims=True), ops.var(wide, axes, keepdims=True)
    kept = ops.shape(mean)
    beta, gamma = (None if p is None else ops.reshape(tensor(p), kept) for p in (beta, gamma))
    y = _normalized(x, [mean, var, beta, gamma], epsilon)
    if len(x.shape) == 4 and axes == (0, 1, 2):
        count = ops.sum(ops.ones_like(wide[..., 0]))
        var = var * count / ops.maximum(count - 1, 1)
    return y, ops.squeeze(mean, axes), ops.squeeze(var, axes)


def _statistics_dtype(x: Tensor) -> str:
    return "float64" if dtype_of(x) == "float64" else "float32"
