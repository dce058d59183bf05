"""A call as one JAX primitive, with the rules for both modes of autodiff and for `vmap`.

Only its lowering knows where a program will run and whether it is being exported. So that is
where it becomes a kernel's custom call, or else JAX's own operations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from transom.backends.jax import costs, ffi
from transom.backends.jax.sharding import is_distributed, varying_alike
from transom.lowering import catalog, derivatives
from transom.lowering.batching import mapped
from transom.spec.backend import Array, Runner
from transom.spec.call import FEATURES, IMAGE, INDICES, KERNEL, Call, Form
from transom.spec.engines import KERNELS
from transom.spec.operations import MAX_POOL, REDUCE

#: The tangent of a maximum. As JAX's own gather, its transpose would be XLA's scatter.
GATHER = replace(MAX_POOL, name="gather", operands={"x": IMAGE, "indices": INDICES})


@dataclass(frozen=True, repr=False)
class _BoundCall:
    """The primitive's parameter: a call with all that its rules need."""

    #: The chooser, for the further calls that the rules make.
    run: Runner
    b: Any
    call: Call

    def __repr__(self) -> str:
        return self.call.op.name


_primitive = Primitive("transom")
_primitive.multiple_results = True


def apply(run: Runner, b: Any, call: Call, *operands: Array) -> Any:
    """Compute a call that the kernels support, on canonical arrays."""
    arrays = [x for x in operands if x is not None]
    if any(map(is_distributed, arrays)):
        return _natively(run, b.without_kernels(alone=False), call, *arrays)
    results = _primitive.bind(*varying_alike(arrays), bound=_BoundCall(run, b, call))
    return tuple(results) if call.return_indices else results[0]


def wants_kernel(b: Any, call: Call) -> bool:
    """A call may also be the primitive only for the sake of its gradient."""
    asked = b.engine == KERNELS or call.algorithm == "winograd"
    return costs.is_fixed(call) and (asked or costs.gains(call))


def _natively(run: Runner, b: Any, call: Call, *arrays: Array) -> Any:
    if call.op is GATHER:
        return derivatives.gather(b, call, *arrays)
    return run(
        b, replace(call, algorithm="auto") if call.algorithm == "winograd" else call, *arrays
    )


def _known_orders(b: Any, call: Call) -> dict[Form | None, tuple[int, ...]]:
    return {call.op.result: call.memory_order, **dict(b.orders)}


def _order(b: Any, call: Call, form: Form | None, rank: int) -> tuple[int, ...]:
    """How an array of a form most likely lies in memory. A wrong guess costs a copy."""
    known = _known_orders(b, call)
    alike = [IMAGE, FEATURES] if form in (IMAGE, FEATURES, INDICES) else []
    orders = [known.get(each, ()) for each in (form, *alike)]
    if form is KERNEL and len(orders[0]) == rank - 1:  # `vmap` has added an axis of examples.
        return 0, *[axis + 1 for axis in orders[0]]
    return next((order for order in orders if len(order) == rank), tuple(range(rank)))


@partial(jax.jit, static_argnums=0)
def _compiled(bound: _BoundCall, *arrays: Array) -> list[Array]:
    return _primitive.bind(*arrays, bound=bound)


@_primitive.def_impl
def _evaluate(*arrays: Array, bound: _BoundCall) -> list[Array]:
    with jax.disable_jit(False):
        return _compiled(bound, *arrays)


@_primitive.def_abstract_eval
def _infer(x: Any, *others: Any, bound: _BoundCall) -> list[Any]:
    shape = bound.call.result_shape
    meshes = [each.sharding.mesh for each in (x, *others) if not each.sharding.mesh.empty]
    whole = jax.sharding.NamedSharding([*meshes, x.sharding.mesh][0], jax.P(*[None] * len(shape)))
    dtype = jax.numpy.dtype(bound.call.result_dtype or x.dtype)
    y = x.update(shape=shape, dtype=dtype, weak_type=False, sharding=whole)
    return [y, y.update(dtype=bound.b.widest_int)] if bound.call.return_indices else [y]


