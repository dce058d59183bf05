"""What follows from each example's own kernel gradient, without keeping them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf, prod
from operator import add
from typing import Any

import numpy as np

from transom.backends import backend_of, companion
from transom.curvature import sums
from transom.curvature.accumulator import Accumulator
from transom.curvature.budget import COPY, Budget, lanes
from transom.curvature.checks import fails_somewhere
from transom.curvature.dense import as_convolution
from transom.curvature.pieces import cut, part, runs, settle_padding, split_call
from transom.curvature.plans import check_batch, gradient_shape, patch_order, real_dtype
from transom.geometry.arguments import Ints, flag
from transom.geometry.axis import Axis
from transom.geometry.padding import Padding, PadMode
from transom.geometry.runs import Run
from transom.geometry.sizes import is_zero, known
from transom.lowering.axes import resplit
from transom.ops.canonical import ArrayT, make_plan, to_canonical
from transom.ops.choice import run
from transom.ops.wrappers import wrappable
from transom.spec.backend import Array, Backend
from transom.spec.call import Call, Plan
from transom.spec.operations import CONV_KERNEL_GRAD

#: A norm whose square overflows comes into the middle of the dtype's range with this factor.
_SHRINK = {"float32": 2.0**-96, "float64": 2.0**-768}


@wrappable
def diagonal_factor(
    x: ArrayT,
    grad: Any,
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
) -> ArrayT:
    """The mean of the examples' squared gradients, `Σₙ (Σₜ a gᵀ)² / N`, as (groups, D, O).

    This is the exact diagonal of the empirical Fisher matrix. The arguments are those of
    `conv_kernel_grad`, and the rows those of `input_factor`: with `bias`, the last is the bias's.

    Examples:
        >>> x, grad = np.array([[1.0, 2], [3, 4]]), np.array([[1.0], [-1]])
        >>> tr.curvature.diagonal_factor(x, grad, 2, layout="NW")
        array([[[ 5.],
                [10.]]])
    """
    settings = window, layout, kernel_layout, stride, dilation, padding, pad_mode, groups
    layer, bias = _LayerArrays.of(x, grad, settings), flag("bias", bias)
    check_batch("x", layer.plan)
    b, call, rank = layer.b, layer.call, layer.call.rank
    _, length, width = gradient_shape(call, bias=False)
    result = Accumulator(b, layer.budget, (call.groups, length + bias, width))
    for groups_run, filters, block in layer.blocks():
        squares = reduce(add, block.squared_gradients())
        squares = resplit(b, squares, rank + 1, 1, [groups_run.length, filters.length])
        squares = b.permute(squares, [rank + 1, *patch_order(call), rank + 2])
        result.add(resplit(b, squares, 1, rank + 1, [length]), [groups_run.start, 0, filters.start])
    if bias and width:
        row = sum([b.sum_in_blocks(each * each, 0) for each in layer.bias_gradients()])
        result.add(b.reshape(row, [call.groups, 1, width]), [0, length, 0])
    result.divide(sums.as_number(b, call.batch, layer.budget.dtype))
    return result.array


@wrappable
def per_example_norms(
    x: ArrayT,
    grad: Any,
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
) -> ArrayT:
    """The Euclidean norm of each example's kernel gradient, over all groups, as (N,).

    The arguments are those of `conv_kernel_grad`. With `bias`, the bias's gradient counts too.
    Several batch axes come flattened into one.

    Examples:
        >>> x, grad = np.array([[3.0, 4], [5, 12]]), np.array([[1.0], [-2]])
        >>> tr.curvature.per_example_norms(x, grad, 2, layout="NW")
        array([ 5., 26.])
    """
    settings = window, layout, kernel_layout, stride, dilation, padding, pad_mode, groups
    layer, bias = _LayerArrays.of(x, grad, settings), flag("bias", bias)
    b, gram = layer.b, _prefers_gram(layer.call, layer.budget)
    if not b.eager:
        return _root(b, layer.squares(bias, gram))
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        squares = layer.squares(bias, gram)
        if gram and fails_somewhere(b, abs(squares) < inf):
            # A patch's own square can overflow, however small the gradient that it meets.
            squares = layer.squares(bias)
        fits = squares != inf
        if not fails_somewhere(b, fits):
            return _root(b, squares)
        shrink = _SHRINK[layer.budget.dtype]
        roots = _root(b, b.where(fits, squares, layer.squares(bias, scale=shrink)))
        return b.where(fits, roots, roots / shrink)


def _root(b: Backend, squares: Array) -> Array:
    # Rounding can take the Gram form below 0, and there the root has no derivative either.
    kept = (squares > 0) | (squares != squares)
    return b.where(kept, b.where(kept, squares, 1) ** 0.5, 0)


def _dot(b: Backend, first: Array, second: Array) -> Array:
    """The inner product of each example's arrays."""
    examples, *rest = b.shape(first)
    products = first * second
    # One axis at a time: each sum is short, and a transposed array needs no copy.
    for _ in rest:
        products = b.sum_in_blocks(products, 1)
    return b.reshape(products, [examples])


