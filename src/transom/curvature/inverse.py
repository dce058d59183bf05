"""The damped inverse of a Kronecker-factored curvature, applied to a gradient."""

import math
from typing import Any, NamedTuple

from transom.backends import backend_of, companion
from transom.backends.foreign import unconverted
from transom.curvature.checks import (
    check_finite,
    fails_somewhere,
    read_array,
    read_factor,
    real_number,
)
from transom.curvature.running import RunningFactor
from transom.geometry.arguments import show
from transom.geometry.arrangement import inverse_order
from transom.geometry.layout import axis_tokens
from transom.geometry.sizes import Shape, known
from transom.ops.wrappers import underlying
from transom.spec.backend import Array, Backend

#: Opposite entries of a factor may differ by this fraction, enough for rounding to bfloat16.
_MOST_SKEW = 0.01


class Decomposition(NamedTuple):
    """A factor's eigenvalues, (groups, D), and its eigenvectors, the columns of (groups, D, D)."""

    values: Any
    vectors: Any


@unconverted
def decompose(factor: Any) -> Decomposition:
    """Do the costly part of `precondition` once, for many steps and any damping.

    Args:
        factor: A symmetric factor of (groups, D, D), or a `RunningFactor`.

    Examples:
        >>> tr.curvature.decompose(np.array([[[2.0, 1], [1, 2]]])).values
        array([[1., 3.]])
    """
    return _decompose("factor", factor)


def _decompose(name: str, factor: Any) -> Decomposition:
    b, factor = read_factor(name, factor.value if isinstance(factor, RunningFactor) else factor)
    _check_square(name, b.shape(factor))
    check_finite(b, name, factor, "Compute it from finite inputs and gradients.")
    values, vectors = b.eigh(_symmetric(b, name, factor))
    # A factor has no negative eigenvalue but by rounding, and one could cancel the damping.
    return Decomposition(b.where((values > 0) | (values != values), values, 0), vectors)


def _symmetric(b: Backend, name: str, factor: Array) -> Array:
    """The symmetric part. Most libraries' `eigh` would read one triangle and ignore the other."""
    groups, size, _ = b.shape(factor)
    # A factor may be stored as its lower triangle alone.
    index = b.arange(size)
    above = b.reshape(index, [size, 1]) < b.reshape(index, [1, size])
    upper = b.sum(b.reshape(b.where(above, abs(factor), 0), [groups, size * size]), 1)
    lacking = above & b.reshape(upper == 0, [groups, 1, 1])
    factor = factor + b.where(lacking, b.permute(factor, [0, 2, 1]), 0)
    skew = b.permute(factor, [0, 2, 1]) - factor
    if b.eager:
        diagonal = b.slice(b.reshape(factor, [groups, size * size]), 1, 0, size, size + 1)
        typical = b.reshape(b.sum(abs(diagonal) / size, 1), [groups, 1, 1])
        if fails_somewhere(b, abs(skew) <= _MOST_SKEW * (abs(factor) + typical)):
            raise ValueError(
                f"{name} of shape {show(b.shape(factor))} is not symmetric, as every factor is. "
                "Pass what input_factor or output_factor returned, or its lower triangle."
            )
    return factor + skew / 2


@unconverted
def precondition(
    grad: Any,
    input_factor: Any,
    output_factor: Any,
    *,
    kernel_layout: str,
    damping: Any,
    bias_grad: Any = None,
) -> Any:
    """K-FAC's step direction: `(A + π √damping I)⁻¹ V (G + √damping / π I)⁻¹` for each group.

    `V` is the group's gradient as a (D, O) matrix, and `A` and `G` are its factors. `π²` is the
    mean eigenvalue of `A` over that of `G` (factored Tikhonov damping), or 1 if either is 0.

    Args:
        grad: The gradient of the kernel. The result has its shape, dtype and library.
        input_factor: `A`, computed with the same `kernel_layout`: an array, a `RunningFactor` or a
            `Decomposition`.
        output_factor: `G`, likewise.
        kernel_layout: The axes of `grad`, such as "HWIO", "OI*", or "IO" for a dense layer.
        damping: A number that is not negative. With 0, both factors must be invertible.
        bias_grad: The gradient of the bias, if `A` has `bias=True`. The result is then the pair of
            the kernel's direction and the bias's.

    Examples:
        >>> a, g = np.array([[[3.0, 0], [0, 1]]]), np.array([[[2.0]]])
        >>> tr.curvature.precondition(np.array([[12.0], [12]]), a, g, kernel_layout="IO", damping=1)
        array([[1.],
               [2.]])
    """
    b, grad, dtype = read_array("grad", grad)
    shape, working = b.shape(grad), b.dtype(grad)
    outputs = _output_axis(kernel_layout, shape)
    root = _damping(b, damping, working) ** 0.5
    a = _read_decomposition(b, "input_factor", input_factor, working)
    g = _read_decomposition(b, "output_factor", output_factor, working)
    if isinstance(root, float) and root == 0 and b.eager:
        _check_invertible(b, "input_factor", a)
        _check_invertible(b, "output_factor", g)

    rest = [dim for dim in range(len(shape)) if dim not in outputs]
    length, filters = [math.prod([shape[dim] for dim in dims]) for dims in (rest, outputs)]
    matrix = b.reshape(b.permute(grad, rest + outputs), [length, filters])
    if bias_grad is not None:
        bias_grad = companion(b, "bias_grad", read_array("bias_grad", bias_grad)[1])
        if b.shape(bias_grad) != (filters,):
            raise ValueError(
                f"bias_grad has shape {show(b.shape(bias_grad))}, but grad has {filters} output "
                f"channels in kernel_layout={show(kernel_layout)}. Pass one of shape ({filters},)."
            )
        matrix = b.concat([matrix, b.reshape(b.cast(bias_grad, working), [1, filters])], 0)
    (groups, rows), (other_groups, width) = b.shape(a.values), b.shape(g.values)
    if other_groups != groups or (rows, groups * width) != b.shape(matrix):
        raise ValueError(
            f"input_factor of shape {(groups, rows, rows)} and output_factor of shape "
            f"{(other_groups, width, width)} don't fit grad of shape {show(shape)}, which in "
            f"kernel_layout={show(kernel_layout)} has {filters} filters of {length} weights. Check "
            "kernel_layout and groups, and pass bias_grad just if input_factor has bias=True."
        )

    blocks = b.permute(b.reshape(matrix, [rows, groups, width]), [1, 0, 2])
    matrix = b.reshape(b.permute(_solve(b, blocks, a, g, root), [1, 0, 2]), [rows, filters])
    matrix = b.cast(matrix, dtype)
    kernel = b.reshape(b.slice(matrix, 0, 0, length), [shape[dim] for dim in rest + outputs])
    kernel = b.finish(b.permute(kernel, inverse_order(rest + outputs)))
    if bias_grad is None:
        return kernel
    return kernel, b.reshape(b.slice(matrix, 0, length, 1), [filters])


