"""Bottleneck's and Numbagg's rolling statistics, which skip NaN."""

from collections.abc import Callable
from functools import partial

import bottleneck
import numbagg
import numpy as np

from ..rows import Runner


def statistic(
    x: np.ndarray, window: int, reduction: str, min_count: int, to_numpy: Callable
) -> dict[str, Runner]:
    """Along the first axis. Numbagg's deviation always has `ddof=1`, so Bottleneck's gets that."""
    name, settings = f"move_{reduction}", {"window": window, "min_count": min_count, "axis": 0}
    ddof = {"ddof": 1} if reduction == "std" else {}
    calls = {"Bottleneck": partial(getattr(bottleneck, name), x, **settings, **ddof)}
    if hasattr(numbagg, name):
        calls["Numbagg"] = partial(getattr(numbagg, name), x, **settings)
    return {peer: Runner(call, to_numpy) for peer, call in calls.items()}
