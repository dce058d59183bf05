"""Reads a call of one of PyTorch's window functions, and runs it on a kernel where that is faster.

Whatever cannot be read is left to PyTorch, which raises its own error if there is one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from transom.backends.torch import TorchBackend, adopt, autograd, operator
from transom.backends.torch.bridge import in_format
from transom.backends.torch.context import NAMES, Context, can_launch, can_take_operator, is_dense
from transom.conventions import torch as convention
from transom.conventions.operation import Shapes, image_layout
from transom.ops.choice import choose, run
from transom.spec.cache import as_key, recall
from transom.spec.call import Call
from transom.spec.operations import OPERATIONS, plan_from_shapes

_CONV = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
_TRANSPOSE = {"stride": 1, "padding": 0, "output_padding": 0, "groups": 1, "dilation": 1}
_WINDOW = {"kernel_size": None, "stride": None, "padding": 0}
_MAX = {**_WINDOW, "dilation": 1, "ceil_mode": False, "return_indices": False}
_AVG = {**_WINDOW, "ceil_mode": False, "count_include_pad": True, "divisor_override": None}
_BINS = {"output_size": None, "return_indices": False}
_WEIGHTS = {"weight": None, "bias": None}


@dataclass
class _WindowFunction:
    op: str
    rank: int
    #: The parameters that follow its input, with their defaults.
    parameters: Mapping[str, Any]
    #: Whether it returns indices, whatever its arguments say.
    indices: bool = False

    def __post_init__(self) -> None:
        self.names = ("input", *self.parameters)


def _functions(rank: int) -> dict[Any, _WindowFunction]:
    found = {
        (torch, "conv{}d"): _WindowFunction("conv", rank, _WEIGHTS | _CONV),
        (torch, "conv_transpose{}d"): _WindowFunction(
            "conv_transpose", rank, _WEIGHTS | _TRANSPOSE
        ),
        (torch, "max_pool{}d"): _WindowFunction("max_pool", rank, _MAX),
        (functional, "avg_pool{}d"): _WindowFunction("avg_pool", rank, _AVG),
        (functional, "adaptive_avg_pool{}d"): _WindowFunction("adaptive_avg_pool", rank, _BINS),
    }
    for op, parameters in (("max_pool", _MAX), ("adaptive_max_pool", _BINS)):
        found[functional, op + "{}d"] = _WindowFunction(op, rank, parameters)
        found[functional, op + "{}d_with_indices"] = _WindowFunction(op, rank, parameters, True)
    return {getattr(owner, name.format(rank)): each for (owner, name), each in found.items()}


FUNCTIONS = _functions(1) | _functions(2) | _functions(3)


def arguments(
    func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], list[Any] | None]:
    """A call's input with any weight and bias, and its settings, or `None` if they are unusual."""
    names = FUNCTIONS[func].names
    if kwargs or len(args) != len(names):
        given = {"input": None, **FUNCTIONS[func].parameters, **dict(zip(names, args)), **kwargs}
        if len(given) != len(names) or len(args) > len(names):
            return (), None
        args = list(given.values())
    count = 3 if names[1] == "weight" else 1
    return args[:count], as_key(args[count:])


def on_kernel(
    func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], winograd: bool,
    engine: str,
) -> Any:  # fmt: skip
    """The result of `func`, or `None` if PyTorch is to compute it."""
    tensors, settings = arguments(func, args, kwargs)
    for x in tensors:
        if x is not None and not (isinstance(x, Tensor) and x.is_cpu and is_dense(x)):
            return None
    if settings is None or tensors[0] is None:
        return None
    b: Any = adopt("input", tensors[0], engine)[0]
    if b.context.autocast or b.context.exported:
        return None
    if not (can_take_operator if b.context.traced else can_launch)(tensors):
        return None
    signatures = [None if x is None else (x.dtype, x.shape, x.stride()) for x in tensors]
    call = recall(_gaining, func, winograd, b.context, b.engine, tuple(signatures), *settings)
    if call is None:
        return None
    if b.context.traced:
        return operator.apply(call, *tensors)
    return autograd.apply(run, b, call, *tensors)


