"""`reduce` on a masked array, as calls on plain arrays in which a NaN marks each gap.

Those arrays are made for one piece of the result at a time, so none is as large as the input.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from transom.backends import numpy_backend
from transom.backends.numpy.bridge import named_dtype
from transom.backends.numpy.pieces import pieces_of
from transom.geometry.layout import Layout
from transom.ops.canonical import make_plan
from transom.spec.call import Call
from transom.spec.dtypes import WHOLE_64, integer_range, is_integer, mean_dtype
from transom.spec.operations import REDUCE
from transom.spec.plan_reduce import padding_value, statistic_of, tap_count
from transom.spec.reductions import MAX, MIN, SUM

#: The reductions that are exact on integers, for those that no float holds.
_EXACT = {SUM: partial(np.sum, dtype="int64"), MIN: np.min, MAX: np.max}
_GEOMETRY = ("window", "layout", "stride", "dilation", "padding", "pad_mode")


def reduce_masked(reduce: Callable[..., Any], x: Any, settings: dict[str, Any]) -> Any:
    """`settings` holds the other arguments of `reduce` in order, a function as `f(x, axis)`."""
    b, data, mask = numpy_backend(), np.asarray(x), np.broadcast_to(np.ma.getmask(x), x.shape)
    plan = make_plan(b, REDUCE, x.shape, *settings.values())
    call, shape = plan.call, plan.result.shape
    spatial = Layout.of(settings["layout"], x.ndim).spatial_axes
    settings = {**settings, "dtype": REDUCE.dtype(b, {"x": b.dtype(data)}, settings)}
    b.check_fits(shape, settings["dtype"], "The result of shape {}")
    y, short = np.empty(shape, named_dtype(settings["dtype"])), np.empty(shape, bool)
    for piece in pieces_of(data, dict(zip(spatial, call.axes))):
        own = settings | {"padding": [piece.pads[i] for i in spatial]}
        found = _reduce_piece(reduce, call, piece.of(data), ~piece.of(mask), own)
        y[piece.windows], short[piece.windows] = found
    return np.ma.array(y, mask=short, fill_value=x.fill_value if y.dtype == x.dtype else None)


def _reduce_piece(
    reduce: Callable[..., Any], call: Call, data: np.ndarray, present: np.ndarray,
    settings: dict[str, Any],
) -> tuple[np.ndarray, Any]:  # fmt: skip
    """The results of a piece of `call`, and which of its windows have too few elements."""
    b, own, taps = numpy_backend(), statistic_of(call), tap_count(call)
    dtype = b.dtype(data)
    fill = padding_value(call, dtype)
    fill_is_present = fill == fill or not own.skip_nan
    if own.skip_nan:
        present = present & (data == data)

    def count(marked: np.ndarray, padding: bool) -> np.ndarray:
        geometry = {name: settings[name] for name in _GEOMETRY}
        counter = np.min_scalar_type(taps)
        return reduce(
            marked, reduction="sum", pad_value=padding, min_count=0, dtype=counter, **geometry
        )

    def with_gaps(values: np.ndarray, nan: Any = np.nan, **changed: Any) -> np.ndarray:
        return reduce(np.where(present, values, nan), **settings | {"skip_nan": True} | changed)

    def is_too_large(*ends: int) -> bool:
        return max([abs(int(end)) for end in ends]) * taps > WHOLE_64

    function = settings["reduction"] if callable(settings["reduction"]) else None
    if is_integer(dtype) and own.reduction in _EXACT and is_too_large(*integer_range(dtype)):
        ends = data.min(where=present, initial=fill), data.max(where=present, initial=fill)
        function = _EXACT[own.reduction] if is_too_large(*ends) else None
    if function is not None:
        # A function must see the elements themselves, so the windows slide over their indices.
        elements = np.append(data, np.array(fill, data.dtype))
        y = with_gaps(
            np.arange(data.size, dtype="float64").reshape(data.shape),
            reduction=lambda indices, axis: function(elements[indices.astype(np.intp)], axis),
            pad_value=data.size if fill_is_present else np.nan,
        )
    elif is_integer(dtype):
        floating = "float64" if own.reduction is SUM else mean_dtype(b, "x", dtype)
        y = with_gaps(data, np.array(np.nan, floating))
    else:
        y = with_gaps(data)
        if not own.skip_nan and ((spoiling := present & (data != data)).any() or fill != fill):
            y[count(spoiling, fill != fill) > 0] = 0 if is_integer(settings["dtype"]) else np.nan
    if not is_integer(settings["dtype"]) and (y == y).all():  # Such a window would have a NaN.
        return y, False
    return y, count(present, fill_is_present) < own.min_count
