"""Pooling over sliding windows and adaptive bins."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, overload

from transom.backends import backend_of, companion
from transom.backends.base import Array, Backend
from transom.geometry.arguments import Ints, known, product, show
from transom.geometry.call import Plan
from transom.geometry.padding import Padding
from transom.geometry.plan_windows import plan_adaptive_pool, plan_max_unpool, plan_pool
from transom.lowering.dispatch import run
from transom.lowering.pooling import divide_by_count
from transom.ops.canonical import ArrayT, from_canonical, make_plan, to_canonical
from transom.ops.dtypes import check_numeric, is_integer, mean_dtype, ordered_dtype
from transom.ops.foreign import wrappable


@overload
def max_pool(
    x: ArrayT,
    window: Ints,
    *,
    layout: str,
    stride: Ints | None = None,
    dilation: Ints = 1,
    padding: Padding = "valid",
    ceil: bool = False,
    return_indices: Literal[False] = False,
) -> ArrayT: ...


@overload
def max_pool(
    x: ArrayT,
    window: Ints,
    *,
    layout: str,
    stride: Ints | None = None,
    dilation: Ints = 1,
    padding: Padding = "valid",
    ceil: bool = False,
    return_indices: Literal[True],
) -> tuple[ArrayT, ArrayT]: ...


@overload
def max_pool(
    x: ArrayT,
    window: Ints,
    *,
    layout: str,
    stride: Ints | None = None,
    dilation: Ints = 1,
    padding: Padding = "valid",
    ceil: bool = False,
    return_indices: bool,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...


@wrappable
def max_pool(
    x: ArrayT,
    window: Ints,
    *,
    layout: str,
    stride: Ints | None = None,
    dilation: Ints = 1,
    padding: Padding = "valid",
    ceil: bool = False,
    return_indices: bool = False,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """Take the maximum of each window, keeping the layout and dtype of `x`.

    Padding never wins, and a NaN always does. A window with no input element gives the dtype's
    lowest value.

    Args:
        x: The input.
        window: The window's size: an integer, or one per spatial axis.
        layout: One letter an axis, such as "NHWC".
        stride: Step between windows; `window` by default.
        dilation: Step between the taps of a window.
        padding: An integer; an integer or `(low, high)` pair per axis, where negative crops; or
            "valid", "same", "same_lower", "full" or "causal".
        ceil: Round the number of windows up, then drop a last one that starts past the input.
        return_indices: Also return where each maximum is, row-major over the spatial axes of `x`.
            A tie goes to the first element, and a window with no input element has -1.

    Examples:
        >>> tr.max_pool(np.array([1, 5, 2, 4, 9]), 2, layout="W", ceil=True)
        array([5, 4, 9])
    """
    b, x = backend_of("x", x)
    settings = window, layout, stride, dilation, padding, ceil, False, return_indices
    return _maxima(b, make_plan(b, plan_pool, "max_pool", b.shape(x), *settings), x)


@wrappable
def avg_pool(
    x: ArrayT,
    window: Ints,
    *,
    layout: str,
    stride: Ints | None = None,
    dilation: Ints = 1,
    padding: Padding = "valid",
    ceil: bool = False,
    count_padding: bool = False,
    quantize: Callable[[ArrayT], ArrayT] | None = None,
) -> ArrayT:
    """Take the mean of each window; one with no input element gives 0.

    The other arguments are those of `max_pool`.

    Args:
        count_padding: Count the padding, but never the overhang of `ceil`, in the divisor.
        quantize: A function applied to the window sums and again to the quotient, to simulate
            fixed-point arithmetic. It gets arrays in `layout`.

    Examples:
        >>> tr.avg_pool(np.array([2.0, 4, 6]), 2, layout="W", padding="same")
        array([3., 6.])
    """
    b, x = backend_of("x", x)
    op = "avg_pool" if quantize is None else "sum_pool"
    settings = window, layout, stride, dilation, padding, ceil, count_padding
    plan = make_plan(b, plan_pool, op, b.shape(x), *settings)
    if quantize is None:
        return _means(b, plan, x)
    check_quantize(quantize)
    dtype = mean_dtype(b, "x", b.dtype(x))
    working = b.working_dtype(plan.call, dtype)
    sums = run(b, plan.call, to_canonical(b, x, plan.inputs[0], working))
    sums = to_canonical(b, quantize(from_canonical(b, sums, plan.result)), plan.result, working)
    means = from_canonical(b, divide_by_count(b, plan.call, sums), plan.result)
    return b.finish(b.cast(quantize(means), dtype))


@wrappable
def lp_pool(
    x: ArrayT,
    window: Ints,
    *,
    layout: str,
    p: float = 2,
    stride: Ints | None = None,
    dilation: Ints = 1,
    padding: Padding = "valid",
    ceil: bool = False,
) -> ArrayT:
    """Take `sum(abs(x) ** p) ** (1 / p)` over each window.

    The other arguments are those of `max_pool`.

    Args:
        p: A positive number; `inf` gives the largest magnitude.

    Examples:
        >>> tr.lp_pool(np.array([3.0, -4, 5, 12]), 2, layout="W")
        array([ 5., 13.])
    """
    b, x = backend_of("x", x)
    check_power(p)
    plan = make_plan(
        b, plan_pool, "sum_pool", b.shape(x), window, layout, stride, dilation, padding, ceil
    )
    dtype = mean_dtype(b, "x", b.dtype(x))
    working = b.working_dtype(plan.call, dtype)
    if working == "float32" and 4 < p < math.inf:
        working = b.widest_float  # A pixel of 200 to the power of 17 overflows float32.
    canonical = to_canonical(b, x, plan.inputs[0], working)
    return from_canonical(b, _norms(b, plan, canonical, float(p)), plan.result, dtype)


def _norms(b: Backend, plan: Plan, x: Array, p: float) -> Array:
    powers = abs(x)
    if p == math.inf:
        largest = run(b, replace(plan.call, op="max_pool"), powers)
        return b.where((largest > 0) | (largest != largest), largest, 0)
    if p == 1:
        return run(b, plan.call, powers)
    if not b.differentiable:
        powers **= p
        sums = run(b, plan.call, powers)
        sums **= 1 / p
        return sums
    return _power(b, run(b, plan.call, powers**p if p > 1 else _power(b, powers, p)), 1 / p)


def _power(b: Backend, x: Array, exponent: float) -> Array:
    """`x ** exponent`, with a gradient of 0 at 0, where a root's would be infinite."""
    nonzero = x != 0
    return b.where(nonzero, b.where(nonzero, x, 1) ** exponent, 0)


