"""The operations on Dask arrays. This wrapper is imported when the first one arrives.

A call is checked and planned as a whole, from shapes. Each chunk of its result is then the same
operation on NumPy arrays, applied to the region that it reads, with that region's own padding.

`request` checks the call, `cuts` says what each chunk reads, `graph` makes the tasks, and `regions`
puts a task's input together. The modules that are named after operations use those four.
"""

import inspect
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from transom.backends import masks, numpy_backend
from transom.lazy import adaptive, convolution, curvature, patches, pooling, reduce
from transom.lazy.request import Request, as_dask, has_masks
from transom.lowering import epilogue
from transom.ops.wrappers import Function
from transom.spec import plan_convolutions, plan_reduce, plan_separable, plan_windows
from transom.spec.dtypes import HALF
from transom.spec.epilogue import Activation
from transom.spec.operations import OPERATIONS, REDUCE

__all__: list[str] = []

#: Operations that share a planner share their geometry, and so are cut into chunks alike.
_BUILDERS: dict[Any, Callable[[Request], Any]] = {
    plan_windows.plan_patches: patches.patches,
    plan_windows.plan_fold: patches.fold,
    plan_windows.plan_pool: pooling.pool,
    plan_reduce.plan_reduce: reduce.reduce,
    plan_windows.plan_adaptive_pool: adaptive.adaptive_pool,
    plan_windows.plan_max_unpool: pooling.max_unpool,
    plan_convolutions.plan_convolution: convolution.convolve,
    plan_separable.plan_separable: convolution.separable,
    plan_convolutions.plan_conv_kernel_grad: convolution.kernel_grad,
}


def call(op: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Build the graph of `op`, on arguments among which is a Dask array."""
    name = op.__name__
    if name not in OPERATIONS and name not in curvature.FUNCTIONS:
        return op(*args, **kwargs)
    try:
        bound = inspect.signature(op).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}() {error}") from None
    if name == REDUCE.name and has_masks(bound.arguments["x"]):
        return reduce.reduce_masked(bound.arguments)
    if name in OPERATIONS:
        definition = OPERATIONS[name]
        return _BUILDERS[definition.planner](Request.of(definition, bound.arguments))
    bound.apply_defaults()
    return curvature.measure(name, bound.arguments)


def underlying(name: str, value: da.Array) -> da.Array:
    """A Dask array holds no other, and serves as an Array API array."""
    return value


def finish(y: da.Array, residual: Any, activation: Activation | None) -> da.Array:
    if residual is not None:
        residual = as_dask("residual", residual).rechunk(y.chunks)
        y = y + residual.map_blocks(_plain, y.dtype.name, meta=y._meta)
    return y if activation is None else y.map_blocks(_activate, activation, meta=y._meta)


def _plain(residual: Any, dtype: str) -> np.ndarray:
    masks.check_no_gaps("residual", residual)
    return np.asarray(residual, dtype)


def _activate(chunk: Any, activation: Activation) -> Any:
    b = numpy_backend()
    wide = b.cast(chunk, "float32") if b.dtype(chunk) in HALF else chunk
    return epilogue.apply(b, wide, None, activation).astype(chunk.dtype, copy=False)
