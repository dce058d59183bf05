"""Rearranging, joining, repeating and padding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from transom.legacy.arguments import (
    alike,
    channels_first,
    check_rank,
    full_shape,
    is_tensor,
    size,
    sizes,
    tensor,
)
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import inline, node
from transom.legacy.tensors import is_sparse, to_dense


@inline
def reshape(x: Tensor, shape: Any) -> Tensor:
    """The same elements in another shape, in which one size may be -1."""
    return ops.reshape(tensor(x), full_shape("shape", shape))


@node
def flatten(x: Tensor) -> Tensor:
    """All elements along one axis."""
    return ops.reshape(tensor(x), (-1,))


@node
def batch_flatten(x: Tensor) -> Tensor:
    """A matrix with one row for each example."""
    x = tensor(x)
    batch, *rest = ops.shape(x)
    return ops.reshape(x, (batch, math.prod(rest)))


@node
def expand_dims(x: Tensor, axis: int = -1) -> Tensor:
    """Insert an axis of size 1."""
    return ops.expand_dims(tensor(x), axis)


@inline
def squeeze(x: Tensor, axis: int) -> Tensor:
    """Remove an axis of size 1."""
    x = tensor(x)
    if isinstance(x.shape[axis], int) and x.shape[axis] != 1:  # PyTorch would let it pass.
        raise ValueError(
            f"axis={axis} of x has size {x.shape[axis]}. Choose an axis of size 1, or slice x."
        )
    return ops.squeeze(x, axis)


@node
def transpose(x: Tensor) -> Tensor:
    """Reverse the order of the axes."""
    x = tensor(x)
    return ops.transpose(x, tuple(reversed(range(len(x.shape)))))


@node
def permute_dimensions(x: Tensor, pattern: Sequence[int]) -> Tensor:
    """Put the axes in the order of `pattern`."""
    return ops.transpose(tensor(x), sizes("pattern", pattern))


@node
def reverse(x: Tensor, axes: Any) -> Tensor:
    """Reverse the elements along one axis or several."""
    return ops.flip(tensor(x), sizes("axes", axes))


@node
def concatenate(tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
    """Join along an axis. The result is sparse only if all of `tensors` are."""
    if not all(map(is_sparse, tensors)):
        tensors = [to_dense(x) for x in tensors]
    return ops.concatenate(alike(*tensors), axis)


@node
def stack(x: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join along a new axis."""
    return ops.moveaxis(tensor(x), 0, axis) if is_tensor(x) else ops.stack(alike(*x), axis)


@node
def gather(reference: Tensor, indices: Tensor) -> Tensor:
    """The rows of `reference` at `indices`."""
    reference, indices = tensor(reference), tensor(indices)
    rows = native.known(indices)
    count = reference.shape[0]
    if rows is not None and isinstance(count, int) and ((rows < 0) | (rows >= count)).any():
        raise IndexError(
            f"indices run from {rows.min()} to {rows.max()}, but reference has {count} rows. "
            f"Keep them in [0, {count})."
        )
    return ops.take(reference, indices, axis=0)


@node
def slice(x: Tensor, start: Any, size: Any) -> Tensor:
    """The block of `x` that has its first corner at `start`. A size of -1 reaches the end."""
    x = tensor(x)
    starts = tuple(map(_position, ops.unstack(tensor(start)) if is_tensor(start) else start))
    lengths = sizes("size", size)
    if not len(starts) == len(lengths) == len(x.shape):
        raise ValueError(
            f"start={starts} and size={lengths} do not fit x, of shape {tuple(x.shape)}. Give "
            "each one entry for every axis."
        )
    lengths = tuple(
        total - first if isinstance(n, int) and n == -1 else n
        for first, n, total in zip(starts, lengths, ops.shape(x))
    )
    for first, n, total in zip(starts, lengths, x.shape):
        known = all(isinstance(value, int) for value in (first, n, total))
        if known and not 0 <= first <= first + n <= total:
            raise ValueError(
                f"start={starts} and size={lengths} reach outside x, of shape {tuple(x.shape)}. "
                "Move or shrink the block."
            )
    return ops.slice(x, starts, lengths)


def _position(value: Any) -> Any:
    """Like a size, except that under JAX's jit it may be computed from values."""
    traced = is_tensor(value) and native.known(tensor(value)) is None
    return tensor(value, "int32") if traced and native.tracing() else size("start", value)


@node
def tile(x: Tensor, n: Any) -> Tensor:
    """Repeat the whole of `x`, with one count in `n` for each axis."""
    x, counts = tensor(x), full_shape("n", n)
    if len(counts) != len(x.shape):
        raise ValueError(
            f"n={counts} has {len(counts)} counts, but x has {len(x.shape)} axes. Give one count "
            "for each axis, with 1 to leave it alone."
        )
    return ops.tile(x, counts)


@node
def repeat(x: Tensor, n: int) -> Tensor:
    """Turn `(batch, features)` into `(batch, n, features)`."""
    x = tensor(x)
    check_rank("x", x, 2)
    return tile(ops.expand_dims(x, 1), (1, n, 1))


@node
def repeat_elements(x: Tensor, rep: int, axis: int) -> Tensor:
    """Repeat each element `rep` times along an axis, as `numpy.repeat` does."""
    x, rep = tensor(x), size("rep", rep)
    # By tiling, which also takes a count or a length that is only known when the model runs.
    shape = list(ops.shape(x))
    shape[axis] = shape[axis] * rep
    after = axis % len(shape) + 1
    counts = [rep if i == after else 1 for i in range(len(shape) + 1)]
    return ops.reshape(ops.tile(ops.expand_dims(x, after), counts), tuple(shape))


@node
def temporal_padding(x: Tensor, padding: Any = (1, 1)) -> Tensor:
    """Add zeros before and after the steps of `(batch, time, features)`."""
    return _pad(x, [padding], 1, "channels_last")


@node
def spatial_2d_padding(
    x: Tensor, padding: Any = ((1, 1), (1, 1)), data_format: str | None = None
) -> Tensor:
    """Add zeros around the rows and columns of a batch of images."""
    return _pad(x, padding, 2, data_format)


@node
def spatial_3d_padding(
    x: Tensor, padding: Any = ((1, 1), (1, 1), (1, 1)), data_format: str | None = None
) -> Tensor:
    """Add zeros around the three spatial axes of a batch of volumes."""
    return _pad(x, padding, 3, data_format)


def _pad(x: Tensor, padding: Any, rank: int, data_format: str | None) -> Tensor:
    x = tensor(x)
    check_rank("x", x, rank + 2)
    pairs = [sizes("padding", pair) for pair in (padding if np.iterable(padding) else ())]
    negative = any(isinstance(n, int) and n < 0 for pair in pairs for n in pair)
    if negative or [len(pair) for pair in pairs] != [2] * rank:
        raise ValueError(
            f"padding={padding[0] if rank == 1 else padding} does not fit {rank} padded axes. "
            "Give each a pair (before, after) of counts that are not negative."
        )
    pairs.insert(0 if channels_first(data_format) else rank, (0, 0))
    return ops.pad(x, [(0, 0), *pairs])
