"""Where results lie on an explicit mesh, in the cases that JAX will not work out for itself."""

from collections.abc import Sequence
from math import prod

import jax
from jax.sharding import NamedSharding, PartitionSpec

from transom.backends.base import Array
from transom.geometry.arguments import Size


def after_reshape(x: Array, shape: Sequence[Size]) -> NamedSharding | None:
    """A sharded axis hands its devices to the new axis that starts at the same place."""
    sharding = jax.typeof(x).sharding
    if not any(sharding.spec):
        return None
    starts = {prod(x.shape[:i]): names for i, names in enumerate(sharding.spec) if names}
    spec = [None if size == 1 else starts.get(prod(shape[:i])) for i, size in enumerate(shape)]
    return NamedSharding(sharding.mesh, PartitionSpec(*spec))


def after_matmul(a: Array, b: Array) -> NamedSharding | None:
    """A product over a sharded axis is summed across its devices."""
    left, right = jax.typeof(a).sharding, jax.typeof(b).sharding
    if not (left.spec[-1] and right.spec[-2]):
        return None
    return NamedSharding(left.mesh, PartitionSpec(*left.spec[:-1], right.spec[-1]))
