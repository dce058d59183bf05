"""Where results lie on an explicit mesh, in the cases that JAX will not work out for itself."""

from collections.abc import Sequence
from math import prod

import jax
from jax.sharding import NamedSharding, PartitionSpec

from transom.geometry.sizes import Size
from transom.spec.backend import Array


def is_sharded(x: Array) -> bool:
    return any(jax.typeof(x).sharding.spec)


def is_distributed(x: Array) -> bool:
    """Whether the type of `x` says that it is sharded, or that XLA may shard it."""
    mesh = jax.typeof(x).sharding.mesh
    return is_sharded(x) or any(n > 1 and a not in mesh.manual_axes for a, n in mesh.shape.items())


def varying_alike(arrays: Sequence[Array]) -> list[Array]:
    """Inside `shard_map`, the arrays made to vary over all devices over which any of them does."""
    own = [_varying(x) for x in arrays]
    missing = [tuple(sorted(frozenset().union(*own) - axes, key=str)) for axes in own]
    return [jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in zip(arrays, missing)]


def _varying(x: Array) -> frozenset:
    kind = jax.typeof(x)
    return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma


def on_mesh_of(x: Array, kernel: Array) -> Array:
    """JAX cannot differentiate a sharded convolution by a kernel that belongs to no mesh."""
    if not is_sharded(x) or not jax.typeof(kernel).sharding.mesh.empty:
        return kernel
    return jax.sharding.reshard(kernel, NamedSharding(jax.typeof(x).sharding.mesh, PartitionSpec()))


def after_reshape(x: Array, shape: Sequence[Size]) -> NamedSharding | None:
    """A sharded axis hands its devices to the new axis that starts at the same place."""
    if not is_sharded(x):
        return None
    sharding = jax.typeof(x).sharding
    starts = {prod(x.shape[:i]): names for i, names in enumerate(sharding.spec) if names}
    spec = [None if size == 1 else starts.get(prod(shape[:i])) for i, size in enumerate(shape)]
    return NamedSharding(sharding.mesh, PartitionSpec(*spec))


def after_matmul(a: Array, b: Array) -> NamedSharding | None:
    """A product over a sharded axis is summed across its devices."""
    left, right = jax.typeof(a).sharding, jax.typeof(b).sharding
    if not (left.spec[-1] and right.spec[-2]):
        return None
    return NamedSharding(left.mesh, PartitionSpec(*left.spec[:-1], right.spec[-1]))
