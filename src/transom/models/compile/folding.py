"""What follows from frozen weights alone, and how it is folded into a convolution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class Constant:
    """A function of a segment's weights. In all its plans, equal names mean equal functions."""

    name: str
    compute: Callable[[Sequence[Tensor]], Tensor] = field(compare=False, repr=False)

    @classmethod
    def weight(cls, place: int) -> "Constant":
        return cls(f"weights[{place}]", lambda weights: weights[place].detach())

    @classmethod
    def ones(cls, count: int, dtype: torch.dtype) -> "Constant":
        return cls(
            f"ones({count}, {dtype})", lambda _: torch.ones(count, dtype=dtype, device="cpu")
        )


class Norm(NamedTuple):
    """A batch norm, or any other scale and shift. A constant has one value, or one a channel."""

    mean: Constant | float = 0
    variance: Constant | float = 1
    weight: Constant | float = 1
    bias: Constant | float = 0
    eps: float = 0


class ScaleError(ArithmeticError):
    """A scale is NaN, infinite or so large that folding it would change the results."""


class Folding(NamedTuple):
    """A convolution's kernel and bias, and the norms that follow it."""

    kernel: Constant
    bias: Constant | None = None
    #: The groups of a transposed convolution, whose kernel has its filters on the second axis.
    transposed_groups: int | None = None
    norms: tuple[Norm, ...] = ()

    @property
    def has_bias(self) -> bool:
        return self.bias is not None or bool(self.norms)

    def fold(self, weights: Sequence[Tensor], shape: Sequence[int]) -> tuple[Tensor, Tensor | None]:
        """The contiguous kernel of `shape`, and the bias, of a convolution that does it all."""
        kernel, groups = self.kernel.compute(weights).reshape(shape), self.transposed_groups
        if not self.norms:
            return kernel.contiguous(), self.bias and self.bias.compute(weights).contiguous()

        def exact(x: Constant | float) -> Tensor | float:
            return x.compute(weights).double().flatten() if isinstance(x, Constant) else x

        filters = shape[0] if groups is None else groups * shape[1]
        scale = kernel.new_ones(filters, dtype=torch.float64)
        bias = scale * exact(self.bias or 0)
        for norm in self.norms:
            mean, variance, weight, shift, eps = map(exact, norm)
            factor = weight * (variance + eps) ** -0.5
            scale, bias = scale * factor, (bias - mean) * factor + shift
            # Scaled terms that overflow would cancel to NaN, where the scaled sum is just infinite.
            if not (scale.abs() < torch.finfo(kernel.dtype).max ** 0.5).all():
                raise ScaleError
        if groups is not None:
            scale = scale.reshape(groups, -1).repeat_interleave(shape[0] // groups, 0)
        scale = scale.reshape(*scale.shape, *[1] * (len(shape) - scale.ndim))
        return (kernel * scale.to(kernel.dtype)).contiguous(), bias.to(kernel.dtype)
