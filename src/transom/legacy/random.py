"""Random tensors.

Without a seed, each call draws anew, in compiled code too. A seed fixes the draw, except in a layer
that is training: there it starts a stream, or `dropout(x, 0.5, seed=1)` would keep one mask.
"""

from functools import partial
from typing import Any

import keras
from keras import ops

from transom.legacy import scopes
from transom.legacy.arguments import dtype_name, dtype_of, full_shape, is_tensor, sizes, tensor
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import node
from transom.legacy.variables import initialized


class _Fresh(keras.random.SeedGenerator):
    """A source of seeds for `keras.random` that has no variable, so needs no layer to own it."""

    def __init__(self, seed: int | None) -> None:
        self.seed = seed

    def next(self, ordered: bool = True) -> Tensor:
        return native.fresh_seed(self.seed)


def _source(seed: Any) -> Any:
    if isinstance(seed, keras.random.SeedGenerator):
        return seed
    if seed is None:
        return _Fresh(None)
    training = scopes.training()
    return _Fresh(int(seed)) if is_tensor(training) or training else int(seed)


def _scaled(draw: Any, shape: Any, offset: Any, scale: Any, dtype: Any, seed: Any) -> Tensor:
    """Scaling here lets `offset` and `scale` be tensors, and have gradients."""
    dtype = native.held(dtype_name(dtype))
    unit = draw(full_shape("shape", shape), dtype=dtype, seed=_source(seed))
    return unit * tensor(scale, dtype) + tensor(offset, dtype)


@node
def random_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    """Draw from a normal distribution."""
    return _scaled(keras.random.normal, shape, mean, stddev, dtype, seed)


@node
def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    """Draw from a normal distribution, within two standard deviations of its mean."""
    return _scaled(_truncated, shape, mean, stddev, dtype, seed)


def _truncated(shape: Any, dtype: str, seed: Any) -> Tensor:
    # On PyTorch, Keras tries four draws, and keeps a stray one four times in a million.
    return ops.clip(keras.random.truncated_normal(shape, dtype=dtype, seed=seed), -2, 2)


@node
def random_uniform(
    shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    """Draw evenly from `[minval, maxval)`, also for an integer `dtype`."""
    dtype = dtype_name(dtype)
    if "int" in dtype:
        low, high = sizes("minval and maxval", [minval, maxval])
        shape, dtype = full_shape("shape", shape), native.held(dtype)
        return keras.random.randint(shape, low, high, dtype, _source(seed))
    span = tensor(maxval, dtype) - tensor(minval, dtype)
    return _scaled(keras.random.uniform, shape, minval, span, dtype, seed)


@node
def random_bernoulli(shape: Any, p: Any = 0.0, dtype: Any = None, seed: Any = None) -> Tensor:
    """Draw 1 with probability `p`, else 0."""
    draws = random_uniform(shape, dtype="float32", seed=seed)
    return tensor(draws < tensor(p, "float32"), dtype_name(dtype))


def random_binomial(shape: Any, p: Any = 0.0, dtype: Any = None, seed: Any = None) -> Tensor:
    """The older name of `random_bernoulli`."""
    return random_bernoulli(shape, p, dtype, seed)


@node
def dropout(x: Tensor, level: Any, noise_shape: Any = None, seed: Any = None) -> Tensor:
    """Zero a fraction `level` of `x` and scale up the rest, whether training or not.

    The mask has `noise_shape`, in which None stands for the size of that axis of `x`.
    """
    x = tensor(x)
    if not is_tensor(level) and not 0 <= level < 1:
        raise ValueError(f"level={level} is the fraction to drop. Give one in [0, 1).")
    shape = ops.shape(x)
    if noise_shape is not None:
        noise = sizes("noise_shape", noise_shape)
        shape = [shape[i - len(noise)] if n is None else n for i, n in enumerate(noise)]
    keep = random_uniform(shape, dtype="float32", seed=seed) >= tensor(level, "float32")
    return ops.where(keep, x / (1 - tensor(level, dtype_of(x))), 0)


def random_normal_variable(
    shape: Any, mean: Any, scale: Any, dtype: Any = None, name: str | None = None, seed: Any = None
) -> Tensor:
    """A variable that starts from `random_normal`."""
    draw = partial(random_normal, mean=mean, stddev=scale, seed=seed)
    return initialized(draw, shape, dtype, name)


def random_uniform_variable(
    shape: Any, low: Any, high: Any, dtype: Any = None, name: str | None = None, seed: Any = None
) -> Tensor:
    """A variable that starts from `random_uniform`."""
    draw = partial(random_uniform, minval=low, maxval=high, seed=seed)
    return initialized(draw, shape, dtype, name)