@wrappable
def max_unpool(x: ArrayT, indices: Any, *, layout: str, output_size: Ints) -> ArrayT:
    """Put each value at its index in an array of zeros. Of equal indices the last one wins.

    Args:
        x: Maxima from `max_pool` or `adaptive_max_pool`.
        indices: Their indices, row-major over the spatial axes of the result.
        layout: One letter an axis, such as "NHWC".
        output_size: The spatial sizes of the result.

    Examples:
        >>> tr.max_unpool(np.array([5, 4]), np.array([1, 3]), layout="W", output_size=4)
        array([0, 5, 0, 4])
    """
    b, x = backend_of("x", x)
    indices = companion(b, "indices", indices)
    check_numeric("x", b.dtype(x))
    output_size = b.read_sizes(output_size)
    plan = make_plan(b, plan_max_unpool, b.shape(x), b.shape(indices), layout, output_size)
    check_indices(b.dtype(indices))
    size, bounds = product(plan.call.sizes), b.bounds(indices)
    if bounds is not None and known(size) and (bounds[0] < 0 or bounds[1] >= size):
        raise ValueError(
            f"indices holds {bounds[0] if bounds[0] < 0 else bounds[1]}, which is out of range: "
            f"output_size={show(output_size)} has indices 0 to {size - 1}. Pass the spatial sizes "
            "of the array that was pooled."
        )
    indices = to_canonical(b, indices, plan.inputs[1], b.widest_int)
    result = run(b, plan.call, to_canonical(b, x, plan.inputs[0]), indices)
    return from_canonical(b, result, plan.result, b.dtype(x))


