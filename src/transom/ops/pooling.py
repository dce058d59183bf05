"""Pooling over sliding windows and adaptive bins."""

from collections.abc import Callable
from typing import Any, Literal, overload

from transom.backends import backend_of, companion
from transom.geometry.arguments import Ints, show
from transom.geometry.padding import Padding
from transom.geometry.sizes import known, product
from transom.lowering.norms import norms
from transom.lowering.pieces import pool_in_pieces
from transom.lowering.pooling import divide_by_count
from transom.ops.canonical import ArrayT, from_canonical, make_plan, to_canonical
from transom.ops.choice import run, with_dtypes, working_dtype
from transom.ops.executable import apply
from transom.ops.wrappers import wrappable
from transom.spec.backend import Array
from transom.spec.call import Call
from transom.spec.operations import (
    ADAPTIVE_AVG_POOL,
    ADAPTIVE_MAX_POOL,
    AVG_POOL,
    LP_POOL,
    MAX_POOL,
    MAX_UNPOOL,
    SUM_POOL,
)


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
    settings = window, layout, stride, dilation, padding, ceil, False, return_indices
    return apply(MAX_POOL, (x,), settings)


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
    settings = window, layout, stride, dilation, padding, ceil, count_padding
    if quantize is None:
        return apply(AVG_POOL, (x,), settings)
    b, x = backend_of("x", x)
    plan = make_plan(b, SUM_POOL, b.shape(x), *settings)
    dtype = AVG_POOL.dtype(b, {"x": b.dtype(x)}, {"quantize": quantize})
    working = working_dtype(b, plan.call, dtype)
    call = with_dtypes(plan.call, [b.dtype(x)], working, working)
    sums = run(b, call, to_canonical(b, x, plan.inputs[0]))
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

    High powers do not overflow, and the gradient by a zero is 0. The other arguments are those of
    `max_pool`.

    Args:
        p: A positive number; `inf` gives the largest magnitude.

    Examples:
        >>> tr.lp_pool(np.array([3.0, -4, 5, 12]), 2, layout="W")
        array([ 5., 13.])
    """
    b, x = backend_of("x", x)
    dtype = LP_POOL.dtype(b, {"x": b.dtype(x)}, {"p": p})
    plan = make_plan(b, LP_POOL, b.shape(x), window, layout, stride, dilation, padding, ceil)
    working = working_dtype(b, plan.call, dtype)

    def pool(call: Call, x: Array) -> Array:
        return norms(run, b, call, b.cast(x, working), float(p))

    x = to_canonical(b, x, plan.inputs[0])
    in_place = b.cpu and b.tuning.steps(b.context, plan.call, working).in_place
    y = pool_in_pieces(pool, b, plan.call, x, dtype) if in_place else pool(plan.call, x)
    return from_canonical(b, y, plan.result, dtype)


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
    output_size = b.read_sizes(output_size)
    plan = make_plan(b, MAX_UNPOOL, b.shape(x), b.shape(indices), layout, output_size)
    dtype = MAX_UNPOOL.dtype(b, {"x": b.dtype(x), "indices": b.dtype(indices)}, {})
    size, bounds = product(plan.call.sizes), b.bounds(indices)
    if bounds is not None and known(size) and (bounds[0] < 0 or bounds[1] >= size):
        raise ValueError(
            f"indices holds {bounds[0] if bounds[0] < 0 else bounds[1]}, which is out of range: "
            f"output_size={show(output_size)} has indices 0 to {size - 1}. Pass the spatial sizes "
            "of the array that was pooled."
        )
    indices = to_canonical(b, indices, plan.inputs[1], b.widest_int)
    result = run(b, plan.call, to_canonical(b, x, plan.inputs[0]), indices)
    return from_canonical(b, result, plan.result, dtype)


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
    return apply(ADAPTIVE_AVG_POOL, (x,), (output_size, layout))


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
    return apply(ADAPTIVE_MAX_POOL, (x,), (output_size, layout, return_indices))
