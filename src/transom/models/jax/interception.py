"""Sees every primitive that a function binds, and replaces those that the kernels can compute.

JAX hands each primitive to the current *trace*. This one has no tracers of its own and passes all
else on, so the function runs as it always did: on its real arguments, with its control flow and
its side effects. What `jit` or a loop has traced arrives as a jaxpr. That is left as it is, for
other callers, and a rewritten copy takes its place.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
from jax.extend import core, linear_util
from jax.extend.core import primitives

from transom.backends.jax import ffi
from transom.models.jax import convolutions, windows
from transom.models.options import Options
from transom.ops.engine import engine
from transom.spec import engines
from transom.spec.backend import Array

#: `rule(options, *arrays, **parameters)` gives the primitive's result, or `None` to leave it be.
_RULES: dict[Any, Callable[..., Array]] = {
    primitives.conv_general_dilated_p: convolutions.convolve,
    primitives.reduce_window_max_p: windows.maxima,
    primitives.reduce_window_sum_p: windows.sums,
    primitives.select_and_scatter_add_p: windows.gradient_of_maxima,
    primitives.select_and_gather_add_p: windows.tangent_of_maxima,
}
#: Those that run the jaxprs among their parameters as ordinary code.
_CONTAINERS = ("jit", "scan", "while", "cond", "checkpoint", "remat2")
#: Those whose derivatives are Python functions, which may turn out to bind anything.
_CUSTOM = (primitives.custom_jvp_call_p, primitives.custom_vjp_call_p)

#: For each jaxpr, its copy under each `Options`; `None` if there is nothing in it to replace.
_copies: WeakKeyDictionary[Any, dict[Options, Any] | None] = WeakKeyDictionary()


@contextmanager
def intercepting(winograd: bool) -> Iterator[None]:
    """Replace the primitives that this thread binds, as the engine of that moment says."""
    if engines.current() == engines.NATIVE or jax.default_backend() != "cpu" or not ffi.version():
        yield
        return
    with core.take_current_trace() as parent:
        eager = core.find_top_trace(()) is parent
    # A jitted function that has run before would go straight to its executable, and bind nothing.
    # Naming the device that is the default anyway gives these calls another key in its cache.
    unnamed = eager and jax.config.jax_default_device is None
    apart = jax.default_device("cpu") if unnamed else nullcontext()
    with apart, core.set_current_trace(_Trace(parent, winograd)):
        yield


class _Trace(jax.core.Trace):
    def __init__(self, parent: Any, winograd: bool) -> None:
        super().__init__()
        self.parent_trace, self.requires_low = parent, parent.requires_low
        # Flax lets a module change only under the trace that made it, which it knows by this.
        self._weakref = parent._weakref
        self._winograd = winograd
        #: The last reversal: its result, its operand and its axes.
        self._reversal: tuple[Any, Any, tuple[int, ...]] = (None, None, ())

    def stage_value(self, value: Any) -> Any:
        return self.parent_trace.stage_value(value)

    def cur_qdd(self, value: Any) -> Any:
        return self.parent_trace.cur_qdd(value)

    def process_primitive(self, primitive: Any, arrays: Sequence[Any], parameters: Any) -> Any:
        options = self._options()
        with core.set_current_trace(self.parent_trace):
            if options.engine == engines.NATIVE:
                return primitive.bind(*arrays, **parameters)
            if primitive in _RULES:
                return self._replace(options, primitive, arrays, parameters)
            if primitive.name in _CONTAINERS:
                parameters = {name: _rewrite(x, options) for name, x in parameters.items()}
            result = primitive.bind(*arrays, **parameters)
        if primitive is primitives.rev_p:
            self._reversal = result, arrays[0], parameters["dimensions"]
        return result

    def _replace(self, options: Options, primitive: Any, arrays: Any, parameters: Any) -> Array:
        result, operand, axes = self._reversal
        if primitive is primitives.conv_general_dilated_p and arrays[1] is result:
            # Autodiff reverses the kernel, which a transposed convolution reads as it was.
            arrays, parameters = (arrays[0], operand), {**parameters, "reversed_axes": axes}
        return _apply_rule(options, primitive, tuple(parameters.items()), *arrays)

    def process_call(self, primitive: Any, function: Any, *rest: Any) -> Any:
        return self.parent_trace.process_call(primitive, self._wrap(function), *rest)

    def process_shard_map(self, primitive: Any, function: Any, *rest: Any, **more: Any) -> Any:
        return self.parent_trace.process_shard_map(primitive, self._wrap(function), *rest, **more)

    def process_custom_jvp_call(self, primitive: Any, *rest: Any, **more: Any) -> Any:
        functions = map(self._wrap, rest[:2])
        return self.parent_trace.process_custom_jvp_call(primitive, *functions, *rest[2:], **more)

    def process_custom_vjp_call(self, primitive: Any, *rest: Any, **more: Any) -> Any:
        functions = map(self._wrap, rest[:3])
        return self.parent_trace.process_custom_vjp_call(primitive, *functions, *rest[3:], **more)

    def _options(self) -> Options:
        return Options(engines.current(), self._winograd)

    def _wrap(self, function: Any) -> Any:
        """The same function, intercepted as now, however much later JAX calls it."""
        if isinstance(function, linear_util.WrappedFun):
            return linear_util.transformation2(_intercepted)(function, self._options())
        return partial(_intercepted, function, self._options())


def _intercepted(function: Any, options: Options, *args: Any, **kwargs: Any) -> Any:
    with engine(options.engine), intercepting(options.winograd):
        return function(*args, **kwargs)


@partial(jax.jit, static_argnums=(0, 1, 2), inline=True)
def _apply_rule(options: Options, primitive: Any, items: Any, *arrays: Array) -> Array:
    """Jitted, so that even an eager call makes no transposed copies."""
    parameters = dict(items)
    y = _RULES[primitive](options, *arrays, **parameters)
    if y is not None:
        return y
    if axes := parameters.pop("reversed_axes", ()):
        arrays = arrays[0], jax.lax.rev(arrays[1], axes)
    return primitive.bind(*arrays, **parameters)


def _rewrite(value: Any, options: Options) -> Any:
    """A parameter of a container, with a rewritten copy for each jaxpr in it."""
    if type(value) is tuple:
        return tuple([_rewrite(each, options) for each in value])
    if not isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return value
    jaxpr = value.jaxpr if isinstance(value, core.ClosedJaxpr) else value
    if value not in _copies:
        _copies[value] = {} if _has_work(jaxpr) else None
    copies = _copies[value]
    if copies is None:
        return value
    if options not in copies:
        closed = core.ClosedJaxpr(jaxpr, ()) if value is jaxpr else value
        function = partial(_intercepted, core.jaxpr_as_fun(closed), options)
        new = jax.make_jaxpr(function)(*closed.in_avals)
        named = new.jaxpr.replace(debug_info=jaxpr.debug_info)
        copies[options] = named if value is jaxpr else core.ClosedJaxpr(named, new.consts)
    return copies[options]


def _has_work(jaxpr: Any) -> bool:
    own = any(each.primitive in _RULES or each.primitive in _CUSTOM for each in jaxpr.eqns)
    return own or any(map(_has_work, core.subjaxprs(jaxpr)))