@wrappable
def adaptive_avg_pool(x: ArrayT, output_size: Ints, *, layout: str) -> ArrayT:
    """Take the means of `output_size` bins along each spatial axis.

    Bin `i` of `m` over `n` elements is `[floor(i * n / m), ceil((i + 1) * n / m))`.

    Args:
        x: The input.
        output_size: The number of bins: an integer, or one per spatial axis. 1 pools globally.
        layout: One letter an axis, such as "NHWC".

    Examples:
        >>> tr.adaptive_avg_pool(np.array([1.0, 2, 3, 4, 5]), 2, layout="W")
        array([2., 4.])
    """
    b, x = backend_of("x", x)
    output_size = b.read_sizes(output_size)
    plan = make_plan(b, plan_adaptive_pool, "adaptive_avg_pool", b.shape(x), output_size, layout)
    return _means(b, plan, x)


@overload
def adaptive_max_pool(
    x: ArrayT, output_size: Ints, *, layout: str, return_indices: Literal[False] = False
) -> ArrayT: ...


@overload
def adaptive_max_pool(
    x: ArrayT, output_size: Ints, *, layout: str, return_indices: Literal[True]
) -> tuple[ArrayT, ArrayT]: ...


@overload
def adaptive_max_pool(
    x: ArrayT, output_size: Ints, *, layout: str, return_indices: bool
) -> ArrayT | tuple[ArrayT, ArrayT]: ...


@wrappable
def adaptive_max_pool(
    x: ArrayT, output_size: Ints, *, layout: str, return_indices: bool = False
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """Take the maxima of the bins of `adaptive_avg_pool`, with indices as in `max_pool`.

    Examples:
        >>> tr.adaptive_max_pool(np.array([1, 7, 3, 4, 5]), 2, layout="W", return_indices=True)
        (array([7, 5]), array([1, 4]))
    """
    b, x = backend_of("x", x)
    settings = b.read_sizes(output_size), layout, return_indices
    return _maxima(
        b, make_plan(b, plan_adaptive_pool, "adaptive_max_pool", b.shape(x), *settings), x
    )


def _means(b: Backend, plan: Plan, x: Array) -> Array:
    dtype = mean_dtype(b, "x", b.dtype(x))
    x = to_canonical(b, x, plan.inputs[0], b.working_dtype(plan.call, dtype))
    return from_canonical(b, run(b, plan.call, x), plan.result, dtype)


def _maxima(b: Backend, plan: Plan, x: Array) -> Any:
    dtype = b.dtype(x)
    x = to_canonical(b, x, plan.inputs[0], b.working_dtype(plan.call, ordered_dtype(dtype)))
    result = run(b, plan.call, x)
    if not plan.call.return_indices:
        return from_canonical(b, result, plan.result, dtype)
    values, indices = result
    return from_canonical(b, values, plan.result, dtype), from_canonical(b, indices, plan.result)


def check_quantize(quantize: Any) -> None:
    if not callable(quantize):
        raise TypeError(f"quantize={show(quantize)} is not callable. Pass a function or None.")


def check_power(p: Any) -> None:
    if isinstance(p, bool) or not isinstance(p, int | float | Real):
        raise TypeError(f"p={show(p)} is not a number. Pass a positive one, such as 2.")
    if not float(p) > 0:
        raise ValueError(f"p={show(p)} must be positive. Use 1, 2 or inf, for example.")


def check_indices(dtype: str) -> None:
    if not is_integer(dtype) or dtype == "bool":
        raise TypeError(
            f"indices has dtype {dtype}, not an integer one. "
            "Pass the indices that max_pool returns with return_indices=True."
        )
