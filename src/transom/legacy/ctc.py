"""Connectionist temporal classification, on probabilities whose last class is the blank."""

import math
from typing import Any

import keras
from keras import ops

from transom.legacy.arguments import check_rank, differ, dtype_of, tensor
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import node

#: The log probability of what cannot happen. With -inf, gradients would be NaN.
_NEVER = -1e30


def _log_scores(y_pred: Any) -> Tensor:
    y_pred = tensor(y_pred)
    check_rank("y_pred", y_pred, 3)
    wide = y_pred if dtype_of(y_pred) == "float64" else ops.cast(y_pred, "float32")
    return ops.log(wide + keras.config.epsilon())


def _lengths(name: str, lengths: Any, x: Tensor) -> Tensor:
    """How much of the second axis of `x` each example uses, as a column."""
    lengths = ops.reshape(tensor(lengths, "int32"), (-1, 1))
    if differ(lengths.shape[0], x.shape[0]):
        raise ValueError(
            f"{name} has {lengths.shape[0]} elements for a batch of {x.shape[0]}. Give one length "
            "for each example."
        )
    _refuse(
        _outside(lengths, x),
        f"{name} is outside [0, {x.shape[1]}]",
        "Give the lengths that remain after any pooling or cropping",
    )
    return lengths


def _outside(lengths: Tensor, x: Tensor) -> Tensor:
    return (lengths < 0) | (lengths > ops.shape(x)[1])


def _refuse(wrong: Tensor, fault: str, remedy: str) -> None:
    """Raise if a row of `wrong` holds a true value; skipped in compiled code."""
    known = native.known(wrong)
    if known is not None and known.any():
        raise ValueError(f"{fault} for example {known.any(-1).argmax()}. {remedy}.")


def _positions(x: Tensor) -> Tensor:
    return ops.arange(ops.shape(x)[1], dtype="int32")[None]


def _shifted(x: Tensor, by: int, fill: Any) -> Tensor:
    """Each row moved to the right."""
    return ops.pad(x, [(0, 0), (by, 0)], constant_values=fill)[:, :-by]


@node
def ctc_batch_cost(
    y_true: Tensor, y_pred: Tensor, input_length: Tensor, label_length: Tensor
) -> Tensor:
    """The negative log probability of each example's labels, as `(batch, 1)`.

    `y_true` is `(batch, labels)`, `y_pred` `(batch, time, classes)`, and the lengths `(batch, 1)`.
    Labels that no path can spell cost `inf`. Invalid ones are an error, or NaN in compiled code.
    """
    log_p = ops.log_softmax(_log_scores(y_pred), -1)
    labels = tensor(y_true, "int32")
    check_rank("y_true", labels, 2)
    steps = _lengths("input_length", input_length, log_p)
    given = _lengths("label_length", label_length, labels)
    blank = ops.shape(log_p)[2] - 1

    inside = _positions(labels) < given
    used = inside & (labels < blank)  # Labels may be padded with blanks.
    count = ops.sum(ops.cast(used, "int32"), 1, keepdims=True)
    misplaced = (inside & (labels < 0)) | (used & (_positions(labels) >= count))
    _refuse(
        misplaced,
        "y_true has a negative label, or a blank before a label,",
        "Number the labels from 0, leave the last class to the blank, and check label_length",
    )
    _refuse(
        count > steps,
        "label_length exceeds input_length",
        "Each label needs a time step, so pool less or drop the example",
    )
    cost = -_log_likelihood(log_p, ops.where(used, labels, blank), steps, count)
    invalid = (
        ops.any(misplaced, 1, keepdims=True) | _outside(steps, log_p) | _outside(given, labels)
    )
    return ops.where(invalid, math.nan, ops.where(cost > -_NEVER / 2, math.inf, cost))


