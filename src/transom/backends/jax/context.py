"""The circumstances of a JAX call."""

from typing import NamedTuple

import jax

from transom.backends.jax.sharding import is_sharded
from transom.spec.backend import Array


class Context(NamedTuple):
    """What decides, besides the call itself, how an array is best computed with."""

    cpu: bool
    eager: bool
    x64: bool
    #: Whether the batch cannot be sharded, even in name, so that a loop may go over its examples.
    alone: bool


def context_of(x: Array) -> Context:
    """A traced array has no device yet, so the default one counts."""
    traced = isinstance(x, jax.core.Tracer)
    platform = jax.default_backend() if traced else next(iter(x.devices())).platform
    alone = (jax.device_count() if traced else len(x.devices())) == 1 and not is_sharded(x)
    return Context(platform == "cpu", not traced, jax.config.jax_enable_x64, alone)
