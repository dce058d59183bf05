"""The functions that a segment may hold.

Each gives one tensor, whose shape follows from its arguments' shapes and whose values do not depend
on their strides. That tensor is new, or the first argument itself, or it may be a view of that.
"""

import inspect
import operator
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.nn import functional

from transom.models.torch_functions import FUNCTIONS

_ARITHMETIC = ("add", "clamp", "clip", "div", "mul", "pow", "sub", "truediv")
_OTHERS = """_weight_norm abs amax cat clone cos elu erf exp gelu hardsigmoid hardswish hardtanh
leaky_relu linear matmul maximum mean minimum mish neg norm pixel_shuffle prelu relu relu6 rsqrt
selu sigmoid silu sin softmax softplus sqrt square std sum tanh var"""
_RESHAPES = "contiguous flatten float reshape squeeze to type_as unflatten unsqueeze view view_as"
_VIEWS = "chunk expand expand_as getitem movedim narrow permute split transpose unbind"
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
#: `torch` has functions of these names too, with other parameters.
_FUNCTIONAL = ("batch_norm", "group_norm", "instance_norm", "interpolate", "layer_norm", "pad")
#: The parameters that fusion reads, of functions that Python cannot inspect.
_BUILT_IN = {
    "add": ("input", "other"),
    "cat": ("tensors", "dim"),
    "hardtanh": ("input", "min_val", "max_val"),
    "leaky_relu": ("input", "negative_slope"),
    "linear": ("input", "weight", "bias"),
    "pad": ("input", "pad", "mode", "value"),
}
WINDOW, UNCHANGED, RESHAPE, VIEW = "window", "unchanged", "reshape", "view"
#: Besides arithmetic, the functions and methods that take further tensors as operands or weights.
_BINARY = "_weight_norm expand_as matmul maximum minimum prelu to type_as view_as"
_WEIGHTED = (WINDOW, "batch_norm", "group_norm", "instance_norm", "layer_norm", "linear")


class Meaning(NamedTuple):
    #: The function's name; or `WINDOW` for a convolution or a pool, `UNCHANGED` for the identity,
    #: `RESHAPE` for a function that only changes the shape, and `VIEW` for other views.
    name: str
    #: Whether it writes its result into its first argument.
    in_place: bool

    @property
    def gives_operand(self) -> bool:
        return self.in_place or self.name == UNCHANGED

    @property
    def is_view(self) -> bool:
        return self.name in (RESHAPE, VIEW)


def _meanings() -> dict[Any, Meaning]:
    """By function, or by the name of a method."""
    found: dict[Any, Meaning] = dict.fromkeys(FUNCTIONS, Meaning(WINDOW, False))
    for name in (*_ARITHMETIC, *_OTHERS.split()):
        for spelling, in_place in ((name, False), (f"{name}_", True)):
            targets = [getattr(owner, spelling, None) for owner in (torch, functional, operator)]
            found |= dict.fromkeys([*targets, spelling], Meaning(name, in_place))
    found |= {getattr(operator, f"i{name}", None): Meaning(name, True) for name in _ARITHMETIC}
    for kind, names in ((RESHAPE, _RESHAPES), (VIEW, _VIEWS)):
        for name in names.split():
            targets = [getattr(owner, name, None) for owner in (torch, operator)]
            found |= dict.fromkeys([*targets, name], Meaning(kind, False))
    found |= {getattr(functional, name): Meaning(name, False) for name in _FUNCTIONAL + _DROPOUTS}
    found |= {torch._C._nn.pad: found[functional.pad], torch.concat: found[torch.cat]}
    del found[None]
    return found


_MEANINGS = _meanings()


def example(node: fx.Node) -> Any:
    """What a node gave while it was traced, with fake tensors for real ones."""
    return node.meta.get("example_value")


def meaning(node: fx.Node) -> Meaning | None:
    """What a node does, or `None` if it may do anything else than these functions do."""
    found = _MEANINGS.get(node.target) if node.op in ("call_function", "call_method") else None
    if found is None or not node.args or "out" in node.kwargs:
        return None
    examples = list(map(example, node.all_input_nodes))
    if found.name in _ARITHMETIC and any(
        isinstance(x, torch.SymInt | torch.SymFloat) for x in examples
    ):
        return None  # That number may change with every call, and each value would need a plan.
    if _has_tensor_for_setting(node, found.name):
        return None
    if found.name == RESHAPE and _dtype(node) != _dtype(node.args[0]):
        return None
    given = named(node.target, found.name, node.args, node.kwargs)
    if found.name in _DROPOUTS:
        return Meaning(UNCHANGED, False) if given["training"] is False else None
    updates = given.get("training") or given.get("use_input_stats")
    if updates and given.get("running_mean") is not None:
        return None
    return found._replace(in_place=True) if given.get("inplace") else found


def _has_tensor_for_setting(node: fx.Node, name: str) -> bool:
    """A plan knows no tensor's values, such as those of a mask or a size. NumPy's scalars, too,
    reach a graph as tensors.
    """
    further: list[Any] = []
    fx.map_arg((node.args[1:], node.kwargs), lambda each: further.append(example(each)))
    tensors = [x for x in further if isinstance(x, torch.Tensor)]
    if name in _WEIGHTED:
        return not all(x.ndim and x.is_floating_point() for x in tensors)
    return bool(tensors) and {name, node.target}.isdisjoint([*_ARITHMETIC, *_BINARY.split()])


def _dtype(node: Any) -> Any:
    return getattr(example(node), "dtype", None)


def named(target: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments by the names of their parameters, with the defaults that Python knows."""
    defaults = _defaults(target) if inspect.isfunction(target) else {}
    return {**defaults, **dict(zip(defaults or _BUILT_IN.get(name, ("input",)), args)), **kwargs}


@cache
def _defaults(function: Any) -> dict[str, Any]:
    return {name: each.default for name, each in inspect.signature(function).parameters.items()}
