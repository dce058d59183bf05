"""Hands a whole call to a wrapper when it holds an array that no backend can compute with.

A wrapper is a function `(op, args, kwargs) -> result`, imported when its first array arrives. It
gets the operation without this hook, so calling `op` cannot lead back to it. To add one, list its
classes in `_FOREIGN` and import it in `_wrapper`.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

Operation: TypeAlias = Callable[..., Any]
Wrapper: TypeAlias = Callable[[Operation, tuple[Any, ...], dict[str, Any]], Any]
OperationT = TypeVar("OperationT", bound=Operation)

#: Every wrappable operation by name, without the hook. Saved models refer to these names.
OPERATIONS: dict[str, Operation] = {}

#: The parameters, of any operation, that hold arrays.
ARRAYS = frozenset(["x", "patches", "kernel", "bias", "grad", "indices"])

_PLAIN = frozenset([np.ndarray, int, tuple, str])
#: Class names, since the classes would need their libraries imported.
_FOREIGN = frozenset(["KerasTensor", "OpenVINOKerasTensor", "Variable", "NnxVariable"])


def wrappable(op: OperationT) -> OperationT:
    """Decorate a public operation, so that its calls on foreign arrays go to their wrapper."""

    def hooked(*args: Any, **kwargs: Any) -> Any:
        for value in args if ARRAYS.isdisjoint(kwargs) else (*args, *kwargs.values()):
            if type(value) not in _PLAIN and type(value).__name__ in _FOREIGN:
                wrapper = _wrapper(type(value).__module__.partition(".")[0])
                if wrapper is not None:
                    return wrapper(op, args, kwargs)
        return op(*args, **kwargs)

    # torch.compile allows each code object a few compilations, which all operations would share.
    hooked.__code__ = hooked.__code__.replace(co_name=op.__name__, co_qualname=op.__qualname__)
    # TensorFlow's AutoGraph skips a function with this mark. Rewriting Transom's source, which
    # never branches on a tensor, would only make tracing slow.
    op.autograph_info__ = None  # type: ignore[attr-defined]
    OPERATIONS[op.__name__] = op
    return cast(OperationT, wraps(op)(hooked))


def _wrapper(package: str) -> Wrapper | None:
    # Import statements, because torch.compile cannot trace importlib.
    if package in ("keras", "keras_openvino"):
        from transom.keras import call

        return call
    return None
