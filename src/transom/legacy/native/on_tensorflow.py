"""TensorFlow: graphs, in which sizes may be unknown."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from transom.legacy.native.base import (
    PINNED_STREAM,
    VJP_REMEDY,
    Native,
    Step,
    Tensor,
    unrolled_scan,
)


class TensorFlowNative(Native):
    def tracing(self) -> bool:
        return not tf.executing_eagerly()

    def known(self, x: Tensor) -> np.ndarray | None:
        value = tf.get_static_value(x)
        return None if value is None else np.asarray(value)

    def read(self, x: Tensor) -> Tensor:
        return tf.convert_to_tensor(x) if isinstance(x, (tf.Variable, tf.IndexedSlices)) else x

    def stored(self, variable: keras.Variable) -> np.ndarray:
        with tf.init_scope():
            return variable.numpy()

    def lacks_rank(self, x: Any) -> bool:
        if not tf.is_symbolic_tensor(x):
            return False
        return x.shape.rank is None or (x.op.type == "Shape" and x.shape[0] is None)

    def at_any_rank(self, name: str) -> Callable[..., Any] | None:
        # Most of keras.ops reads the rank. TensorFlow still has the functions of Keras 2.
        return getattr(tf.keras.backend, name, None)

    def print(self, x: Tensor, message: str, summarize: int) -> None:
        if not self.tracing():
            super().print(x, message, summarize)
        elif tf.__internal__.get_enclosing_xla_context() is None:
            tf.print(message, x, output_stream=sys.stdout, summarize=summarize)
        else:
            warnings.warn(
                "K.print_tensor prints nothing here, since TensorFlow's XLA cannot print. To see "
                "the values, compile the model with jit_compile=False.",
                stacklevel=4,
            )

    def shape(self, x: Tensor) -> Tensor:
        return tf.shape(x)

    def size(self, name: str, value: Tensor) -> Any:
        known = self.known(value)
        return tf.cast(value, "int32") if known is None else int(known)

    def scan(self, step: Step, carry: Any, sequences: list[Tensor]) -> tuple[Any, Any]:
        if not self.tracing():
            return unrolled_scan(step, carry, sequences)
        # keras.ops.scan wants outputs that are shaped like the carry.
        length = tf.shape(sequences[0])[0]
        readers = [
            tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]).unstack(x) for x in sequences
        ]
        carry, first = step(carry, [reader.read(0) for reader in readers])
        firsts = tree.flatten(first)
        writers = [
            tf.TensorArray(y.dtype, length, element_shape=y.shape).write(0, y) for y in firsts
        ]

        def body(time: Tensor, before: list[Tensor], writers: list[Any]) -> tuple[Any, ...]:
            items = [reader.read(time) for reader in readers]
            after, output = step(tree.pack_sequence_as(carry, before), items)
            return (
                time + 1,
                [tf.ensure_shape(new, old.shape) for new, old in zip(tree.flatten(after), before)],
                [writer.write(time, y) for writer, y in zip(writers, tree.flatten(output))],
            )

        _, last, writers = tf.while_loop(
            lambda time, *_: time < length,
            body,
            (tf.constant(1), tree.flatten(carry), writers),
            maximum_iterations=length,  # XLA sizes the gradient's stacks by it.
        )
        stacked = [
            tf.ensure_shape(writer.stack(), sequences[0].shape[:1].concatenate(y.shape))
            for writer, y in zip(writers, firsts)
        ]
        return tree.pack_sequence_as(carry, last), tree.pack_sequence_as(first, stacked)

    def while_loop(
        self, cond: Callable[..., Any], body: Callable[..., Any], state: Any, shape_invariants: Any
    ) -> Any:
        return tf.while_loop(cond, body, state, shape_invariants)

    def fresh_seed(self, seed: int | None) -> Tensor:
        if PINNED_STREAM.get() is not None:
            return super().fresh_seed(seed).astype("int32")
        return tf.random.uniform([2], maxval=2**31 - 1, dtype="int32", seed=seed)

    def beam_search(
        self, scores: Tensor, lengths: Tensor, width: int, paths: int
    ) -> tuple[Tensor, Tensor]:
        found, totals = tf.compat.v1.nn.ctc_beam_search_decoder(
            tf.transpose(scores, (1, 0, 2)), lengths, width, paths, merge_repeated=True
        )
        shape = tf.shape(scores, "int64")[:2]
        labels = [tf.sparse.to_dense(self.sparse(x.indices, x.values, shape), -1) for x in found]
        return (
            tf.ensure_shape(tf.stack(labels), (paths, *scores.shape[:2])),
            tf.ensure_shape(totals, (scores.shape[0], paths)),
        )

    def gradients(self, losses: list[Tensor], variables: list[Tensor]) -> list[Tensor | None]:
        if not self.tracing():
            raise NotImplementedError(
                "K.gradients needs a TensorFlow graph, but this code is running eagerly. "
                f"Compute the loss and its gradients in one tf.function. Or: {VJP_REMEDY}"
            )
        return tf.gradients(losses, variables)

    def differentiate(
        self, function: Callable[[list[Tensor]], Tensor], points: list[Tensor]
    ) -> list[Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(points)
            value = function(points)
        return [self.read(g) for g in tape.gradient(value, points, unconnected_gradients="zero")]

    def is_sparse(self, x: Any) -> bool:
        return isinstance(x, tf.SparseTensor)

    def to_dense(self, x: Tensor) -> Tensor:
        return tf.sparse.to_dense(tf.sparse.reorder(x))

    def sparse(self, indices: Tensor, values: Tensor, shape: Any) -> Tensor:
        return tf.SparseTensor(indices, values, shape)

    def sparse_where(self, keep: Tensor, x: Tensor) -> Tensor:
        indices = tf.where(keep)
        return self.sparse(indices, tf.gather_nd(x, indices), tf.shape(x, "int64"))
