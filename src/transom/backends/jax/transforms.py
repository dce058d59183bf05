"""JAX's transforms, on flat tuples of arrays."""

from collections.abc import Callable
from typing import Any

import jax

Arrays = tuple[jax.Array, ...]

zeros_like = jax.numpy.zeros_like


def holds_arrays(value: Any) -> bool:
    # A registered class, such as a dataclass of statistics, must not carry tracers out unseen.
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))


def jvp(fun: Callable[..., Any], primals: Arrays, tangents: Arrays) -> Any:
    return jax.jvp(fun, primals, tangents, has_aux=True)


def vjp(fun: Callable[..., Any], primals: Arrays) -> Any:
    outputs, transpose, passed = jax.vjp(fun, *primals, has_aux=True)
    # On complex numbers JAX transposes the derivative, where the others take its adjoint.
    return outputs, lambda cotangents: _conjugate(transpose(_conjugate(cotangents))), passed


def _conjugate(arrays: Arrays) -> Arrays:
    return tuple([x.conj() if x.dtype.kind == "c" else x for x in arrays])


def vmap(fun: Callable[..., Arrays], arrays: Arrays) -> Arrays:
    return jax.vmap(fun)(*arrays)