def _log_likelihood(log_p: Tensor, labels: Tensor, steps: Tensor, count: Tensor) -> Tensor:
    """The forward algorithm, over the states blank, label, blank, ..., label, blank."""
    batch, length = ops.shape(labels)
    blanks = ops.zeros_like(labels) + (ops.shape(log_p)[2] - 1)
    states = ops.reshape(ops.stack([blanks, labels], -1), (batch, 2 * length))
    states = ops.concatenate([states, ops.zeros_like(count) + (ops.shape(log_p)[2] - 1)], 1)
    may_skip = ops.not_equal(states, _shifted(states, 2, -1))
    emissions = ops.take_along_axis(log_p, states[:, None, :], axis=2)
    running = (_positions(log_p) < steps)[..., None]

    def step(alpha: Tensor, items: list[Tensor]) -> tuple[Tensor, Any]:
        emission, active = items
        skipped = ops.where(may_skip, _shifted(alpha, 2, _NEVER), _NEVER)
        arrived = _log_sum(ops.stack([alpha, _shifted(alpha, 1, _NEVER), skipped]), 0)
        return ops.where(active, arrived + emission, alpha), ()

    position = _positions(states)
    start = ops.where(ops.equal(position, 0), ops.zeros_like(states, dtype_of(log_p)), _NEVER)
    alpha, _ = native.scan(step, start, [ops.swapaxes(x, 0, 1) for x in (emissions, running)])
    final = (position >= 2 * count - 1) & (position <= 2 * count)
    return _log_sum(ops.where(final, alpha, _NEVER), 1)[:, None]


def _log_sum(x: Tensor, axis: int) -> Tensor:
    # Not logsumexp: PyTorch's gradient for it is exp(x - result), which is 1 for each of several
    # terms near _NEVER, and less exact for any large cost.
    top = ops.stop_gradient(ops.max(x, axis, keepdims=True))
    return ops.log(ops.sum(ops.exp(x - top), axis)) + ops.squeeze(top, axis)


@node
def ctc_decode(
    y_pred: Tensor,
    input_length: Tensor,
    greedy: bool = True,
    beam_width: int = 100,
    top_paths: int = 1,
) -> tuple[list[Tensor], Tensor]:
    """A list of the best label sequences `(batch, time)`, padded with -1, and their scores.

    The scores are `(batch, paths)`. As in Keras 2, the greedy path's is its negated log
    probability and a beam's the log probability, and a beam merges equal neighbouring labels
    even where a blank parted them.
    """
    scores = ops.stop_gradient(_log_scores(y_pred))
    steps = _lengths("input_length", input_length, scores)
    if greedy:
        labels, total = _best_path(scores, steps)
        return [tensor(labels, "int64")], total
    if not 1 <= top_paths <= beam_width:
        raise ValueError(
            f"top_paths={top_paths} must be from 1 to beam_width={beam_width}. Ask for fewer "
            "paths, or widen the beam."
        )
    labels, total = native.beam_search(scores, steps[:, 0], beam_width, top_paths)
    return [tensor(labels[path], "int64") for path in range(top_paths)], total


def _best_path(scores: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    best, time = ops.cast(ops.argmax(scores, -1), "int32"), _positions(scores)
    _, length, classes = ops.shape(scores)
    kept = (time < steps) & (best < classes - 1) & ops.not_equal(best, _shifted(best, 1, -1))
    kept_first = ops.argsort(ops.where(kept, time, time + length), axis=1)
    labels = ops.take_along_axis(ops.where(kept, best, -1), kept_first, axis=1)
    return labels, -ops.sum(ops.where(time < steps, ops.max(scores, -1), 0), 1, keepdims=True)


@node
def ctc_label_dense_to_sparse(labels: Tensor, label_lengths: Tensor) -> Tensor:
    """The first `label_lengths` labels of each row, as a sparse tensor. PyTorch has none."""
    labels = tensor(labels)
    check_rank("labels", labels, 2)
    keep = _positions(labels) < _lengths("label_lengths", label_lengths, labels)
    return native.sparse_where(keep, labels)