def _jvp(
    arrays: Sequence[Array], tangents: Sequence[Any], *, bound: _BoundCall
) -> tuple[list, list]:
    run, b, call = bound.run, bound.b, bound.call
    if call.op is REDUCE:  # Its lowering gives the derivatives, with the pools on their kernels.
        (lowering,) = [each for each in catalog.REDUCING if not each.unsupported(None, call, "")]
        y, tangent = jax.jvp(partial(lowering.run, run, b, call), arrays, tangents)
        return [y], [tangent]
    tangents = [None if type(t) is ad.Zero else t for t in tangents]
    if call.op.selects and call.op is not GATHER:
        y, indices = apply(run, b, replace(call, return_indices=True), *arrays)
        gather = replace(call, op=GATHER, return_indices=False)
        tangent = apply(run, b, gather, tangents[0], indices)
        if call.return_indices:
            return [y, indices], [tangent, ad.Zero(jax.typeof(indices).to_tangent_aval())]
    else:
        y = apply(run, b, call, *arrays)
        if call.op is GATHER:
            tangent = apply(run, b, call, tangents[0], arrays[1])
        else:
            tangent = derivatives.tangent(partial(apply, run), b, call, arrays, tangents)
    return [y], varying_alike([tangent, y])[:1]


def _transpose(cotangents: Sequence[Any], *arrays: Any, bound: _BoundCall) -> list[Array]:
    run, call, grad = bound.run, bound.call, cotangents[0]
    gradients: list[Array] = [None] * len(arrays)
    if type(grad) is ad.Zero:
        return gradients
    b = bound.b.with_orders(tuple(_known_orders(bound.b, call).items()))
    given = [None if ad.is_undefined_primal(x) else x for x in arrays]
    indices = given[1] if call.op is GATHER else None
    for i, (x, form) in enumerate(zip(given, call.op.operands.values())):
        if x is None:
            order = _order(b, call, form, len(form.shape(call)))
            gradients[i] = derivatives.gradient(run, b, call, i, given, grad, indices, order)
    return gradients


def _batch(arrays: Sequence[Array], axes: Sequence[Any], *, bound: _BoundCall) -> tuple[list, list]:
    varies = [axis is not None for axis in axes]
    arrays = [x if a is None else jax.numpy.moveaxis(x, a, 0) for x, a in zip(arrays, axes)]
    size = arrays[varies.index(True)].shape[0]

    def loop(function: Any, *stacks: Array) -> Any:
        return lax.map(lambda slices: function(*slices), stacks)

    def run(b: Any, call: Call, *operands: Array) -> Any:
        if call.op.result is KERNEL and call.per_example and not call.memory_order:
            call = replace(call, memory_order=_order(b, call, KERNEL, call.rank + 3))
        return apply(bound.run, b, call, *operands)

    if any(map(is_distributed, arrays)):  # A loop would gather the examples.
        native = partial(_natively, bound.run, bound.b.without_kernels(alone=False), bound.call)
        y = jax.vmap(native, [0 if own else None for own in varies])(*arrays)
    else:
        y = mapped(run, bound.b, bound.call, size, arrays, varies, loop)
    results = jax.tree.leaves(y)
    return results, [0] * len(results)


def _lower(context: Any, *values: Any, bound: _BoundCall, cpu: bool) -> Any:
    run, b, call, module = bound.run, bound.b, bound.call, context.module_context
    alone = _is_on_one_device(module.axis_context)
    usable = cpu and alone and not module.lowering_parameters.for_export and call.op is not GATHER
    if usable and wants_kernel(b, call):
        forms = [*call.op.operands.values(), None]  # The last stands for the padding's value.
        orders = [_order(b, call, form, x.ndim) for form, x in zip(forms, context.avals_in)]
        function = partial(ffi.custom_call, call, orders)
    else:
        native = b.without_kernels(cpu=cpu, alone=alone and b.context.alone, eager=False)

        def function(*arrays: Array) -> list[Array]:  # type: ignore[misc]
            return jax.tree.leaves(_natively(run, native, call, *arrays))

    with jax.enable_x64(b.context.x64):
        return mlir.lower_fun(function)(context, *values)


def _is_on_one_device(axes: Any) -> bool:
    """The partitioner would give every device the whole of a custom call's operands."""
    if hasattr(axes, "manual_axes"):
        return all(n == 1 or name in axes.manual_axes for name, n in axes.mesh.shape.items())
    return getattr(axes, "num_devices", None) == 1


ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, partial(_lower, cpu=True), platform="cpu")
mlir.register_lowering(_primitive, partial(_lower, cpu=False))
