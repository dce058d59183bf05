"""Hands a whole call to a wrapper when it holds an array that no backend can compute with.

A wrapper is a module with `call(op, args, kwargs)` and `underlying(name, value)`, imported when its
first array arrives. It gets the operation without this hook, so calling `op` cannot lead back to
it. To add one, list its classes in `_FOREIGN` and import it in `_wrapper`.
"""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from transom.kernels import replay

Operation: TypeAlias = Callable[..., Any]
OperationT = TypeVar("OperationT", bound=Operation)

#: Every wrappable operation by name, without the hook. Saved models refer to these names.
OPERATIONS: dict[str, Operation] = {}

#: The parameters, of any operation, that hold arrays.
ARRAYS = frozenset(["x", "patches", "kernel", "bias", "grad", "indices", "like"])

_PLAIN = frozenset([np.ndarray, int, tuple, str])
#: Class names, since the classes would need their libraries imported.
_FOREIGN = frozenset(["KerasTensor", "OpenVINOKerasTensor", "Variable", "NnxVariable", "Array"])


def wrappable(op: OperationT) -> OperationT:
    """Decorate a public operation, so that its calls on foreign arrays go to their wrapper."""

    replayable = op.__module__.startswith("transom.ops.")

    def hooked(*args: Any, **kwargs: Any) -> Any:
        for value in args if ARRAYS.isdisjoint(kwargs) else (*args, *kwargs.values()):
            if type(value) not in _PLAIN and type(value).__name__ in _FOREIGN:
                wrapper = _wrapper(value)
                if wrapper is not None:
                    return wrapper.call(op, args, kwargs)
        if replayable and args and type(args[0]) is np.ndarray:
            return replay.call(op, args, kwargs)
        return op(*args, **kwargs)

    # torch.compile allows each code object a few compilations, which all operations would share.
    hooked.__code__ = hooked.__code__.replace(co_name=op.__name__, co_qualname=op.__qualname__)
    OPERATIONS[op.__name__] = op
    return cast(OperationT, wraps(unconverted(op))(hooked))


def unconverted(function: OperationT) -> OperationT:
    """Mark a function so that TensorFlow's AutoGraph leaves it, and all that it calls, alone.

    Rewriting Transom's source, which never branches on a tensor, would only make tracing slow.
    """
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def underlying(name: str, value: Any) -> Any:
    """The array that a foreign `value` holds, for functions that cannot be handed over whole."""
    wrapper = _wrapper(value) if type(value).__name__ in _FOREIGN else None
    return value if wrapper is None else wrapper.underlying(name, value)


def is_of_keras(value: Any) -> bool:
    """Whether `value` is a symbolic tensor or a variable, which only Keras itself can work on."""
    packages = [cls.__module__.partition(".")[0] for cls in type(value).__mro__]
    return "keras" in packages or "keras_openvino" in packages


def _wrapper(value: Any) -> ModuleType | None:
    # Import statements, because torch.compile cannot trace importlib.
    if is_of_keras(value):
        import transom.keras as keras

        return keras
    if type(value).__module__.partition(".")[0] == "dask":
        import transom.chunked.lazy as lazy

        return lazy
    return None
