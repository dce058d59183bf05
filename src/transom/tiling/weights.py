"""The weights of overlapping tiles, one axis at a time, so that no map of them is ever needed.

A tile is blended in as `old + share * (new - old)`, where `share` is its part of the weight so far.
Unlike a weighted sum, that leaves values on which the tiles agree exactly as they are.
"""

from collections.abc import Sequence

import numpy as np

#: The Gaussian's standard deviation, as a fraction of the tile.
_SIGMA = 1 / 8


def blending_dtype(dtype: str) -> str:
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def weights(blend: str, window: int, neighbours: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """At each element of a tile: the fraction of all weight that earlier tiles have, and its own.

    `neighbours` are the starts of the tiles that overlap it, relative to its own.
    """
    profile = np.ones(window)
    if blend == "gaussian":
        profile = np.exp(-0.5 * ((np.arange(window) - (window - 1) / 2) / (_SIGMA * window)) ** 2)
    earlier, total = np.zeros(window), np.zeros(window)
    for offset in neighbours:
        if offset < 0:
            earlier[:offset] += profile[-offset:]
        else:
            total[offset:] += profile[: window - offset]
    total += earlier
    return earlier / total, profile / total
