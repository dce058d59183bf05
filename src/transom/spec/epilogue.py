"""What is done to a convolution's result before it is stored: `activation(result + residual)`."""

import math
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

from transom.geometry.arguments import show
from transom.spec.dtypes import is_integer

#: Each activation, and whether it takes integers to integers.
ACTIVATIONS = {
    "relu": True,
    "relu6": True,
    "silu": False,
    "gelu": False,
    "hardswish": False,
    "sigmoid": False,
    "tanh": False,
    "leaky_relu": False,
}


@dataclass(frozen=True, slots=True)
class Activation:
    """A function of each element. All of them keep a NaN."""

    name: str
    #: The function's further arguments: the slope of "leaky_relu".
    parameters: tuple[float, ...] = ()

    @classmethod
    def of(cls, activation: Any) -> "Activation":
        """Read a caller's `activation`."""
        pair = isinstance(activation, tuple | list) and len(activation) == 2
        name = activation[0] if pair else activation
        name = name.lower() if isinstance(name, str) else None
        if name not in ACTIVATIONS or pair != (name == "leaky_relu"):
            names = ", ".join([repr(each) for each in ACTIVATIONS if each != "leaky_relu"])
            raise (TypeError if name is None else ValueError)(
                f"activation={show(activation)} is not known. "
                f"Use one of {names}, ('leaky_relu', slope) or None."
            )
        if not pair:
            return cls(name)
        slope = activation[1]
        number = isinstance(slope, Real) and not isinstance(slope, bool)
        if not (number and abs(slope) < 1e38):
            raise (ValueError if number else TypeError)(
                f"activation={show(activation)} has a slope that is not a finite number. "
                "Pass one such as ('leaky_relu', 0.01)."
            )
        return cls(name, (float(slope),))

    def check(self, dtype: str) -> None:
        """Refuse a result of `dtype` that this function would not map to that dtype."""
        if dtype.startswith("complex") or (is_integer(dtype) and not ACTIVATIONS[self.name]):
            raise TypeError(
                f"activation={self.name!r} is for real floating numbers, but the result has dtype "
                f"{dtype}. Convert x and the kernel to float32, or leave the activation out."
            )


@dataclass(frozen=True, slots=True)
class Epilogue:
    """Steps on a call's result. With `residual`, the call has one more operand, shaped like it."""

    residual: bool = False
    activation: Activation | None = None


#: `normal_tail` is fitted up to here, beyond which the tail is below any rounding of 1.
TAIL_END, TAIL_KNEE = 8.5, 4.0


@cache
def normal_tail(itemsize: int) -> tuple[float, ...]:
    """For the exact GELU where there is no `erf`: a polynomial `P`, from its highest power down.

    The chance that a standard normal variable exceeds `x >= 0` is `exp(-x * x / 2) * P(t)`, where
    `t = (m - TAIL_KNEE) / (m + TAIL_KNEE)` and `m = min(x, TAIL_END)`, to within the rounding of
    floats of so many bytes.
    """
    from numpy.polynomial import Chebyshev, Polynomial

    def scaled(points: Any) -> Any:
        xs = TAIL_KNEE * (1 + points) / (1 - points)
        return [math.erfc(x / math.sqrt(2)) * math.exp(x * x / 2) / 2 for x in xs]

    domain = [-1, (TAIL_END - TAIL_KNEE) / (TAIL_END + TAIL_KNEE)]
    degree = 17 if itemsize == 8 else 7
    fit = Chebyshev.interpolate(scaled, degree, domain)
    # Once more on what is left, which wins back the digits that the first fit rounded away.
    fit += Chebyshev.interpolate(lambda t: scaled(t) - fit(t), degree, domain)
    return tuple(fit.convert(kind=Polynomial).coef[::-1].tolist())
