"""Prepared operations: a call with `x` left open, whose other arrays are copied and packed once."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from transom.backends import backend_of, companion, transfer
from transom.backends.masks import is_masked_type
from transom.geometry.arguments import show
from transom.geometry.layout import Layout
from transom.geometry.sizes import Shape, same_shape
from transom.kernels import Prepared
from transom.ops import executable
from transom.ops.convolution import conv_separable
from transom.ops.wrappers import FUNCTIONS, unconverted, underlying, wrapper_of
from transom.spec.backend import Array, Backend
from transom.spec.call import INDICES, Operation, Plan
from transom.spec.dtypes import check_numeric, is_integer
from transom.spec.epilogue import Activation, Epilogue
from transom.spec.operations import OPERATIONS, REDUCE
from transom.spec.plan_separable import each_array

#: A step remembers what it has prepared for so many kinds of input.
_MOST_INPUTS = 64


@unconverted
def prepare(
    op: Callable[..., Any], *arguments: Any, activation: Any = None, **settings: Any
) -> Callable[..., Any]:
    """Fix all of a call but `x`, and return it as `step(x, *, residual=None, out=None)`.

    The step takes arrays of any library and size. It holds copies of the other arrays, so it does
    not see later changes to them, and gives them no gradient. On the kernels, a convolution's
    weights are packed once. Steps can be pickled, and shared between threads. The values of the
    settings are checked at the first call, since what is right depends on the shape of `x`.

    For `conv` and `conv_transpose` the step gives `activation(result + residual)`, where `residual`
    has the result's shape. `out` is an array for the result, of its shape and dtype, and is
    returned: a NumPy array if `x` is one, or a PyTorch tensor without gradient if `x` is one. It
    may be `residual`, but must not overlap `x`.

    Args:
        op: A window operation, such as `transom.conv`.
        *arguments: Its arguments after `x`.
        activation: "relu", "relu6", "silu", "gelu" (the exact form), "hardswish", "sigmoid", "tanh"
            or `("leaky_relu", slope)`.
        **settings: Its keyword arguments.

    Examples:
        >>> step = tr.prepare(tr.conv, np.array([-1.0, 1]), layout="W", activation="relu")
        >>> step(np.array([1.0, 4, 2, 8]))
        array([3., 0., 6.])
        >>> step(np.array([1.0, 4, 2]), residual=np.array([10.0, 10]))
        array([13.,  8.])
    """
    name = getattr(op, "__name__", "")
    if name not in OPERATIONS or FUNCTIONS[name] is not op:
        raise TypeError(
            f"op={show(op)} is not a window operation of Transom. Pass the function itself, "
            f"such as transom.conv: one of {', '.join(OPERATIONS)}."
        )
    try:
        _, *given = inspect.signature(op).bind(None, *arguments, **settings).arguments.items()
    except TypeError as error:
        raise TypeError(f"prepare({name}, ...) takes its arguments after x: {error}.") from None
    return Step(OPERATIONS[name], dict(given), activation)


class Step:
    """What `prepare` returns."""

    autograph_info__ = None  # As `unconverted` marks a function.

    def __init__(self, op: Operation, arguments: dict[str, Any], activation: Any) -> None:
        self._op, self._activation = op, None if activation is None else Activation.of(activation)
        self._fuses = "kernel" in op.operands
        if activation is not None:
            self._check_fuses("activation")
        defaults = inspect.signature(FUNCTIONS[op.name]).parameters
        self._arrays = {
            name: each_array(_constant, name, arguments[name])
            for name in (*op.names[1:], *op.factors)
            if name not in ("bias", *op.factors) or arguments.get(name) is not None
        }
        self._settings = {
            name: value if callable(value) else copy.deepcopy(value)
            for name, value in arguments.items()
            if name not in (*op.names, *op.factors) and not _is_same(value, defaults[name].default)
        }
        # Otherwise the public function takes steps of its own around the call, or checks values.
        self._is_one_call = not (op.core or self._settings.keys() & op.unplanned)
        self._is_one_call &= INDICES not in op.operands.values()
        self._is_one_call &= not callable(self._settings.get("reduction"))
        self._is_one_call &= self._arrays.keys().isdisjoint(op.factors)
        #: The names of the constants: the operands after `x`, then any factors that were given.
        self._names = [*op.names[1:], *[name for name in op.factors if name in self._arrays]]
        planned = list(inspect.signature(op.planner).parameters.values())[1:]
        self._planned = tuple(
            [self._settings.get(p.name, p.default) for p in planned if p.name not in op.operands]
        )
        self._bound: dict[Any, Prepared | None] = {}
        self._converted: dict[Any, list[Array]] = {}
        self._packed: WeakValueDictionary[str, Any] = WeakValueDictionary()

    def __call__(self, x: Any, *, residual: Any = None, out: Any = None) -> Any:
        if residual is not None:
            self._check_fuses("residual")
        if type(x) is not np.ndarray and (wrapper := wrapper_of(x)) is not None:
            return self._call_wrapped(wrapper, x, residual, out)
        if self._op is REDUCE and out is None and is_masked_type(type(x)):
            return FUNCTIONS[REDUCE.name](x, **self._settings)
        b, x = backend_of("x", x)
        arrays = (x,) if residual is None else (x, self._adopt_residual(b, residual))
        if out is None:
            return self._compute(b, arrays)
        b.check_out(out, [x])
        kernel = self._bind(b, arrays)
        if kernel is not None and kernel.can_write(out, arrays):
            return kernel(arrays, out)
        return _deliver(b, self._compute(b, arrays), out)

    def __reduce__(self) -> tuple[Any, ...]:
        # As the public call that makes it, so that no pickle depends on this class.
        activation: Any = self._activation and (self._activation.name, *self._activation.parameters)
        activation = activation[0] if activation and len(activation) == 1 else activation
        arguments = {**self._arrays, **self._settings, "activation": activation}
        return partial(prepare, FUNCTIONS[self._op.name], **arguments), ()

    def __repr__(self) -> str:
        arrays = [
            f"{name} of {show(each_array(lambda _, x: tuple(x.shape), name, value))}"
            for name, value in self._arrays.items()
        ]
        settings = [f"{name}={show(value)}" for name, value in self._settings.items()]
        activation = [f"then {self._activation.name}"] if self._activation else []
        return f"<prepared {self._op.name}: {', '.join(arrays + settings + activation)}>"

    def _compute(self, b: Backend, arrays: Sequence[Array]) -> Any:
        if (kernel := self._bind(b, arrays)) is not None:
            return kernel(arrays)
        x, *residual = arrays
        constants = self._constants(b)
        if not residual and self._activation is None:
            given = dict(zip(self._names, constants))
            return FUNCTIONS[self._op.name](x, **given, **self._settings)
        plan, dtype = self._plan(b, arrays, constants)
        return executable.compute(b, plan, dtype, [x, *constants, *residual])

    def _bind(self, b: Backend, arrays: Sequence[Array]) -> Prepared | None:
        """The prepared kernel, if one can take these arrays as they are."""
        signatures = b.bridge and self._is_one_call and b.bridge.signatures(arrays)
        if not signatures:
            return None
        bound: Any = self._bound.get((b, signatures), False)
        if bound is False:
            if len(self._bound) >= _MOST_INPUTS:
                self._bound = {}
            bound = self._bound[b, signatures] = self._prepare_kernel(b, arrays)
        return bound

    def _prepare_kernel(self, b: Backend, arrays: Sequence[Array]) -> Prepared | None:
        plan, dtype = self._plan(b, arrays, self._constants(b))
        working = executable.dtype_to_compute_in(b, plan, dtype) or dtype
        constants = self._constants(b, working)
        signatures = b.bridge.signatures([arrays[0], *constants, *arrays[1:]])
        found = signatures and executable.in_place(b, plan, dtype, signatures)
        if not found:
            return None
        packed = self._packed if self._fuses else None
        return b.bridge.prepare(*found, plan.result.shape, constants, packed)

    def _plan(
        self, b: Backend, arrays: Sequence[Array], constants: list[Array]
    ) -> tuple[Plan, str]:
        """The plan, with its epilogue, and the result's dtype."""
        x, *residual = arrays
        specs = [None if a is None else (b.shape(a), b.dtype(a)) for a in (x, *constants)]
        plan, dtype = executable.plan_call(b, self._op, specs, self._planned)
        sums = plan.call.working or dtype  # The setting `dtype` converts after the epilogue.
        for each in residual:
            _check_residual(b.shape(each), b.dtype(each), plan.result.shape, sums)
        if self._activation is not None:
            self._activation.check(sums)
        elif not residual:
            return plan, dtype
        epilogue = Epilogue(len(residual) > 0, self._activation)
        return replace(plan, call=replace(plan.call, epilogue=epilogue)), dtype

    def _constants(self, b: Backend, dtype: str | None = None) -> list[Array]:
        """The operands after `x`, with `None` for a missing bias, as arrays of the backend."""
        key = b.key, dtype
        if b.eager and key in self._converted:
            return self._converted[key]
        constants = []
        for name in self._names:
            x = self._arrays.get(name)
            x = None if x is None else each_array(partial(transfer, b), name, x)
            constants.append(x if x is None or dtype is None else b.cast(x, dtype))
        if b.eager:  # What a trace has made must not outlive it.
            self._converted[key] = constants
        return constants

    def _call_wrapped(self, wrapper: Any, x: Any, residual: Any, out: Any) -> Any:
        if hasattr(wrapper, "call_step"):
            return wrapper.call_step(self, x, residual, out)
        if out is not None:
            raise TypeError(
                f"out cannot be written to in place, since x is a {type(x).__name__}. "
                "Leave it out, and use the result that is returned."
            )
        arguments = {name: each_array(_in_numpy, name, each) for name, each in self._arrays.items()}
        arguments |= self._settings
        if residual is None and self._activation is None:
            return FUNCTIONS[self._op.name](x, **arguments)
        written = arguments.pop("dtype", None)
        y = FUNCTIONS[self._op.name](x, **arguments)
        dtype = _dtype_name(y)
        if residual is not None:
            if wrapper_of(residual) is None:
                residual = backend_of("residual", residual)[1]
            _check_residual(tuple(residual.shape), _dtype_name(residual), tuple(y.shape), dtype)
        if self._activation is not None:
            self._activation.check(dtype)
        y = wrapper.finish(y, residual, self._activation)
        if written is None:
            return y
        layout = Layout.of(arguments["layout"], len(y.shape))  # A filter of nothing only converts.
        return conv_separable(y, [None] * layout.rank, layout=layout.text, dtype=written)

    def _check_fuses(self, name: str) -> None:
        if not self._fuses:
            raise TypeError(
                f"{name} is for conv and conv_transpose, but this step is a {self._op.name}. "
                "Leave it out, and apply it to the result."
            )

    @staticmethod
    def _adopt_residual(b: Backend, residual: Any) -> Array:
        if type(residual) in b.array_types:
            return residual
        return companion(b, "residual", underlying("residual", residual))


