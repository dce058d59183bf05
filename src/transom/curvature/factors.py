"""The two Kronecker factors of a convolution's curvature."""

from math import prod
from typing import Any

from transom.backends import backend_of
from transom.curvature import lags, sums
from transom.curvature.accumulator import Accumulator
from transom.curvature.budget import Budget
from transom.curvature.dense import as_convolution, pointwise
from transom.curvature.pieces import settle_padding
from transom.curvature.plans import (
    check_batch,
    gradient_shape,
    patch_order,
    patch_shape,
    plan_inputs,
    plan_outputs,
    read_scaling,
    real_dtype,
)
from transom.geometry.arguments import Ints, flag
from transom.geometry.padding import Padding, PadMode
from transom.geometry.sizes import known, product
from transom.ops.canonical import ArrayT, remembered, to_canonical
from transom.ops.wrappers import wrappable
from transom.spec.backend import Array, Backend
from transom.spec.call import Call, Plan


@wrappable
def input_factor(
    x: ArrayT,
    window: Ints,
    *,
    layout: str,
    kernel_layout: str | None = None,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    groups: int = 1,
    bias: bool = False,
    approximation: str = "expand",
    positions: str = "mean",
) -> ArrayT:
    """The second moment of a convolution's patches, as exactly symmetric (groups, D, D).

    `a[n, t]` is one group's patch at position `t` of `T`, in example `n` of `N`. Its `D` elements
    are ordered as the kernel's axes without O. The arguments up to `groups` are those of `conv`.

    Args:
        window: The kernel's spatial sizes. It is 1 for a dense layer, whose layout is "NC".
        bias: Whether each patch ends in a 1, which stands for the bias.
        approximation: "expand" is `Σₙ Σₜ a aᵀ / N`, and "reduce" is `Σₙ (Σₜ a)(Σₜ a)ᵀ / N`.
        positions: "sum", or "mean" to divide by `T` for "expand" and by `T²` for "reduce".

    Examples:
        >>> tr.curvature.input_factor(np.array([1.0, 2, 3]), 2, layout="W", positions="sum")
        array([[[ 5.,  8.],
                [ 8., 13.]]])
    """
    b, x = backend_of("x", x)
    settings = window, layout, kernel_layout, stride, dilation, padding, pad_mode, groups
    (x,), settings = as_convolution(b, {"x": x}, settings)
    plan = remembered(b, plan_inputs, (), (b.shape(x), *settings))
    return _factor(b, "x", x, plan, flag("bias", bias), approximation, positions)


@wrappable
def output_factor(
    grad: ArrayT,
    *,
    layout: str,
    groups: int = 1,
    approximation: str = "expand",
    positions: str = "sum",
) -> ArrayT:
    """The second moment of a convolution's output gradients, as exactly symmetric (groups, O, O).

    It is `input_factor` with one group's `O` gradients `g[n, t]` in place of the patches.

    Args:
        grad: The gradient of each example's own loss with respect to the convolution's result. If
            the loss is a mean over the batch, multiply its gradient by the batch size.

    Examples:
        >>> tr.curvature.output_factor(np.array([[1.0, 2], [3, 4]]), layout="WC")
        array([[[10., 14.],
                [14., 20.]]])
    """
    b, grad = backend_of("grad", grad)
    (grad,), (_, layout, *_) = as_convolution(b, {"grad": grad}, pointwise(layout, groups))
    plan = remembered(b, plan_outputs, (), (b.shape(grad), layout, groups))
    return _factor(b, "grad", grad, plan, False, approximation, positions)


def _factor(
    b: Backend, name: str, x: Array, plan: Plan, bias: bool, approximation: str, positions: str
) -> Any:
    expand, mean = read_scaling(approximation, positions)
    check_batch(name, plan)
    budget = Budget.of(b, plan.call, x, real_dtype(b, {name: b.dtype(x)}))
    counts, sizes = plan.call.positions, plan.call.sizes
    if known(*sizes) and prod(counts) > prod(sizes):
        # No such array is made, but a mistyped padding would take years to work through.
        b.check_fits(counts, budget.dtype, "One channel of the convolution's result")
    groups, size, _ = gradient_shape(plan.call, bias)
    result = Accumulator(b, budget, (groups, size, size))

    call, x = settle_padding(b, plan.call, to_canonical(b, x, plan.inputs[0]))
    examples = sums.as_number(b, call.batch, budget.dtype)
    windows = sums.as_number(b, product(call.positions), budget.dtype)
    # Which entries are left to mirror: by default, those below the diagonal.
    tap_major, symmetric = False, False
    if call.channels and not expand:
        for vectors in sums.patch_sums(b, call, x, budget):
            sums.add_outer_products(b, vectors, budget, result)
    elif call.channels and (whole := budget.patch_products(b, call, x)) is not None:
        _add_tap_major(b, call, whole, result)
        symmetric = not bias
    elif call.channels and _prefers_lags(call, budget):
        lags.add_products(b, call, x, budget, result)
        tap_major = True
    elif call.channels:
        sums.add_products(b, call, x, budget, result)
    ones = windows if expand else windows * windows
    if bias:
        _add_bias_row(b, call, x, budget, result, 1.0 if expand else windows, examples * ones)
    if not symmetric:
        result.mirror(_tap_major_ranks(b, call, bias) if tap_major else b.arange(size))
    result.divide(examples * ones if mean else examples)
    return result.array


def _prefers_lags(call: Call, budget: Budget) -> bool:
    if all(len(axis.phases()) == axis.window for axis in call.axes):
        return False  # No two taps read the same element, so the patches are no larger than `x`.
    if not known(call.batch, *call.sizes):
        return True  # The patches could not be cut into pieces.
    by_patches = sums.cost(call, budget)
    return by_patches > 4 * budget.overhead and lags.cost(call, budget) < by_patches


def _add_tap_major(b: Backend, call: Call, matrices: Array, result: Accumulator) -> None:
    """Add (groups, D, D) whose rows and columns are in the canonical order."""
    shape, order = [*call.window, call.channels // call.groups], patch_order(call)
    axes = [0, *[first + dim for first in (1, 1 + len(shape)) for dim in order]]
    unraveled = b.permute(b.reshape(matrices, [call.groups, *shape, *shape]), axes)
    result.add(unraveled, [0] * len(axes), patch_shape(call))


def _tap_major_ranks(b: Backend, call: Call, bias: bool) -> Array:
    """For each element of a patch in the kernel's order, its place in the canonical order."""
    shape = [*call.window, call.channels // call.groups]
    ranks = b.permute(b.reshape(b.arange(prod(shape)), shape), patch_order(call))
    return b.pad(b.reshape(ranks, [prod(shape)]), [(0, int(bias))], prod(shape))


def _add_bias_row(
    b: Backend,
    call: Call,
    x: Array,
    budget: Budget,
    result: Accumulator,
    weight: Array,
    corner: Array,
) -> None:
    """The last row is the sum of all patches times `weight`, and then `corner`."""
    groups, length = call.groups, result.shape[1] - 1
    if length:
        row = sum([b.sum_in_blocks(vectors, 0) for vectors in sums.patch_sums(b, call, x, budget)])
        result.add(b.reshape(row, [groups, 1, length]) * weight, [0, length, 0])
    result.add(b.zeros([groups, 1, 1], budget.dtype) + corner, [0, length, length])
