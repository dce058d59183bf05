"""Any reduction over sliding windows, with footprints, padding and missing values."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from transom.backends import backend_of, companion
from transom.backends.masks import is_masked_type
from transom.geometry.arguments import Ints
from transom.geometry.footprint import Footprint
from transom.geometry.padding import Padding, PadMode
from transom.lowering.overflow import without_overflow
from transom.lowering.reduce.gathered import with_function
from transom.lowering.reduce.pieces import in_pieces
from transom.ops.canonical import ArrayT, from_canonical, to_canonical
from transom.ops.choice import run
from transom.ops.executable import apply, plan_call
from transom.ops.masked import reduce_masked
from transom.ops.wrappers import underlying, wrappable
from transom.spec.backend import Array
from transom.spec.dtypes import dtype_name
from transom.spec.operations import REDUCE
from transom.spec.reductions import FUNCTION


@wrappable
def reduce(
    x: ArrayT,
    window: Any,
    reduction: str | Callable[[Any, int], Any],
    *,
    layout: str,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "ignore",
    pad_value: object = 0,
    skip_nan: bool = False,
    min_count: int = 1,
    ddof: int = 0,
    q: float | None = None,
    dtype: Any = None,
) -> ArrayT:
    """Reduce each window to one value, keeping the layout of `x`.

    Minima and maxima keep the dtype of `x`. Sums of integers are the widest signed integer, and
    all other results are floating, as those of `avg_pool`.

    Args:
        x: The input. A masked array's masked elements take no part, and its result is masked
            where a window has too few others.
        window: The window's size: an integer, or one per spatial axis. Or a footprint, which
            marks the taps that count: a boolean array, or one of zeros and ones with several axes.
        reduction: "sum", "mean", "min", "max", "var", "std", "median" or "quantile"; or a function
            `f(windows, axis)` that reduces one axis. That is called on blocks of bounded size, in
            the library and dtype of `x`, and sees just the elements that take part, in order.
        layout: One letter an axis, such as "NHWC".
        stride: Step between windows.
        dilation: Step between the taps of a window.
        padding: An integer; an integer or `(low, high)` pair per axis, where negative crops; or
            "valid", "same", "same_lower", "full" or "causal".
        pad_mode: "ignore", for padding that takes no part; or "constant", "reflect", "symmetric",
            "edge" or "wrap", as in `numpy.pad`. It may be one per spatial axis.
        pad_value: What constant padding holds.
        skip_nan: A NaN takes no part. Otherwise it makes the result NaN.
        min_count: A window with fewer elements gives NaN. An integer sum, minimum or maximum that
            could meet one is refused. With 0, the sum of no elements is 0.
        ddof: For "var" and "std", which divide by the number of elements less this.
        q: For "quantile": from 0 to 1, interpolated as by NumPy. A quantile that falls on an
            element is exactly that element.
        dtype: Converts the result: to an integer by rounding half to even and then saturating,
            with 0 for a NaN.

    Examples:
        >>> tr.reduce(np.array([1, 9, 2, 3, 8]), 3, "median", layout="W")
        array([2., 3., 3.])
        >>> gaps = np.array([1, np.nan, 3, 5])
        >>> tr.reduce(gaps, 2, "mean", layout="W", padding="causal", skip_nan=True)
        array([1., 1., 3., 4.])
    """
    # In forms that can be a key of the cache.
    window, dtype = Footprint.of(window) or window, dtype_name(dtype)
    rest = layout, stride, dilation, padding, pad_mode, pad_value, skip_nan, min_count, ddof, q
    if callable(reduction):
        reduction = _axis_second(reduction)
    if type(x) is not np.ndarray and is_masked_type(type(x)):
        settings = dict(zip(REDUCE.settings, (window, reduction, *rest, dtype)))
        return reduce_masked(reduce, x, settings)
    if callable(reduction):
        return _with_function(reduction, x, (window, FUNCTION, *rest, dtype))
    return apply(REDUCE, (x,), (window, reduction, *rest, dtype))


def _with_function(reduction: Callable[[Any, int], Any], x: Any, settings: tuple) -> Any:
    b, x = backend_of("x", x)
    plan, dtype = plan_call(b, REDUCE, [(b.shape(x), b.dtype(x))], settings)

    def function(windows: Array, axis: int) -> Array:
        y = reduction(b.finish(windows), axis)
        return companion(b, "The result of reduction", underlying("reduction", y))

    call, x = without_overflow(b, plan.call, dtype), to_canonical(b, x, plan.inputs[0])
    y = in_pieces(partial(with_function, function), True, run, b, call, x)
    return from_canonical(b, y, plan.result)


def _axis_second(function: Callable[..., Any]) -> Callable[[Any, int], Any]:
    """An axis that has a name goes by it: in `partial(np.percentile, q=90)` it is not second."""
    for builtin in (sum, min, max):  # `sum(windows, 1)` would start at 1, and add the other axis.
        if function is builtin:
            name = builtin.__name__
            raise TypeError(f"reduction is Python's {name}, which has no axis. Pass {name!r}.")
    try:
        parameter = inspect.signature(function).parameters.get("axis")
    except (TypeError, ValueError):  # Compiled functions may have no signature.
        return function
    if parameter is not None and parameter.kind is not parameter.POSITIONAL_ONLY:
        return lambda windows, axis: function(windows, axis=axis)
    code = function.__code__ if inspect.isfunction(function) else None
    if code and code.co_argcount < 2 and not code.co_flags & inspect.CO_VARARGS:
        raise TypeError(
            "reduction takes no axis, but is called as f(windows, axis) on many windows at once. "
            "For a function g of one window, pass "
            "lambda windows, axis: np.apply_along_axis(g, axis, windows)."
        )
    return function