def _constant(name: str, value: Any) -> Array:
    value = underlying(name, value)
    # A variable is read by `constant`, since inside a trace its array would be symbolic.
    return backend_of(name, value)[0].constant(value)


def _in_numpy(name: str, x: Array) -> Array:
    """A constant in the form that goes with any library, unless it is a node of a graph."""
    b, _ = backend_of(name, x)
    return b.to_numpy(x) if b.eager else x


def _dtype_name(x: Any) -> str:
    """The name of the dtype of any library's array, or of a wrapper's."""
    return getattr(x.dtype, "name", str(x.dtype)).rpartition(".")[2]


def _is_same(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def _check_residual(shape: Shape, dtype: str, result_shape: Shape, result_dtype: str) -> None:
    if not same_shape(shape, result_shape):
        raise ValueError(
            f"residual has shape {show(shape)}, but the result has {show(result_shape)}. "
            "Pass an array of the result's shape."
        )
    check_numeric("residual", dtype)
    kinds = [0 if is_integer(d) else 2 if "complex" in d else 1 for d in (dtype, result_dtype)]
    if kinds[0] > kinds[1] or (dtype == "uint64" != result_dtype and not kinds[1]):
        raise TypeError(
            f"residual has dtype {dtype}, which the result's {result_dtype} cannot hold. "
            f"Convert the residual, or convert x to {dtype}."
        )


def _deliver(b: Backend, result: Any, out: Array) -> Array:
    """Copy a finished result into `out`, once it is certain that `out` suits it."""
    if isinstance(result, tuple):
        raise TypeError("out takes one array, but return_indices=True gives two. Leave it out.")
    if not same_shape(b.shape(out), b.shape(result)):
        raise ValueError(
            f"out has shape {show(b.shape(out))}, but the result has {show(b.shape(result))}. "
            "Pass an array of the result's shape."
        )
    if b.dtype(out) != b.dtype(result):
        raise TypeError(
            f"out has dtype {b.dtype(out)}, but the result has {b.dtype(result)}. "
            "Pass an array of the result's dtype."
        )
    if getattr(result, "requires_grad", False):
        raise ValueError(
            "out cannot take a result that has a gradient. Leave it out, or turn gradients off."
        )
    out[...] = result
    return out
