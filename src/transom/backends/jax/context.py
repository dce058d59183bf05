"""The circumstances of a JAX call."""

from typing import NamedTuple, TypeAlias

import jax

from transom.backends.jax.sharding import is_distributed, is_sharded
from transom.spec.backend import Array
from transom.spec.call import Form
from transom.spec.engines import NATIVE

#: For some forms, the canonical axes as they lie in memory, the outermost first.
Orders: TypeAlias = tuple[tuple[Form, tuple[int, ...]], ...]


class Context(NamedTuple):
    """What decides, besides the call itself, how an array is best computed with."""

    cpu: bool
    eager: bool
    x64: bool
    #: Whether the batch cannot be sharded, even in name, so that a loop may go over its examples.
    alone: bool
    #: Whether the array is known to lie on several devices.
    distributed: bool
    #: Whether the engine rules the kernels out.
    native: bool
    #: JAX's default for products. Derivatives and fallbacks are traced later, when it may differ.
    precision: str | None


def context_of(x: Array, engine: str) -> Context:
    """A traced array has no device yet, so the default one counts."""
    traced = isinstance(x, jax.core.Tracer)
    cpu = (jax.default_backend() if traced else next(iter(x.devices())).platform) == "cpu"
    alone = (jax.device_count() if traced else len(x.devices())) == 1 and not is_sharded(x)
    distributed = is_distributed(x) or (not traced and len(x.devices()) > 1)
    x64, precision = jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision
    return Context(cpu, not traced, x64, alone, distributed, engine == NATIVE, precision)
