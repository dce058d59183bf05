"""Hands a whole call to a wrapper when it holds an array that no backend can compute with.

A wrapper is a module, imported when its first array arrives, with three functions:

- `call(function, args, kwargs)` gets the function without this hook, so it cannot lead back here.
- `underlying(name, value)` gives the array that one of its own holds.
- `finish(y, residual, activation)` applies an epilogue to one of its own. A wrapper whose arrays
  have no shape to check has `call_step(step, x, residual, out)` instead.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from transom.backends.foreign import unconverted
from transom.spec.operations import OPERATIONS

Function: TypeAlias = Callable[..., Any]
FunctionT = TypeVar("FunctionT", bound=Function)


class _Wrapper(NamedTuple):
    owns: Callable[[Any], bool]
    load: Callable[[], Any]


#: Every wrappable function by name, as users call it. `__wrapped__` is the same without the hook.
FUNCTIONS: dict[str, Any] = {}
#: The parameters, of any such function, that hold arrays.
ARRAYS = frozenset(["like"]).union(*[op.names + op.factors for op in OPERATIONS.values()])

_PLAIN = frozenset([np.ndarray, int, tuple, str, bool, type(None)])
_WRAPPERS: list[_Wrapper] = []


def register(owns: Callable[[Any], bool], load: Callable[[], Any]) -> None:
    """Send every call with a value that `owns` accepts to the wrapper that `load` gives."""
    _WRAPPERS.append(_Wrapper(owns, load))


def wrapper_of(value: Any) -> Any:
    """The wrapper that a value belongs to, or `None`."""
    for owns, load in _WRAPPERS:
        if owns(value):
            return load()
    return None


def wrappable(function: FunctionT) -> FunctionT:
    """Decorate a public function, so that its calls on a wrapper's arrays go to that wrapper."""

    def hooked(*args: Any, **kwargs: Any) -> Any:
        for value in args if ARRAYS.isdisjoint(kwargs) else (*args, *kwargs.values()):
            if type(value) not in _PLAIN and (wrapper := wrapper_of(value)) is not None:
                return wrapper.call(function, args, kwargs)
        return function(*args, **kwargs)

    # torch.compile allows each code object a few compilations, which all functions would share.
    name = function.__name__
    hooked.__code__ = hooked.__code__.replace(co_name=name, co_qualname=function.__qualname__)
    FUNCTIONS[name] = wraps(unconverted(function))(hooked)
    return cast(FunctionT, FUNCTIONS[name])


def underlying(name: str, value: Any) -> Any:
    """The array that a wrapper's `value` holds, for functions that cannot be handed over whole."""
    wrapper = wrapper_of(value)
    return value if wrapper is None else wrapper.underlying(name, value)
