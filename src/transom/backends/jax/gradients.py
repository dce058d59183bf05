"""XLA's own operations, differentiated as a lowering is where XLA's gradient is slow or wrong."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from transom.lowering.convolution import add_bias, direct
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.implementation import Implementation, Refusal


def with_gradient_of(lowering: Implementation, unsupported: Refusal) -> Implementation:
    """The native operation, with all derivatives of `lowering`."""

    def compute(run: Runner, b: Backend, call: Call, *arrays: Array) -> Array:
        equals = [partial(lowering.run, b, call)] * len(arrays)
        return _differentiate_as(_native(run, b, call), equals, *arrays)

    name = f"native, {lowering.name} gradient"
    return Implementation(lowering.op, name, compute, unsupported, delegates=True)


def with_direct_kernel_gradient(
    run: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None
) -> Array:
    native = _native(run, b, call)
    return add_bias(_differentiate_as(native, [native, partial(direct, b, call)], x, kernel), bias)


def _native(run: Runner, b: Backend, call: Call) -> Callable[..., Array]:
    return partial(run, b, replace(call, algorithm="native"))


def _differentiate_as(
    function: Callable[..., Array], equals: Sequence[Callable[..., Array]], *arrays: Array
) -> Array:
    """`function(*arrays)`, differentiated by array `i` as `equals[i]`."""
    # A rule for `jvp`, unlike one for `vjp`, leaves both modes and every order working.
    custom = jax.custom_jvp(lambda *arrays: function(*arrays))

    def rule(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        def term(i: int) -> Array:
            def varied(array: Array) -> Array:
                return equals[i](*primals[:i], array, *primals[i + 1 :])

            return jax.jvp(varied, [primals[i]], [tangents[i]])[1]

        y = custom(*primals)
        still = SymbolicZero | None
        terms = [term(i) for i, t in enumerate(tangents) if not isinstance(t, still)]
        return y, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(y)

    custom.defjvp(rule, symbolic_zeros=True)
    return custom(*arrays)