def _solve(b: Backend, blocks: Array, a: Decomposition, g: Decomposition, root: Array) -> Array:
    """In the factors' eigenbases the damped curvature is diagonal."""
    groups, rows, width = b.shape(blocks)
    left, right = b.reshape(a.values, [groups, rows, 1]), b.reshape(g.values, [groups, 1, width])
    means = [b.reshape(b.sum(f.values, 1), [groups, 1, 1]) / n for f, n in ((a, rows), (g, width))]
    alive = (means[0] > 0) & (means[1] > 0)
    balance = b.where(alive, means[0], 1) ** 0.5 / b.where(alive, means[1], 1) ** 0.5
    turned = b.matmul(b.matmul(b.permute(a.vectors, [0, 2, 1]), blocks), g.vectors)
    turned = turned / ((left + balance * root) * (right + root / balance))
    return b.matmul(b.matmul(a.vectors, turned), b.permute(g.vectors, [0, 2, 1]))


def _read_decomposition(b: Backend, name: str, factor: Any, dtype: str) -> Decomposition:
    parts = factor if isinstance(factor, Decomposition) else _decompose(name, factor)
    values, vectors = [b.cast(companion(b, name, underlying(name, x)), dtype) for x in parts]
    _check_square(name, b.shape(vectors))
    if b.shape(values) != b.shape(vectors)[:2]:
        raise ValueError(
            f"{name} has values of shape {show(b.shape(values))} and vectors of shape "
            f"{show(b.shape(vectors))}, which don't belong together. Pass what decompose returned."
        )
    return Decomposition(values, vectors)


def _check_square(name: str, shape: Shape) -> None:
    if len(shape) != 3 or not known(*shape) or shape[1] != shape[2] or 0 in shape:
        raise ValueError(
            f"{name} has shape {show(shape)}, but a factor has the known, non-empty shape "
            "(groups, D, D). Pass what input_factor or output_factor returned."
        )


def _check_invertible(b: Backend, name: str, factor: Decomposition) -> None:
    if fails_somewhere(b, factor.values != 0):
        raise ValueError(
            f"{name} has an eigenvalue of 0, so with damping=0 it has no inverse. "
            "Pass a small positive damping, such as 1e-3."
        )


def _damping(b: Backend, damping: Any, dtype: str) -> Array:
    """A checked number, or a traced scalar, which lets a compiled step change its damping."""
    damping = underlying("damping", damping)
    if getattr(damping, "shape", None) == () and not backend_of("damping", damping)[0].eager:
        return b.cast(companion(b, "damping", damping), dtype)
    return real_number("damping", damping, 0, math.inf, "Pass a small positive one, such as 1e-3.")


def _output_axis(kernel_layout: str, shape: Shape) -> list[int]:
    """The place of O, if there is one. A factor has all other axes in the kernel's own order."""
    tokens = axis_tokens("kernel_layout", kernel_layout, "HWIO")
    spare = len(shape) - len(tokens)
    if any(token in ("N", "...", "C") for token in tokens):
        raise ValueError(
            f"kernel_layout={show(kernel_layout)} must name one kernel: I and O for its channels "
            "(not C), and its spatial axes, as in 'HWIO'."
        )
    if not known(*shape) or (spare < -1 if "*" in tokens else spare != 0):
        raise ValueError(
            f"kernel_layout={show(kernel_layout)} does not fit grad of shape {show(shape)}. "
            "Give one letter to each axis of a kernel of known shape, as in 'HWIO' or 'OI*'."
        )
    if "O" not in tokens:
        return []
    place = tokens.index("O")
    return [place + spare if "*" in tokens[:place] else place]
