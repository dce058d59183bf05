"""JAX: its primitives, eager or traced."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from transom.backends.host import check_fits_host
from transom.backends.jax import sharding, transforms
from transom.backends.jax.context import Context, Orders, context_of
from transom.backends.jax.tuning import TUNING
from transom.geometry.padding import Pair
from transom.geometry.sizes import Shape, Size, Symbolic
from transom.spec.backend import Array, Backend
from transom.spec.engines import NATIVE

Symbolic.register(type(jax.export.symbolic_shape("size")[0]))


class JaxBackend(Backend):
    name = "JAX"
    tuning = TUNING
    transforms = transforms
    differentiable = True
    counts_in_32_bits = True
    context: Context

    def __init__(self, context: Context, engine: str, orders: Orders) -> None:
        self.context, self.eager, self.engine = context, context.eager, engine
        #: How the caller's arrays lie, which a JAX array forgets when it is transposed.
        self.orders = orders
        if not context.x64:
            self.widest_int, self.widest_float = "int32", "float32"

    def __repr__(self) -> str:
        return f"<JAX, engine {self.engine}>"

    def with_orders(self, orders: Orders) -> "JaxBackend":
        return _backend(self.context, self.engine, orders)

    def without_kernels(self, **circumstances: Any) -> "JaxBackend":
        return _backend(self.context._replace(native=True, **circumstances), NATIVE, ())

    def around(self, steps: Callable[..., Any], plan: Any, dtype: str, arrays: Any) -> Any:
        forms = [*plan.call.op.operands.values()][: len(plan.inputs)] + [plan.call.op.result]
        orders = [each.memory_order for each in (*plan.inputs, plan.result)]
        b = self.with_orders(tuple(zip(forms, orders)))
        if self.context.precision in ("highest", "float32"):
            plan = replace(plan, call=replace(plan.call, fast_algorithms=False))
        # Outside `jit`, each transpose would be a copy.
        return (_as_a_whole(steps) if self.eager else steps)(b, plan, dtype, arrays)

    def check_fits(self, shape: Shape, dtype: str, what: str) -> None:
        super().check_fits(shape, dtype, what)
        if self.eager and self.cpu:  # JAX would fail only later, where the result is read.
            check_fits_host(shape, dtype, what)

    def beside(self, x: Array, like: Array) -> Array:
        if not self.eager or isinstance(x, jax.core.Tracer):
            return x
        if not like.committed and like.devices() == x.devices():
            return x  # It stays as free to move as `like` is.
        place = like.sharding
        if isinstance(place, jax.sharding.NamedSharding):
            # The shapes may differ, so every device of the mesh gets the whole.
            place = jax.sharding.NamedSharding(place.mesh, jax.sharding.PartitionSpec())
        return jax.device_put(x, place)

    def dtype(self, x: Array) -> str:
        return x.dtype.name

    def from_numpy(self, x: np.ndarray) -> Array:
        return jnp.asarray(x.astype(x.dtype.newbyteorder("="), copy=False))

    def constant(self, x: Array) -> Array:
        if isinstance(x, jax.core.Tracer):
            return lax.stop_gradient(x)
        with jax.ensure_compile_time_eval():
            # Copies, since JAX may use a NumPy array's memory, and its own may be donated.
            return self.from_numpy(x.copy()) if isinstance(x, np.ndarray) else jnp.copy(x)

    def arange(self, count: Size) -> Array:
        return lax.iota(self.widest_int, count)

    def cast(self, x: Array, dtype: str) -> Array:
        return x if x.dtype == dtype and not x.weak_type else x.astype(dtype)

    def reshape(self, x: Array, shape: Sequence[Size]) -> Array:
        return lax.reshape(x, tuple(shape), out_sharding=sharding.after_reshape(x, shape))

    def permute(self, x: Array, order: Sequence[int]) -> Array:
        return lax.transpose(x, tuple(order))

    def broadcast(self, x: Array, shape: Sequence[Size]) -> Array:
        return jnp.broadcast_to(x, tuple(shape))

    def pad(self, x: Array, pads: Sequence[Pair], value: Any = 0) -> Array:
        return lax.pad(x, jnp.asarray(value, x.dtype), [(low, high, 0) for low, high in pads])

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return lax.concatenate(arrays, axis) if len(arrays) > 1 else jnp.copy(arrays[0])

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return jnp.take(x, indices, axis, mode="clip")

    def take_along(self, x: Array, indices: Array, axis: int) -> Array:
        return jnp.take_along_axis(x, indices, axis, mode="promise_in_bounds")

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        return jnp.where(condition, a, b)

    def sum(self, x: Array, axis: int) -> Array:
        return jnp.sum(x, axis, dtype=x.dtype)

    def argmax(self, x: Array, axis: int) -> Array:
        return jnp.argmax(x, axis, keepdims=True)

    def sort(self, x: Array) -> Array:
        return lax.sort(x, 1, is_stable=False)

    def round(self, x: Array) -> Array:
        return jnp.round(x)

    def fft(self, x: Array, kind: str, axis: int) -> Array:
        return getattr(jnp.fft, kind)(x, axis=axis, norm="ortho")

    def matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(
            a, b, precision=self.context.precision, out_sharding=sharding.after_matmul(a, b)
        )

    def eigh(self, x: Array) -> tuple[Array, Array]:
        return tuple(jnp.linalg.eigh(x))

    def slice(self, x: Array, axis: int, start: Size, count: Size, step: int = 1) -> Array:
        return lax.slice_in_dim(x, start, start + (count - 1) * step + 1, step, axis)

    def flip(self, x: Array, axis: int) -> Array:
        return lax.rev(x, (axis,))

    def index_add(self, x: Array, indices: Array, values: Array, axis: int) -> Array:
        return x.at[(slice(None),) * axis + (indices,)].add(values, mode="promise_in_bounds")

    def scatter(self, x: Array, indices: Array, size: Size) -> Array:
        # XLA lets any of equal indices win, so find the last source of each element and read it.
        def winners(row: Array) -> Array:
            sources = self.arange(row.shape[0]) + 1
            zeros = jnp.zeros(size, sources.dtype)
            return zeros.at[row].max(sources, mode="drop", wrap_negative_indices=False)

        return self.take_along(self.pad(x, [(0, 0), (1, 0)]), jax.vmap(winners)(indices), 1)

    def bounds(self, x: Array) -> tuple[int, int] | None:
        if isinstance(x, jax.core.Tracer) or x.size == 0:
            return None
        with jax.ensure_compile_time_eval():
            return int(x.min()), int(x.max())


_backend = cache(JaxBackend)


@cache
def _as_a_whole(steps: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(steps, static_argnums=(0, 1, 2))


def adopt(name: str, x: Array, engine: str) -> tuple[JaxBackend, Array]:
    """The backend of the argument `name`, and the argument."""
    return _backend(context_of(x, engine), engine, ()), x
