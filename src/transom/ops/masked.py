"""`reduce` on a masked array, as calls on plain arrays in which a NaN marks each gap."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from transom.backends import numpy_backend
from transom.spec.dtypes import is_integer, mean_dtype
from transom.spec.operations import REDUCE, plan_from_shapes
from transom.spec.plan_reduce import padding_value, statistic_of, tap_count
from transom.spec.reductions import MAX, MIN, SUM

#: The reductions that are exact on integers, for those that no float holds.
_EXACT = {SUM: partial(np.sum, dtype="int64"), MIN: np.min, MAX: np.max}
_GEOMETRY = ("window", "layout", "stride", "dilation", "padding", "pad_mode")


def reduce_masked(reduce: Callable[..., Any], x: Any, settings: dict[str, Any]) -> Any:
    """`settings` has all other arguments of `reduce`, with a function as `f(windows, axis)`."""
    b, data = numpy_backend(), np.asarray(x)
    call, own_dtype = plan_from_shapes(REDUCE, x.shape, **settings).call, b.dtype(data)
    own, dtype = statistic_of(call), REDUCE.dtype(b, {"x": own_dtype}, settings)
    fill = padding_value(call, own_dtype)
    present, fill_is_present = ~np.ma.getmaskarray(x), fill == fill or not own.skip_nan
    if own.skip_nan:
        present &= data == data

    def count(marked: np.ndarray, padding: bool) -> np.ndarray:
        geometry = {name: settings[name] for name in _GEOMETRY}
        return reduce(marked, reduction="sum", pad_value=padding, min_count=0, **geometry)

    def with_gaps(values: np.ndarray, **changed: Any) -> np.ndarray:
        arguments = {**settings, "skip_nan": True, "dtype": dtype, **changed}
        return reduce(np.where(present, values, np.nan), **arguments)

    function = settings["reduction"] if callable(settings["reduction"]) else None
    if is_integer(own_dtype) and own.reduction in _EXACT:
        ends = data.min(where=present, initial=fill), data.max(where=present, initial=fill)
        if max([abs(int(end)) for end in ends]) * tap_count(call) > 2**53:
            function = _EXACT[own.reduction]
    if function is not None:
        # It must see the elements themselves, so the windows slide over their indices.
        elements = np.append(data, np.array(fill, data.dtype))
        y = with_gaps(
            np.arange(data.size, dtype="float64").reshape(data.shape),
            reduction=lambda indices, axis: function(elements[indices.astype(np.intp)], axis),
            pad_value=data.size if fill_is_present else np.nan,
        )
    elif is_integer(own_dtype):
        floating = "float64" if own.reduction is SUM else mean_dtype(b, "x", own_dtype)
        y = with_gaps(data.astype(floating))
    else:
        y, spoiling = with_gaps(data), present & (data != data)
        if not own.skip_nan and (spoiling.any() or fill != fill):
            y[count(spoiling, fill != fill) > 0] = 0 if is_integer(dtype) else np.nan
    short = count(present, fill_is_present) < own.min_count
    return np.ma.array(y, mask=short, fill_value=x.fill_value if y.dtype == x.dtype else None)
