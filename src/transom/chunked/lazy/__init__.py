"""The operations on Dask arrays. `ops/foreign.py` imports this when the first one arrives.

A call is checked and planned as a whole, from shapes. Each chunk of its result is then the same
operation on NumPy arrays, applied to the region that it reads, with that region's own padding.
"""

import inspect
from collections.abc import Callable
from typing import Any

import dask.array as da

from transom.chunked.lazy import adaptive, convolution, curvature, patches, pooling
from transom.chunked.lazy.request import Request
from transom.ops.foreign import Operation

__all__: list[str] = []

_BUILDERS: dict[str, Callable[[Request], Any]] = {
    "patches": patches.patches,
    "fold": patches.fold,
    "conv": convolution.convolve,
    "conv_transpose": convolution.convolve,
    "conv_kernel_grad": convolution.kernel_grad,
    "max_pool": pooling.max_pool,
    "avg_pool": pooling.avg_pool,
    "lp_pool": pooling.pool,
    "max_unpool": pooling.max_unpool,
    "adaptive_avg_pool": adaptive.adaptive_pool,
    "adaptive_max_pool": adaptive.adaptive_pool,
}
_CURVATURE = ("input_factor", "output_factor", "diagonal_factor", "per_example_norms")


def call(op: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Build the graph of `op`, on arguments among which is a Dask array."""
    name = op.__name__
    if name not in _BUILDERS and name not in _CURVATURE:
        return op(*args, **kwargs)
    try:
        bound = inspect.signature(op).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}() {error}") from None
    if name in _BUILDERS:
        return _BUILDERS[name](Request.of(name, bound.arguments))
    bound.apply_defaults()
    return curvature.measure(name, bound.arguments)


def underlying(name: str, value: da.Array) -> da.Array:
    """A Dask array holds no other, and serves as an Array API array."""
    return value
