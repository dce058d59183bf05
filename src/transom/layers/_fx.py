"""The wrapper for `torch.fx` proxies, which have no shapes: a whole call becomes one node."""

from typing import Any, NoReturn

import numpy as np
from torch import fx, nn

from transom.ops.wrappers import FUNCTIONS, Function


def call(op: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> fx.Proxy:
    return _node("call_function", FUNCTIONS[op.__name__], args, kwargs)


def call_step(step: Function, x: fx.Proxy, residual: Any, out: Any) -> fx.Proxy:
    return _node("call_method", "__call__", (step, x), {"residual": residual, "out": out})


def underlying(name: str, value: fx.Proxy) -> NoReturn:
    raise TypeError(
        f"{name} is a torch.fx Proxy, which has no shape or values. Make this call in a function "
        "that torch.fx.wrap keeps whole, or trace with torch.export."
    )


def _node(kind: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> fx.Proxy:
    tracer: Any = next(x.tracer for x in (*args, *kwargs.values()) if isinstance(x, fx.Proxy))

    def held(value: Any) -> Any:
        """A graph can spell no function or NumPy array, so these become attributes of its root."""
        if isinstance(value, np.generic):
            return value.item()
        spelled = isinstance(value, fx.Proxy | nn.Module)
        if spelled or not (callable(value) or isinstance(value, np.ndarray)):
            return value
        name = tracer.get_fresh_qualname("_transom_constant")
        setattr(tracer.root, name, value)
        return tracer.create_proxy("get_attr", name, (), {})

    return tracer.create_proxy(kind, target, *fx.node.map_aggregate((args, kwargs), held))
