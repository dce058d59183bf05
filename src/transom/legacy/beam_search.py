"""CTC prefix beam search on the host, for the libraries that lack TensorFlow's.

A narrow beam's result depends on the order in which candidates push others out, so this visits
them one by one, in TensorFlow's order, rather than take the best of all at once.
"""

import heapq
from dataclasses import dataclass
from itertools import count, groupby
from typing import TypeAlias

import numpy as np

Prefix: TypeAlias = tuple[int, ...]


@dataclass(slots=True)
class _Score:
    """Log probabilities of a prefix: by paths that end in a blank, in its last label, in either."""

    blank: float
    label: float
    total: float

    def before(self, prefix: Prefix, label: int) -> float:
        """The part that `label` can extend: a repeated label needs a blank in between."""
        return self.blank if prefix and prefix[-1] == label else self.total


def search_batch(
    scores: np.ndarray, lengths: np.ndarray, width: int, paths: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best label sequences for log probabilities `(batch, time, classes)`, blank last.

    Returns them as `(paths, batch, time)`, padded with -1, and their scores as `(batch, paths)`.
    """
    scores, lengths = np.asarray(scores, "float64"), np.asarray(lengths)
    scores = scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)
    labels = np.full((paths, *scores.shape[:2]), -1, "int32")
    totals = np.empty((len(scores), paths), "float32")
    for example, length in enumerate(lengths):
        beam: dict[Prefix, _Score] = {(): _Score(0.0, -np.inf, 0.0)}
        for frame in scores[example, :length]:
            beam = _advance(beam, frame, width)
        if len(beam) < paths:
            raise ValueError(
                f"top_paths={paths}, but the {length} steps of example {example} allow only "
                f"{len(beam)} label sequences. Ask for fewer paths."
            )
        for rank, prefix in enumerate(_best_first(beam)[:paths]):
            merged = [label for label, _ in groupby(prefix)]  # As in Keras 2, even across a blank.
            labels[rank, example, : len(merged)] = merged
            totals[example, rank] = beam[prefix].total
    return labels, totals


def _best_first(beam: dict[Prefix, _Score]) -> list[Prefix]:
    return sorted(beam, key=lambda prefix: -beam[prefix].total)


def _rescored(prefix: Prefix, beam: dict[Prefix, _Score], frame: np.ndarray) -> _Score:
    """The score of a prefix of the beam after one more frame."""
    label = beam[prefix].label
    if prefix:
        parent, last = prefix[:-1], prefix[-1]
        if parent in beam:
            label = np.logaddexp(label, beam[parent].before(parent, last))
        label += frame[last]
    blank = beam[prefix].total + frame[-1]
    return _Score(blank, label, np.logaddexp(blank, label))


def _advance(beam: dict[Prefix, _Score], frame: np.ndarray, width: int) -> dict[Prefix, _Score]:
    """The beam after one more frame."""
    order = _best_first(beam)
    after = {prefix: _rescored(prefix, beam, frame) for prefix in order}
    arrival = count(0, -1)  # Of two equal scores, the later leaves first.
    worst_first = [(score.total, next(arrival), prefix) for prefix, score in after.items()]
    heapq.heapify(worst_first)
    children: dict[Prefix, list[int]] = {}
    for prefix in filter(None, order):
        children.setdefault(prefix[:-1], []).append(prefix[-1])

    def bar() -> float:
        return worst_first[0][0] if len(after) == width else -np.inf

    dropped = set()
    for prefix in order:
        score = beam[prefix]
        if prefix in dropped or score.total <= bar():
            continue
        promising = np.flatnonzero(score.total + frame[:-1] > bar()).tolist()
        for label in sorted({*promising, *children.get(prefix, ())}):
            child = (*prefix, label)
            if child in after:
                continue
            total = score.before(prefix, label) + frame[label]
            if total <= bar():
                dropped.add(child)  # Pushed out and refused again, it gets no children either.
                continue
            if len(after) == width:
                del after[heapq.heappop(worst_first)[2]]
            after[child] = _Score(-np.inf, total, total)
            heapq.heappush(worst_first, (total, next(arrival), child))
    return after
