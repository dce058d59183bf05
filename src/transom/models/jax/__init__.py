"""Runs the convolutions and window reductions of a JAX function on the kernels."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from transom.models.jax.interception import intercepting

#: The function that each result of `accelerate` was made from.
_originals: WeakKeyDictionary[Callable[..., Any], Callable[..., Any]] = WeakKeyDictionary()


def accelerate(function: Callable[..., Any], winograd: bool) -> Any:
    """A function that computes the same, on the kernels where they are faster."""
    if type(function) is type(accelerate):  # Other callables may have no hash.
        function = _originals.get(function, function)

    # Nothing is taken from `__dict__`: a model's holds its layers.
    @wraps(function, updated=())
    def accelerated(*args: Any, **kwargs: Any) -> Any:
        with intercepting(winograd):
            return function(*args, **kwargs)

    _originals[accelerated] = function
    return accelerated
