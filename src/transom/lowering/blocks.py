"""Runs a lowering a few examples at a time, for libraries that store each step's result."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from transom.spec.backend import Array, Backend
from transom.spec.call import Call

#: A block's steps should stay in a core's cache, yet be worth sharing among threads.
_BLOCK_ELEMENTS = 2**18


def in_blocks(lowering: Callable[..., Array], b: Backend, call: Call, x: Array) -> Array:
    """For a call of known sizes whose examples are independent."""
    step = max(_BLOCK_ELEMENTS // max(prod(call.sizes) * call.channels, 1), 1)
    if step >= call.batch:
        return lowering(b, call, x)
    results = []
    for start in range(0, call.batch, step):
        count = min(step, call.batch - start)
        results.append(lowering(b, replace(call, batch=count), b.slice(x, 0, start, count)))
    return b.concat(results, 0)
