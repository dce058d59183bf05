"""The activations in the functions of the Array API standard, which has none of them but tanh."""

from collections.abc import Callable
from typing import Any

from transom.spec.backend import Array
from transom.spec.epilogue import TAIL_END, TAIL_KNEE, normal_tail


def _namespace(x: Array) -> Any:
    import array_api_compat

    return array_api_compat.array_namespace(x)


def _clip(x: Array, low: int, high: float | None = None) -> Array:
    xp = _namespace(x)
    x = xp.where(x < low, xp.full_like(x, low), x)
    return x if high is None else xp.where(x > high, xp.full_like(x, high), x)


def _sigmoid(x: Array) -> Array:
    xp = _namespace(x)
    small = xp.exp(-abs(x))  # Which cannot overflow.
    return xp.where(x < 0, small, xp.ones_like(x)) / (1 + small)


def _gelu(x: Array) -> Array:
    xp, far = _namespace(x), _clip(abs(x), 0, 40)  # From there on the exponential is 0.
    near, tail = _clip(far, 0, TAIL_END), xp.zeros_like(x)
    t = (near - TAIL_KNEE) / (near + TAIL_KNEE)
    for coefficient in normal_tail(xp.finfo(x.dtype).bits // 8):
        tail = tail * t + coefficient
    tail = tail * xp.exp(far * far * -0.5)
    return x * xp.where(x < 0, tail, 1 - tail)


ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "relu": lambda x: _clip(x, 0),
    "relu6": lambda x: _clip(x, 0, 6),
    "silu": lambda x: x * _sigmoid(x),
    "gelu": _gelu,
    "hardswish": lambda x: x * (_clip(x + 3, 0, 6) / 6),
    "sigmoid": _sigmoid,
    "tanh": lambda x: _namespace(x).tanh(x),
    "leaky_relu": lambda x, slope: _namespace(x).where(x < 0, x * slope, x),
}
