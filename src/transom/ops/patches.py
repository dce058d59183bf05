"""Cutting an array into patches, and summing patches back."""

from transom.backends import backend_of
from transom.geometry.arguments import Ints
from transom.geometry.padding import Padding, PadMode
from transom.lowering.patches import divide_by_overlap, fold_pairwise
from transom.ops.canonical import ArrayT, from_canonical, make_plan, to_canonical
from transom.ops.choice import run, working_dtype
from transom.ops.executable import apply
from transom.ops.wrappers import wrappable
from transom.spec.dtypes import fill_value, folds_mean, mean_dtype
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

    Examples:
        >>> tr.patches(np.arange(5), 3, layout="W", stride=2)
        array([[0, 1, 2],
               [2, 3, 4]])
    """
    settings = window, layout, stride, dilation, padding, pad_mode, patch_layout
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
) -> ArrayT:
    """Add patches back where they were cut from: the adjoint of `patches`.

    The other arguments are those that `patches` was given.

    Args:
        patches: An array in `patch_layout`.
        layout: The layout of the result.
        output_size: The spatial sizes of the result.
        reduce: "sum", or "mean" to divide each element by the number of taps that reached it.
            The mean inverts `patches`, and gives 0 where no window reached.

    Examples:
        >>> tr.fold(np.ones((2, 3)), 3, layout="W", output_size=5, stride=2)
        array([1., 1., 2., 1., 1.])
    """
    rest = stride, dilation, padding, pad_mode, patch_layout
    if not folds_mean(reduce):
        return apply(FOLD, (patches,), (window, layout, output_size, *rest))
    b, x = backend_of("patches", patches)
    plan = make_plan(b, FOLD, b.shape(x), window, layout, b.read_sizes(output_size), *rest)
    dtype = mean_dtype(b, "patches", b.dtype(x))
    x = to_canonical(b, x, plan.inputs[0], working_dtype(b, plan.call, dtype))
    sums = fold_pairwise(run, b, plan.call, x)
    return from_canonical(b, divide_by_overlap(b, plan.call, sums), plan.result, dtype)
