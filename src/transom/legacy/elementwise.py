"""Elementwise arithmetic and comparisons.

Where a function has a corner, its gradient there is TensorFlow's on every backend.
"""

from typing import Any

from keras import ops

from transom.legacy.arguments import alike, dtype_of, tensor
from transom.legacy.native.base import Tensor
from transom.legacy.symbolic import node


@node
def abs(x: Tensor) -> Tensor:
    """The absolute value."""
    x = tensor(x)
    if "float" not in dtype_of(x):
        return ops.abs(x)
    return x * ops.stop_gradient(ops.sign(x))  # JAX's own has slope 1 at 0.


@node
def maximum(x: Tensor, y: Tensor) -> Tensor:
    """The larger of each pair. On a tie, `x` gets the whole gradient."""
    x, y = alike(x, y)
    return ops.where(ops.logical_or(ops.greater_equal(x, y), ops.not_equal(x, x)), x, y)


@node
def minimum(x: Tensor, y: Tensor) -> Tensor:
    """The smaller of each pair. On a tie, `x` gets the whole gradient."""
    x, y = alike(x, y)
    return ops.where(ops.logical_or(ops.less_equal(x, y), ops.not_equal(x, x)), x, y)


@node
def clip(x: Tensor, min_value: Any, max_value: Any) -> Tensor:
    """Limit `x` to a range. None leaves a side open; if the bounds cross, the lower wins."""
    x = tensor(x)
    if max_value is not None:
        x = minimum(x, max_value)
    return x if min_value is None else maximum(x, min_value)


@node
def sqrt(x: Tensor) -> Tensor:
    """The square root, and 0 for a negative number."""
    return ops.sqrt(maximum(tensor(x), 0))


@node
def pow(x: Tensor, a: Any) -> Tensor:
    """`x` to the power of `a`."""
    if isinstance(a, (int, float)):  # As a constant, it spares the gradient a log of `x`.
        return ops.power(tensor(x), a)
    return ops.power(*alike(x, a))


@node
def square(x: Tensor) -> Tensor:
    """The square."""
    return ops.square(tensor(x))


@node
def exp(x: Tensor) -> Tensor:
    """The exponential."""
    return ops.exp(tensor(x))


@node
def log(x: Tensor) -> Tensor:
    """The natural logarithm."""
    return ops.log(tensor(x))


@node
def sin(x: Tensor) -> Tensor:
    """The sine."""
    return ops.sin(tensor(x))


@node
def cos(x: Tensor) -> Tensor:
    """The cosine."""
    return ops.cos(tensor(x))


@node
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1."""
    return ops.sign(tensor(x))


@node
def round(x: Tensor) -> Tensor:
    """The nearest integer; a half goes to the even one."""
    return ops.round(tensor(x))


@node
def equal(x: Tensor, y: Tensor) -> Tensor:
    """`x == y`."""
    return ops.equal(*alike(x, y))


@node
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x != y`."""
    return ops.not_equal(*alike(x, y))


@node
def greater(x: Tensor, y: Tensor) -> Tensor:
    """`x > y`."""
    return ops.greater(*alike(x, y))


@node
def greater_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x >= y`."""
    return ops.greater_equal(*alike(x, y))


@node
def less(x: Tensor, y: Tensor) -> Tensor:
    """`x < y`."""
    return ops.less(*alike(x, y))


@node
def less_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x <= y`."""
    return ops.less_equal(*alike(x, y))
