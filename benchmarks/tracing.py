"""The row, one for each framework, that times tracing a gradient on a large input."""

from collections.abc import Callable
from functools import partial
from typing import Any

import transom as tr

from .rows import Cost
from .timing import Effort, seconds


def tracing_row(trace: Callable[[Callable, tuple[int, ...]], Any]) -> Cost:
    """`trace(function, shape)` makes the graph of the gradient of the sum of `function`."""

    def probe(_: Effort) -> float:
        trace(lambda x: x * x, (2,))  # Loads the framework's tracer, which is not Transom's cost.
        patches = partial(tr.patches, window=5, layout="NHWC", padding="same")
        # Once only, because a second trace would come from the framework's caches.
        return seconds(partial(trace, patches, (4, 1024, 1024, 1)))

    return Cost("tracing the gradient of patches 5x5, 4x1024x1024x1", probe, "s", at_most=1)