def _prefers_gram(call: Call, budget: Budget) -> bool:
    """Whether to use `Σₜ Σₛ (aₜ·aₛ)(gₜ·gₛ)`, which suits few positions and many channels."""
    if not (known(*call.positions) and call.channels and call.filters):
        return False
    count, length = prod(call.positions), prod(call.window) * call.channels
    _, tiles = split_call(
        replace(call, batch=1), budget, max(length, call.filters, call.groups * count)
    )
    if len(tiles) > 1:
        return False  # Not even one example would fit.
    by_gram = count * (length + call.filters) * (lanes(count) + 3 * COPY)
    by_gram += 4 * COPY * call.groups * count**2
    width = call.filters // call.groups
    return by_gram < length * (count * lanes(width) + 3 * COPY * width)


@dataclass(frozen=True)
class _LayerArrays:
    """A convolution's canonical input and output gradient, still in their own dtypes."""

    b: Backend
    plan: Plan
    call: Call
    x: Array
    grad: Array
    budget: Budget

    @classmethod
    def of(cls, x: Any, grad: Any, settings: tuple[Any, ...]) -> "_LayerArrays":
        b, x = backend_of("x", x)
        grad = companion(b, "grad", grad)
        dtype = real_dtype(b, {"x": b.dtype(x), "grad": b.dtype(grad)})
        (x, grad), settings = as_convolution(b, {"x": x, "grad": grad}, settings)
        plan = make_plan(b, CONV_KERNEL_GRAD, b.shape(x), b.shape(grad), *settings, True)
        budget = Budget.of(b, plan.call, x, dtype)
        call, x = settle_padding(b, plan.call, to_canonical(b, x, plan.inputs[0]))
        return cls(b, plan, call, x, to_canonical(b, grad, plan.inputs[1]), budget)

    def blocks(self) -> Iterator[tuple[Run, Run, "_LayerArrays"]]:
        """Runs of groups and of their filters whose kernel fits the budget, with their arrays."""
        b, call, last = self.b, self.call, self.call.rank + 1
        depth, width = call.channels // call.groups, call.filters // call.groups
        if not (depth and width):
            return
        room = max(self.budget.elements // (prod(call.window) * depth), 1)
        for groups in runs(call.groups, max(room // width, 1)):
            x = part(b, self.x, last, Run(groups.start * depth, groups.length * depth))
            for filters in runs(width, room - room % 64 if 64 < room < width else room):
                own = Run(groups.start * width + filters.start, groups.length * filters.length)
                narrow = replace(call, channels=groups.length * depth, filters=own.length)
                narrow = replace(narrow, groups=groups.length, memory_order=())
                grad = part(b, self.grad, last, own)
                yield groups, filters, replace(self, call=narrow, x=x, grad=grad)

    def gradients(self) -> Iterator[Array]:
        """The canonical kernel gradients of a few examples at a time."""
        b, call, budget = self.b, self.call, self.budget
        unfolded = prod(call.window) * call.channels if budget.unfolds else 0
        kernel = prod(call.kernel_shape[1:])
        batches, tiles = split_call(call, budget, max(unfolded, call.filters), kernel)
        for examples in batches:
            total = None
            for tile in tiles:
                piece, x = cut(b, call, self.x, examples, tile, budget.dtype)
                term = run(b, piece, x, self._grad_of(examples, tile))
                total = term if total is None else total + term
            yield total

    def squared_gradients(self) -> Iterator[Array]:
        """The sums of the elementwise squares of `gradients`."""
        b, call = self.b, self.call
        if not (known(*call.positions) and prod(call.positions) == 1):
            yield from (b.sum_in_blocks(each * each, 0) for each in self.gradients())
            return
        # With one position, `(a gᵀ)²` is `a² g²ᵀ`, so one product sums over the examples.
        call = replace(call, per_example=False, memory_order=())
        batches, (tile,) = split_call(call, self.budget, call.filters)
        for examples in batches:
            piece, x = cut(b, call, self.x, examples, tile, self.budget.dtype)
            grad = self._grad_of(examples, tile)
            yield run(b, piece, x * x, grad * grad)

    def bias_gradients(self) -> Iterator[Array]:
        """The (examples, groups, filters) of a few examples at a time."""
        axes = [Axis(axis.name, axis.output_size, 1) for axis in self.call.axes]
        call = replace(self.call, channels=self.call.filters, axes=tuple(axes))
        return sums.patch_sums(self.b, call, self.grad, self.budget)

    def squares(self, bias: bool, gram: bool = False, scale: float = 1) -> Array:
        """Each example's squared norm; unless by the Gram form, of its gradient times `scale`."""
        b, call = self.b, self.call

        def squared(batches: Iterator[Array]) -> Array:
            scaled = batches if scale == 1 else (each * scale for each in batches)
            return b.concat([_dot(b, each, each) for each in scaled], 0)

        squares = b.zeros([call.batch], self.budget.dtype)
        if is_zero(call.batch):
            return squares
        if gram:
            squares = self._squares_by_gram()
        else:
            for _, _, block in self.blocks():
                squares = squares + squared(block.gradients())
        return squares + squared(self.bias_gradients()) if bias and call.filters else squares

    def _squares_by_gram(self) -> Array:
        """The kernel's part, from the products among an example's patches and its gradients."""
        b, call, groups = self.b, self.call, self.call.groups
        count, length = prod(call.positions), prod(call.window) * call.channels
        tile, squares = [Run(0, size) for size in call.positions], []
        batches, _ = split_call(call, self.budget, max(length, call.filters, groups * count))
        # Inner products don't depend on the order within a patch, so take the cheapest.
        call = replace(call, memory_order=tuple(range(call.rank + 3)))
        for examples in batches:
            patches = sums.patch_vectors(
                b, *cut(b, call, self.x, examples, tile, self.budget.dtype)
            )
            grams = []
            for vectors, size in ((patches, length), (self._grad_of(examples, tile), call.filters)):
                vectors = b.reshape(vectors, [examples.length, count, groups, size // groups])
                vectors = b.permute(vectors, [0, 3, 2, 1])
                grams.append(sums.contract(b, vectors, vectors, self.budget))
            squares.append(_dot(b, *grams))
        return b.concat(squares, 0)

    def _grad_of(self, examples: Run, tile: Sequence[Run]) -> Array:
        grad = self.grad
        for dim, own in enumerate([examples, *tile]):
            grad = part(self.b, grad, dim, own)
        return self.b.cast(grad, self.budget.dtype)
