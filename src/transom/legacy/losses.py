"""Crossentropies.

Given the very result of a sigmoid or softmax, each works from its logits rather than clip it.
"""

import math
import warnings
from typing import Any

import keras
from keras import ops

from transom.geometry.sizes import same_shape
from transom.legacy import scopes
from transom.legacy.activations import logits_of
from transom.legacy.arguments import differ, dtype_of, tensor
from transom.legacy.elementwise import clip, pow
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import node


def _prediction(output: Any, from_logits: bool) -> tuple[Tensor, bool]:
    """The tensor to work from, and whether it holds logits."""
    if (logits := logits_of(output)) is None:
        return tensor(output), from_logits
    if from_logits:  # Old models make this mistake, and Keras 2 coped.
        warnings.warn(
            "A crossentropy received `from_logits=True`, but output is the result of a sigmoid or "
            "softmax, whose logits are used instead. Drop the activation or the flag.",
            stacklevel=4,
        )
    return tensor(logits), True


def _clipped(probabilities: Tensor) -> Tensor:
    return clip(probabilities, keras.config.epsilon(), 1 - keras.config.epsilon())


def _distribution(weights: Tensor, axis: int) -> Tensor:
    return _clipped(weights / ops.sum(weights, axis, keepdims=True))


def _check_same_shape(target: Tensor, output: Tensor, remedy: str) -> None:
    if not same_shape(target.shape, output.shape):
        raise ValueError(
            f"target has shape {tuple(target.shape)}, but output has {tuple(output.shape)}. "
            f"{remedy}."
        )


def _one_hot_target(target: Any, output: Tensor) -> Tensor:
    target = tensor(target, dtype_of(output))
    remedy = "Give one-hot targets, or use K.sparse_categorical_crossentropy for class numbers"
    _check_same_shape(target, output, remedy)
    return target


@node
def binary_crossentropy(target: Tensor, output: Tensor, from_logits: bool = False) -> Tensor:
    """The crossentropy of each element."""
    output, from_logits = _prediction(output, from_logits)
    target = tensor(target, dtype_of(output))
    if from_logits:
        _check_same_shape(target, output, "Reshape target to match")
        return target * ops.softplus(-output) + (1 - target) * ops.softplus(output)
    output, epsilon = _clipped(output), keras.config.epsilon()
    # Without the maximum, XLA adds 1 and epsilon first, which rounds epsilon away.
    rest = ops.maximum(1 - output, 0)
    return -(target * ops.log(output + epsilon) + (1 - target) * ops.log(rest + epsilon))


@node
def binary_focal_crossentropy(
    target: Tensor,
    output: Tensor,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
) -> Tensor:
    """`binary_crossentropy` times `(1 - p) ** gamma`, where `p` is the target's probability.

    With class balancing, class 1 weighs `alpha` and class 0 `1 - alpha`.
    """
    loss = binary_crossentropy(target, output, from_logits)
    p = ops.sigmoid(tensor(output)) if from_logits else tensor(output)
    target = tensor(target, dtype_of(p))
    loss = loss * pow(1 - (target * p + (1 - target) * (1 - p)), gamma)
    return loss * (target * alpha + (1 - target) * (1 - alpha)) if apply_class_balancing else loss


@node
def categorical_crossentropy(
    target: Tensor, output: Tensor, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """The crossentropy along `axis`. Probabilities are first scaled to a sum of 1."""
    output, from_logits = _prediction(output, from_logits)
    log_p = ops.log_softmax(output, axis) if from_logits else ops.log(_distribution(output, axis))
    return -ops.sum(_one_hot_target(target, output) * log_p, axis)


@node
def categorical_focal_crossentropy(
    target: Tensor,
    output: Tensor,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    axis: int = -1,
) -> Tensor:
    """`categorical_crossentropy` with each class weighted by `alpha * (1 - p) ** gamma`."""
    output, from_logits = _prediction(output, from_logits)
    p = _distribution(ops.softmax(output, axis) if from_logits else output, axis)
    weights = tensor(alpha, dtype_of(p)) * pow(1 - p, gamma)
    return -ops.sum(weights * _one_hot_target(target, output) * ops.log(p), axis)


@node
def sparse_categorical_crossentropy(
    target: Tensor,
    output: Tensor,
    from_logits: bool = False,
    axis: int = -1,
    ignore_class: int | None = None,
) -> Tensor:
    """The crossentropy for targets that are class numbers; 0, and masked, at `ignore_class`.

    A target out of range is an error, or NaN in compiled code.
    """
    output, from_logits = _prediction(output, from_logits)
    logits = output if from_logits else ops.log(_clipped(output))
    log_p = ops.log_softmax(ops.moveaxis(logits, axis, -1), -1)
    *shape, classes = ops.shape(log_p)
    target = tensor(target, "int32")
    misfits = len(target.shape) == len(shape) and any(map(differ, target.shape, shape))
    if differ(math.prod(ops.shape(target)), math.prod(shape)) or misfits:
        raise ValueError(
            f"target has shape {tuple(target.shape)}, but output {tuple(output.shape)} needs one "
            "class number for each distribution. Use K.categorical_crossentropy for one-hot ones."
        )
    target = ops.reshape(target, tuple(shape))
    counted = None if ignore_class is None else ops.not_equal(target, ignore_class)
    if counted is not None:
        target = ops.where(counted, target, 0)
    valid = (target >= 0) & (target < classes)
    if (known := native.known(valid)) is not None and not known.all():
        raise ValueError(
            f"target holds a class outside [0, {classes}). Renumber the classes from 0, or pass "
            "that one as ignore_class."
        )
    picked = ops.take_along_axis(log_p, ops.expand_dims(ops.where(valid, target, 0), -1), -1)
    loss = ops.where(valid, -ops.squeeze(picked, -1), math.nan)
    return loss if counted is None else scopes.masked(ops.where(counted, loss, 0), counted)
