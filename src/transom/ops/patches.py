"""Cutting an array into patches, and summing patches back."""

from typing import Any

from transom.backends import backend_of, companion
from transom.geometry.arguments import Ints
from transom.geometry.padding import Padding, PadMode
from transom.lowering.patches import divide_by_overlap, divide_by_weights, fold_pairwise, weighted
from transom.ops.canonical import ArrayT, from_canonical, make_plan, to_canonical
from transom.ops.choice import choose, converts, run, with_dtypes, working_dtype
from transom.ops.executable import apply
from transom.ops.wrappers import wrappable
from transom.spec.backend import Array, Backend
from transom.spec.call import Call
from transom.spec.dtypes import fill_value, folds_mean
from transom.spec.operations import FOLD, PATCHES


@wrappable
def patches(
    x: ArrayT,
    window: Ints,
    *,
    layout: str,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    pad_value: object = 0,
    patch_layout: str | None = None,
    cover: str | None = None,
) -> ArrayT:
    """Copy every window of `x` into a new array, bit for bit, whatever its dtype.

    Args:
        x: The array to cut up.
        window: The window's size: an integer, or one per spatial axis.
        layout: One letter an axis, such as "NHWC".
        stride: Step between windows.
        dilation: Step between the taps of a window.
        padding: An integer; an integer or `(low, high)` pair per axis, where negative crops; or
            "valid", "same", "same_lower", "full" or "causal".
        pad_mode: "constant", "reflect", "symmetric", "edge" or "wrap", as in `numpy.pad`; or one
            of them for each spatial axis.
        pad_value: What constant padding holds.
        patch_layout: The result's axes: the layout's letters, a small letter for each offset
            inside the window, and parentheses to merge axes, as in "N(Chw)(HW)". By default the
            offsets follow the last spatial axis.
        cover: How to reach the end of the padded axes, where the stride leaves a rest. "pad" adds
            a window that passes the end, padded by `pad_mode`; it also fills an axis that is
            shorter than the window. "shift" adds one that is flush with the end.

    Examples:
        >>> tr.patches(np.arange(5), 3, layout="W", stride=2)
        array([[0, 1, 2],
               [2, 3, 4]])
        >>> tr.patches(np.arange(1, 7), 4, layout="W", stride=3, cover="shift")
        array([[1, 2, 3, 4],
               [3, 4, 5, 6]])
    """
    settings = window, layout, stride, dilation, padding, pad_mode, patch_layout, cover
    if type(pad_value) is int and pad_value == 0:
        return apply(PATCHES, (x,), settings)
    b, x = backend_of("x", x)
    plan = make_plan(b, PATCHES, b.shape(x), *settings)
    value = fill_value(pad_value, b.dtype(x))
    result = run(b, plan.call, to_canonical(b, x, plan.inputs[0]), value)
    return from_canonical(b, result, plan.result)


@wrappable
def fold(
    patches: ArrayT,
    window: Ints,
    *,
    layout: str,
    output_size: Ints,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    patch_layout: str | None = None,
    reduce: str = "sum",
    cover: str | None = None,
    weights: Any = None,
) -> ArrayT:
    """Add patches back where they were cut from: the adjoint of `patches`.

    The other arguments are those that `patches` was given.

    Args:
        patches: An array in `patch_layout`.
        layout: The layout of the result.
        output_size: The spatial sizes of the result.
        reduce: "sum", or "mean" to divide each element by the number of taps that reached it.
            The mean inverts `patches`, and gives 0 where no window reached.
        weights: An array of the window's shape, which multiplies each patch. The mean then
            divides by the sum of the weights on each element, and gives 0 where that is 0.

    Examples:
        >>> tr.fold(np.ones((2, 3)), 3, layout="W", output_size=5, stride=2)
        array([1., 1., 2., 1., 1.])
    """
    rest, mean = (stride, dilation, padding, pad_mode, patch_layout, cover), folds_mean(reduce)
    if weights is None and not mean:
        return apply(FOLD, (patches,), (window, layout, output_size, *rest))
    b, x = backend_of("patches", patches)
    factors = [] if weights is None else [companion(b, "weights", weights)]
    settings = window, layout, b.read_sizes(output_size), *rest, *map(b.shape, factors)
    plan = make_plan(b, FOLD, b.shape(x), *settings)
    dtypes = {name: b.dtype(each) for name, each in zip(("patches", "weights"), (x, *factors))}
    call, dtype = plan.call, FOLD.dtype(b, dtypes, {"reduce": reduce})
    working = working_dtype(b, call, dtype)
    factors = [b.cast(w, working) for w in factors]
    as_given = b.dtype(x) != working and converts(b, call, working)
    x = to_canonical(b, x, plan.inputs[0], None if as_given else working)
    if as_given:
        call = with_dtypes(call, [b.dtype(x)], working, working if mean else dtype)
    if not mean:
        image = _weighted_fold(b, call, x, *factors)
    elif factors:
        sums = fold_pairwise(_weighted_fold, b, call, x, *factors)
        image = divide_by_weights(run, b, call, sums, *factors)
    else:
        image = divide_by_overlap(b, call, fold_pairwise(run, b, call, x))
    return from_canonical(b, image, plan.result, dtype)


def _weighted_fold(b: Backend, call: Call, x: Array, weights: Array) -> Array:
    """A kernel multiplies as it adds, which saves a copy of the patches, but has no gradient."""
    plain = b.bridge is not None and b.bridge.signatures([x, weights]) is not None
    if plain and choose(b, call, b.dtype(weights)).weighs:
        return run(b, call, x, weights)
    return run(b, call, weighted(b, x, weights))
