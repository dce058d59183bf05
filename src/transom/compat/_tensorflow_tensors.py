"""Tensors that TensorFlow's own functions take and Transom's operations do not.

These have an unknown rank, a quantized dtype, or sizes that only the running graph knows.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any


def _is_tensor(x: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(x, tf.Tensor | tf.Variable)


def with_rank(x: Any, rank: int) -> Any:
    """`x`, declared to have `rank` axes if a graph does not know how many it has."""
    if not _is_tensor(x) or x.shape.rank is not None:
        return x
    return sys.modules["tensorflow"].ensure_shape(x, [None] * rank)


def is_quantized(x: Any) -> bool:
    return _is_tensor(x) and x.dtype.is_quantized


def on_stored_integers(function: Callable[[Any], Any], x: Any) -> Any:
    """Apply `function` to the integers of a quantized tensor, and round, a half to even."""
    tf = sys.modules["tensorflow"]
    storage = x.dtype.name.removeprefix("q")
    y = function(tf.cast(tf.bitcast(x, storage), "float64"))
    return tf.bitcast(tf.cast(tf.round(y), storage), x.dtype)


def is_open_shape(shape: Any) -> bool:
    """Whether `shape` is a vector or a list of sizes, of which a graph has yet to compute some."""
    entries = shape if isinstance(shape, list | tuple) else [shape]
    return any(
        _is_tensor(size) and sys.modules["tensorflow"].get_static_value(size) is None
        for size in entries
    )


def known_sizes(shape: Any) -> tuple[int | None, ...]:
    """An open shape with `None` for each size that the graph does not know; `()` if no length."""
    # Of the public functions, only those that take a shape trace its sizes to their origins.
    inferred = sys.modules["tensorflow"].fill(shape, 0).shape
    return () if inferred.rank is None else tuple(inferred)


def with_last_sizes(shape: Any, sizes: Sequence[int], dtype: str) -> Any:
    """An open shape as a vector of `dtype`, with `sizes` in place of its last ones."""
    tf = sys.modules["tensorflow"]
    return tf.concat([tf.cast(shape[: -len(sizes)], dtype), tf.constant(sizes, dtype)], 0)
