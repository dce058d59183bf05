"""Reductions along axes. `axis` is an integer, several, or None for all."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from transom.legacy.arguments import check_rank, dtype_of, sizes, tensor
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import node


def _reduce(reduce: Callable[..., Tensor], x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """Keep the dtype, which `keras.ops` widens for small integers."""
    axes = None if axis is None else sizes("axis", axis)
    if axes == ():  # PyTorch would read it as all axes.
        x, axes, keepdims = ops.expand_dims(x, 0), (0,), False
    return ops.cast(reduce(x, axis=axes, keepdims=keepdims), dtype_of(x))


def _numeric(x: Any) -> Tensor:
    x = tensor(x)
    return ops.cast(x, keras.config.floatx()) if dtype_of(x) == "bool" else x


def _floating(x: Any) -> Tensor:
    x = _numeric(x)
    if "int" in dtype_of(x):
        raise TypeError(
            f"x has dtype {dtype_of(x)}, which cannot hold its spread. Use K.cast_to_floatx(x)."
        )
    return x


def _summable(x: Any) -> Tensor:
    x = tensor(x)
    if dtype_of(x) == "bool":
        raise TypeError("x has dtype bool, which cannot hold its sum. Use K.cast_to_floatx(x).")
    return x


def _comparable(x: Any) -> Tensor:
    """Without -0.0, which a mask makes of a negative score, and `keras.ops` may rank below 0.0."""
    x = _numeric(x)
    return ops.where(ops.equal(x, 0), ops.zeros_like(x), x) if "float" in dtype_of(x) else x


def _integer_mean(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    total = ops.sum(x, axis, keepdims)
    count = ops.sum(ops.ones_like(x), axis, keepdims)
    return ops.sign(total) * (ops.abs(total) // count)


def _product(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    if axis is not None:  # PyTorch takes one axis at a time, so each must count from the front.
        axis = tuple([a + len(x.shape) if a < 0 else a for a in axis])
    return ops.prod(x, axis, keepdims)


@node
def mean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean. That of integers is an integer, rounded towards zero."""
    x = _numeric(x)
    return _reduce(_integer_mean if "int" in dtype_of(x) else ops.mean, x, axis, keepdims)


@node
def sum(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The sum."""
    return _reduce(ops.sum, _summable(x), axis, keepdims)


@node
def prod(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The product."""
    return _reduce(_product, tensor(x), axis, keepdims)


@node
def max(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The maximum."""
    return _reduce(ops.max, tensor(x), axis, keepdims)


@node
def min(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The minimum."""
    return _reduce(ops.min, tensor(x), axis, keepdims)


@node
def var(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The variance, without Bessel's correction."""
    return _reduce(ops.var, _floating(x), axis, keepdims)


@node
def std(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The standard deviation, without Bessel's correction."""
    return _reduce(ops.std, _floating(x), axis, keepdims)


@node
def logsumexp(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    return _reduce(ops.logsumexp, tensor(x), axis, keepdims)


@node
def any(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return _reduce(ops.any, tensor(x, "bool"), axis, keepdims)


@node
def all(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether all elements are nonzero."""
    return _reduce(ops.all, tensor(x, "bool"), axis, keepdims)


@node
def argmax(x: Tensor, axis: int = -1) -> Tensor:
    """The int64 index of the first maximum."""
    return tensor(ops.argmax(_comparable(x), 0 if axis is None else axis), "int64")


@node
def argmin(x: Tensor, axis: int = -1) -> Tensor:
    """The int64 index of the first minimum."""
    return tensor(ops.argmin(_comparable(x), 0 if axis is None else axis), "int64")


@node
def cumsum(x: Tensor, axis: int = 0) -> Tensor:
    """Running sums."""
    x = _summable(x)
    return ops.cast(ops.cumsum(x, axis), dtype_of(x))


@node
def cumprod(x: Tensor, axis: int = 0) -> Tensor:
    """Running products."""
    x = tensor(x)
    return ops.cast(ops.cumprod(x, axis), dtype_of(x))


@node
def in_top_k(predictions: Tensor, targets: Tensor, k: int) -> Tensor:
    """Whether each target is among the `k` best classes of its row, ties included.

    It is not if it is out of range, or if its row is not finite.
    """
    predictions = tensor(predictions)
    check_rank("predictions", predictions, 2)
    targets = tensor(targets, "int32")
    check_rank("targets", targets, 1)
    chosen = ops.equal(targets[:, None], ops.arange(ops.shape(predictions)[1]))
    score = ops.sum(ops.where(chosen, predictions, 0), -1, keepdims=True)
    better = ops.sum(ops.cast(predictions > score, "int32"), -1)
    return (better < k) & ops.any(chosen, -1) & ops.all(ops.isfinite(predictions), -1)