def _gaining(
    func: Any, winograd: bool, context: Context, engine: str, signatures: Any, *values: Any
) -> Call | None:
    """The call that `func` makes, if it gains on a kernel."""
    call = read(func, winograd, signatures, *values)
    gains = call and choose(TorchBackend(context, engine), call, NAMES[signatures[0][0]]).preparable
    return call if gains else None


def read(func: Any, winograd: bool, signatures: Any, *values: Any) -> Call | None:
    """The call that `func` makes on tensors of such dtypes, shapes and strides, with `values` for
    its settings. Its result lies as PyTorch's would.
    """
    function, (dtype, shape, _) = FUNCTIONS[func], signatures[0]
    settings = dict(zip([name for name in function.parameters if name not in _WEIGHTS], values))
    same = all(each is None or each[0] == dtype for each in signatures)
    if len(shape) != function.rank + 2 or not (same and dtype.is_floating_point and all(shape)):
        return None
    # Their memory is never touched.
    tensors = [s and torch.empty_strided(*s[1:], dtype=dtype, device="cpu") for s in signatures]
    try:
        call = (_convolution if len(tensors) > 1 else _pooling)(function, settings, *tensors)
    except (TypeError, ValueError, RuntimeError):
        return None
    return call and replace(call, fast_algorithms=winograd)


def _convolution(
    function: _WindowFunction, settings: Any, x: Tensor, weight: Any, bias: Any
) -> Call | None:
    if weight is None or (bias is not None and bias.ndim != 1):
        return None
    shapes = Shapes(tuple(x.shape[2:]), x.shape[1], x.shape[0], tuple(weight.shape))
    keywords = getattr(convention, function.op)(shapes, **settings).keywords()
    keywords["bias"] = None if bias is None else tuple(bias.shape)
    call = _plan(function, x, shapes.kernel, **keywords)
    if function.rank == 1:  # PyTorch makes the input contiguous, and adds an axis to both.
        return call if weight.is_contiguous() else None
    # PyTorch's choice of a memory format depends on which of its implementations it would take.
    stride, dilation = [[getattr(a, name) for a in call.axes] for name in ("stride", "dilation")]
    padding, extra = [max(axis.pad[0], 0) for axis in call.axes], settings.get("output_padding", 0)
    extra = list(extra) if isinstance(extra, tuple) else [extra]
    way = stride, padding, dilation, call.op.transposed, extra, call.groups
    backend = torch._C._select_conv_backend(x, weight, bias, *way)
    kind = torch._C._conv_determine_backend_memory_format(x, weight, backend)
    return in_format(call, -1 if kind == torch.contiguous_format else x.ndim)


def _pooling(function: _WindowFunction, settings: Any, x: Tensor) -> Call | None:
    shapes = Shapes(tuple(x.shape[2:]), x.shape[1], x.shape[0])
    indices = settings.pop("return_indices", False) or function.indices
    keywords = {"return_indices": True} if indices else {}
    if "output_size" in settings:
        call = _plan(
            function, x, convention.adaptive_size(shapes, settings["output_size"]), **keywords
        )
    else:
        spec = getattr(convention, function.op)(shapes, **settings)
        if spec.divisor is not None:
            return None
        call = _plan(function, x, spec.window.shape, **spec.keywords(), **keywords)
    if function.rank == 1:
        return call if x.is_contiguous() else None
    keeps_format = function.rank == 2 or function.op == "max_pool"
    channels_last = keeps_format and suggest_memory_format(x) != torch.contiguous_format
    return in_format(call, x.ndim if channels_last else -1)


def _plan(function: _WindowFunction, x: Tensor, *arguments: Any, **keywords: Any) -> Call:
    op, layout = OPERATIONS[function.op], image_layout(function.rank, channels_first=True)
    return plan_from_shapes(op, tuple(x.shape), *arguments, layout=layout, **keywords).call
