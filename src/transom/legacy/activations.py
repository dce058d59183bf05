"""Activation functions."""

from contextlib import suppress
from numbers import Integral
from typing import Any

from keras import ops

from transom.legacy.arguments import check_rank, dtype_of, is_tensor, tensor
from transom.legacy.elementwise import clip, minimum
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import node


def _remembering(logits: Tensor, output: Tensor) -> Tensor:
    """Let a crossentropy of `output` use `logits`, and so keep its gradient when saturated."""
    with suppress(AttributeError):  # NumPy's arrays take neither attribute, and JAX's only one.
        output._keras_logits = logits
        output._logits_writes = native.writes(logits)
    return output


def logits_of(output: Tensor) -> Tensor | None:
    """What `output` is the sigmoid or softmax of, if this module or Keras has noted it."""
    logits = getattr(output, "_keras_logits", None)
    if logits is None:
        return None
    # On PyTorch, `output /= 2` keeps the note, which is then no longer true.
    writes = native.writes(logits)
    changed = native.writes(output) or getattr(output, "_logits_writes", writes) != writes
    return None if changed else logits


@node
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    x = tensor(x)
    return _remembering(x, ops.sigmoid(x))


@node
def softmax(x: Tensor, axis: Any = -1) -> Tensor:
    """Probabilities along one axis or several, of a tensor that has at least two."""
    x = tensor(x)
    check_rank("x", x, 2, or_more=True)
    if isinstance(axis, Integral):
        return _remembering(x, ops.softmax(x, int(axis)))
    return _remembering(x, ops.exp(x - ops.logsumexp(x, tuple(axis), keepdims=True)))


@node
def relu(x: Tensor, alpha: Any = 0.0, max_value: Any = None, threshold: Any = 0.0) -> Tensor:
    """`x` up to `max_value` above `threshold`, and `alpha * (x - threshold)` below it."""
    x = tensor(x)
    leaks = not (isinstance(alpha, (int, float)) and alpha == 0)
    slope, at_zero = tensor(alpha, dtype_of(x)), not is_tensor(threshold) and threshold == 0
    threshold = tensor(threshold, dtype_of(x)) if is_tensor(threshold) else threshold
    if leaks and at_zero and max_value is None:
        return ops.where(x > 0, x, slope * x)
    above = ops.relu(x) if at_zero else x * ops.cast(x > threshold, dtype_of(x))
    if at_zero and isinstance(max_value, (int, float)) and max_value == 6:
        above = minimum(max_value, above)  # TensorFlow's relu6 is already flat at 6.
    elif max_value is not None:
        above = clip(above, 0, max_value)
    return above - slope * ops.relu(threshold - x) if leaks else above


@node
def elu(x: Tensor, alpha: Any = 1.0) -> Tensor:
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""
    x = tensor(x)
    return ops.where(x > 0, x, tensor(alpha, dtype_of(x)) * ops.expm1(minimum(x, 0)))


@node
def hard_sigmoid(x: Tensor) -> Tensor:
    """`0.2 * x + 0.5`, clipped to [0, 1]. The slope of Keras 3's is 1/6."""
    return clip(tensor(x) * 0.2 + 0.5, 0, 1)


@node
def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`."""
    return ops.softplus(tensor(x))


@node
def softsign(x: Tensor) -> Tensor:
    """`x / (1 + abs(x))`."""
    return ops.softsign(tensor(x))


@node
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return ops.tanh(tensor(x))
