"""Batcher's sorting networks, on any values that `exchange(a, b)` puts in order."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

Exchange: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]


def merge(exchange: Exchange, *lists: Sequence[Any]) -> list[Any]:
    """Merge sorted lists: the even and the odd entries of two by themselves, then neighbours."""
    if len(lists) == 1:
        return list(lists[0])
    half = len(lists) // 2
    a, b = merge(exchange, *lists[:half]), merge(exchange, *lists[half:])
    if not a or not b:
        return a + b
    if len(a) == len(b) == 1:
        return list(exchange(a[0], b[0]))
    (least, *even), odd = merge(exchange, a[::2], b[::2]), merge(exchange, a[1::2], b[1::2])
    pairs = [value for pair in zip(odd, even) for value in exchange(*pair)]
    return [least, *pairs, *odd[len(even) :], *even[len(odd) :]]


def sort(exchange: Exchange, values: Sequence[Any]) -> list[Any]:
    return merge(exchange, *[[value] for value in values])


def two_medians(exchange: Exchange, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """The medians of all rows but the last, and of all but the first, which share most work.

    Exchanges that lead to neither are left for the compiler to drop.
    """
    first, *between, last = [sort(exchange, row) for row in rows]
    width, rank = len(first), (len(rows) - 1) * len(first) // 2
    candidates = merge(exchange, *between)[rank - width : rank + 1]
    return [merge(exchange, candidates, own)[width] for own in (first, last)]


@lru_cache(maxsize=32)
def sorting_pairs(size: int, wanted: range) -> np.ndarray:
    """The pairs of places whose exchange, in turn, puts the `wanted` ranks in their places."""
    pairs: list[tuple[int, int, int]] = []
    depths = [0] * size

    def record(a: int, b: int) -> tuple[int, int]:
        depths[a] = depths[b] = 1 + max(depths[a], depths[b])
        pairs.append((depths[a], a, b))
        return a, b

    places = sort(record, range(size))
    needed, kept = {places[rank] for rank in wanted}, []
    # In the order of their depths, exchanges seldom wait for the one before.
    for _, a, b in sorted(pairs, reverse=True):
        if a in needed or b in needed:
            needed |= {a, b}
            kept.append((a, b))
    # Any place may start with any value, so each is named after the rank that ends there.
    return np.argsort(places)[np.array(kept[::-1], np.int64).reshape(-1, 2)]
