"""JAX: pure functions, which reach the host's state only through callbacks."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax._src.array import ArrayImpl
from jax.experimental import io_callback
from jax.experimental.sparse import BCOO, JAXSparse
from keras import tree

from transom.legacy import scopes
from transom.legacy.beam_search import search_batch
from transom.legacy.native.base import Native, Step, Tensor, print_values

#: The counters of the loops that are being traced, outermost first.
_LOOP_COUNTERS: ContextVar[tuple[Tensor, ...]] = ContextVar("loop_counters", default=())


def _tracing() -> bool:
    # Under jit, even an operation on constants is recorded.
    return isinstance(jax.lax.neg(np.int32(0)), jax.core.Tracer)


def _read_at_each_step() -> Tensor:
    """A stand-in for the counter of a loop that Keras runs, and keeps to itself.

    JAX never lifts the read of a mutable array out of a loop.
    """
    with jax.core.eval_context():
        zero = jnp.zeros(())
        if (distribution := keras.distribution.distribution()) is not None:
            everywhere = keras.distribution.TensorLayout([], distribution.device_mesh)
            zero = keras.distribution.distribute_tensor(zero, everywhere)
        mutable = jax.new_ref(zero)
    return mutable[...]


class Variable(keras.Variable):
    """A variable that compiled code reads each time it runs, even if no layer owns it.

    jit would freeze it at its first value, and so silently undo a callback that anneals the
    weight of a loss with `K.set_value`.
    """

    _read_by_compiled_code = False

    @property
    def value(self) -> Tensor:
        value = super().value
        if self._value is None or scopes.carried(self) or scopes.inferring_shapes():
            return value
        if not _tracing():
            return value
        self._read_by_compiled_code = True
        spec = jax.ShapeDtypeStruct(self.shape, self._value.dtype)
        return io_callback(lambda: np.asarray(self._value), spec).astype(value.dtype)

    def _direct_assign(self, value: Tensor) -> None:
        if self._read_by_compiled_code:
            jax.effects_barrier()  # Steps that are still queued must see the old value.
        super()._direct_assign(value)


class _Attribute:
    """An attribute for the instances of a class that has no room for one."""

    def __init__(self) -> None:
        self.values: dict[int, Any] = {}

    def __get__(self, x: Any, owner: Any = None) -> Any:
        if id(x) not in self.values:
            raise AttributeError
        return self.values[id(x)]

    def __set__(self, x: Any, value: Any) -> None:
        self.values[id(x)] = value
        weakref.finalize(x, self.values.pop, id(x), None)


class JaxNative(Native):
    variable_class = Variable

    def __init__(self) -> None:
        super().__init__()
        # An activation notes its logits on its result. Only some of JAX's tracers take
        # attributes, so a loss would have one value under jit and another outside it.
        for array_class in (ArrayImpl, jax.core.Tracer):
            array_class._keras_logits = _Attribute()
        # This only raises, and so keeps `array * symbolic` from reaching the symbolic operand.
        del keras.KerasTensor.__jax_array__

    def tracing(self) -> bool:
        return _tracing()

    def is_unknown_size(self, value: Any) -> bool:
        return jax.export.is_symbolic_dim(value)

    def known(self, x: Tensor) -> np.ndarray | None:
        return None if isinstance(x, jax.core.Tracer) else np.asarray(x)

    def print(self, x: Tensor, message: str, summarize: int) -> None:
        jax.debug.callback(partial(print_values, message=message, summarize=summarize), x)

    def held(self, dtype: str) -> str:
        return keras.backend.result_type(dtype) if dtype.endswith("64") else dtype

    def sizes_stay_on_host(self) -> bool:
        return _tracing()

    def shape(self, x: Tensor) -> Tensor:
        # While Keras infers shapes, an unknown size is a symbol that only an object array holds.
        numbers = all(isinstance(size, int) for size in x.shape)
        sizes = np.array(x.shape, "int32" if numbers else object)
        return sizes if _tracing() else jnp.asarray(sizes)

    def size(self, name: str, value: Tensor) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise TypeError(
                f"{name} holds a computed tensor, but under jit JAX needs sizes that follow from "
                "shapes alone. Use integer arithmetic on K.shape(x) or K.int_shape(x)."
            )
        return int(value)

    def scan(self, step: Step, carry: Any, sequences: list[Tensor]) -> tuple[Any, Any]:
        carry, first = step(carry, [x[0] for x in sequences])

        def body(before: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            token = _LOOP_COUNTERS.set((*_LOOP_COUNTERS.get(), items[0]))
            try:
                after, output = step(tree.pack_sequence_as(carry, before), items[1:])
            finally:
                _LOOP_COUNTERS.reset(token)
            return tree.flatten(after), tree.flatten(output)

        later = [x[1:] for x in (jnp.arange(sequences[0].shape[0]), *sequences)]
        last, rest = jax.lax.scan(body, tree.flatten(carry), later)
        stacked = [jnp.concatenate([y[None], ys]) for y, ys in zip(tree.flatten(first), rest)]
        return tree.pack_sequence_as(carry, last), tree.pack_sequence_as(first, stacked)

    def while_loop(
        self, cond: Callable[..., Any], body: Callable[..., Any], state: Any, shape_invariants: Any
    ) -> Any:
        # A loop that is compiled has no gradient, so unroll it while its condition is known.
        while (known := self.known(cond(*state))) is not None:
            if not known:
                return state
            state = body(*state)

        def nested(leaves: list[Tensor]) -> Any:
            return tree.pack_sequence_as(state, leaves)

        last = jax.lax.while_loop(
            lambda leaves: cond(*nested(leaves)),
            lambda leaves: tree.flatten(body(*nested(leaves))),
            tree.flatten(state),
        )
        return nested(last)

    def fresh_seed(self, seed: int | None) -> Tensor:
        draw = partial(self.stream(seed).integers, 2**32, size=2, dtype="uint32")
        if scopes.inferring_shapes():
            return jnp.zeros(2, "uint32")
        if not _tracing():
            return jnp.asarray(draw())
        # An old layer has no SeedGenerator among its state, so the host must supply each key.
        # Without the counters, differentiation would lift the call out of a loop.
        counters = _LOOP_COUNTERS.get()
        if scopes.in_recurrent_layer():
            counters = (*counters, _read_at_each_step())
        return io_callback(lambda *_: draw(), jax.ShapeDtypeStruct((2,), "uint32"), *counters)

    def beam_search(
        self, scores: Tensor, lengths: Tensor, width: int, paths: int
    ) -> tuple[Tensor, Tensor]:
        if self.known(scores) is not None and self.known(lengths) is not None:
            return super().beam_search(scores, lengths, width, paths)
        batch, steps, _ = scores.shape
        specs = (
            jax.ShapeDtypeStruct((paths, batch, steps), "int32"),
            jax.ShapeDtypeStruct((batch, paths), "float32"),
        )
        search = partial(search_batch, width=width, paths=paths)
        return jax.pure_callback(search, specs, scores, lengths)

    def is_sparse(self, x: Any) -> bool:
        return isinstance(x, JAXSparse)

    def sparse(self, indices: Tensor, values: Tensor, shape: Any) -> Tensor:
        return BCOO((jnp.asarray(values), jnp.asarray(indices)), shape=shape)

    def sparse_where(self, keep: Tensor, x: Tensor) -> Tensor:
        # A trace cannot count the elements, so it stores all, the unwanted ones out of bounds.
        count = keep.size if isinstance(keep, jax.core.Tracer) else None
        where = jnp.nonzero(keep, size=count, fill_value=x.shape)
        return self.sparse(
            jnp.stack(where, -1), x.at[where].get(mode="fill", fill_value=0), x.shape
        )
