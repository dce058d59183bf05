"""`reduce`, which alone also takes masked chunks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from transom.backends import numpy_backend
from transom.lazy.request import Request, separate
from transom.lazy.steps import OnChunk, slide
from transom.ops.wrappers import FUNCTIONS
from transom.spec.operations import REDUCE, plan_from_shapes
from transom.spec.plan_reduce import padding_value, statistic_of


def reduce(request: Request) -> da.Array:
    return slide(request, _on_chunk(request), request.dtype)


def reduce_masked(arguments: Mapping[str, Any]) -> da.Array:
    """Each element travels in a pair with its mask, since regions are plain arrays."""
    b, x = numpy_backend(), arguments["x"]
    pairs = x.map_blocks(_to_pairs, meta=np.empty((0,) * x.ndim, _pair_dtype(x.dtype)))
    arrays, settings = separate({**arguments, "x": pairs})
    plan = plan_from_shapes(REDUCE, x.shape, **settings)
    dtype = np.dtype(REDUCE.dtype(b, {"x": b.dtype(x)}, settings))
    padding_value(plan.call, b.dtype(x))  # Refuses a wrong one now, and not in a task.
    request = Request(REDUCE.name, arrays, settings, plan, _pair_dtype(dtype))
    pairs = slide(request, replace(_on_chunk(request), op=_reduce_pairs), request.dtype)
    return pairs.map_blocks(_from_pairs, meta=np.ma.empty((0,) * x.ndim, dtype))


def _on_chunk(request: Request) -> OnChunk:
    call = request.call
    # A chunk's region already holds the padding that repeats elements.
    modes = tuple(["constant" if axis.repeats else axis.pad_mode for axis in call.axes])
    own = {"window": statistic_of(call).footprint or call.window, "pad_mode": modes}
    return replace(OnChunk.of(request), settings=request.chunk_settings() | own)


def _pair_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype([("value", dtype), ("masked", bool)])


def _to_pairs(x: np.ndarray) -> np.ndarray:
    pairs = np.empty(x.shape, _pair_dtype(x.dtype))
    pairs["value"], pairs["masked"] = np.ma.getdata(x), np.ma.getmaskarray(x)
    return pairs


def _from_pairs(pairs: np.ndarray) -> np.ndarray:
    return np.ma.array(pairs["value"], mask=pairs["masked"], copy=True)


def _reduce_pairs(x: np.ndarray, **settings: Any) -> np.ndarray:
    return _to_pairs(FUNCTIONS[REDUCE.name](_from_pairs(x), **settings))
