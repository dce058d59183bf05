"""TensorFlow, eager or traced.

The primitives keep to operations that LiteRT has built in, and merge the axes that they leave
alone, because TensorFlow's kernels and LiteRT's stop at five or six axes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from transom.backends.graph import GraphBackend
from transom.backends.host import check_fits_host
from transom.backends.runtime_size import RuntimeSize, scalar
from transom.backends.tensorflow import transforms
from transom.backends.tensorflow.context import Context
from transom.backends.tensorflow.tuning import TUNING
from transom.geometry.arguments import show
from transom.geometry.padding import Pair
from transom.geometry.sizes import Shape, Size, known, product
from transom.spec.backend import Array

#: The most axes that every kernel takes.
_MOST_AXES = 5


class TensorSize(RuntimeSize):
    def scope(self) -> object:
        return tf.compat.v1.get_default_graph()

    def like(self, other: Array) -> Array:
        return tf.cast(self.scalar, other.dtype)


# So that a size may also stand to the right of a tensor's operators.
tf.register_tensor_conversion_function(
    TensorSize, lambda size, dtype=None, **_: tf.cast(size.scalar, dtype or tf.int32)
)


def adopt(name: str, x: Any, engine: str) -> tuple["TensorFlowBackend", Array]:
    """The backend of a tensor or variable, and its value."""
    if not isinstance(x, tf.Tensor):
        if isinstance(x, tf.RaggedTensor | tf.SparseTensor):
            remedy = "tf.sparse.to_dense" if isinstance(x, tf.SparseTensor) else "its to_tensor()"
            raise TypeError(f"{name} is a {type(x).__name__}. Make it dense first, with {remedy}.")
        x = tf.convert_to_tensor(x)
    if x.shape.rank is None:
        raise ValueError(
            f"{name}={show(x)} has an unknown number of axes. Sizes may be unknown, but not the "
            f"rank: declare it, as in tf.ensure_shape({name}, [None, None, None, 3])."
        )
    return TensorFlowBackend(Context.of(x), engine), x


class TensorFlowBackend(GraphBackend):
    """One is made for each call, as it remembers the sizes that it has read in the graph."""

    name = "TensorFlow"
    tuning = TUNING
    transforms = transforms
    differentiable = True

    def __init__(self, context: Context, engine: str) -> None:
        self.context, self.eager, self.engine = context, context.eager, engine
        self._shapes: dict[Any, Shape] = {}
        #: Whether the steps being traced are those of a branch that is seldom taken.
        self.rarely_run = False

    def check_fits(self, shape: Shape, dtype: str, what: str) -> None:
        super().check_fits(shape, dtype, what)
        if self.eager and self.cpu:  # oneDNN ends the process where an allocation fails.
            check_fits_host(shape, dtype, what)

    def shape(self, x: Array) -> Shape:
        static = tuple(x.shape.as_list())
        if None not in static:
            return static
        if x.ref() not in self._shapes:
            self._shapes[x.ref()] = tuple(
                [_size_of(x, i) if size is None else size for i, size in enumerate(static)]
            )
        return self._shapes[x.ref()]

    def shaped(self, x: Array, shape: Sequence[Size]) -> Array:
        """Record a shape that TensorFlow's own inference may have lost."""
        if not self.eager:
            x.set_shape([size if known(size) else None for size in shape])
            sizes = [size if own is None else own for own, size in zip(x.shape, shape)]
            self._shapes[x.ref()] = tuple(sizes)
        return x

    def sizes_in(self, value: Any) -> Any:
        if isinstance(value, tf.Variable):
            value = tf.convert_to_tensor(value)
        if not (isinstance(value, tf.Tensor) and value.dtype.is_integer):
            return value
        if (constant := tf.get_static_value(value)) is not None:
            return constant.tolist()
        if value.shape.rank == 0:
            return TensorSize(lambda: tf.cast(value, tf.int32))
        if value.shape.rank == 1 and value.shape[0] is not None:
            return [self.sizes_in(entry) for entry in tf.unstack(value)]
        return value

    def dtype(self, x: Array) -> str:
        return x.dtype.name

    def beside(self, x: Array, like: Array) -> Array:
        if not like.device or like.device == x.device:
            return x
        with tf.device(like.device):
            return tf.identity(x)

    def from_numpy(self, x: np.ndarray) -> Array:
        return tf.convert_to_tensor(np.array(x, x.dtype.newbyteorder("=")))

    def constant(self, x: Array) -> Array:
        if tf.is_symbolic_tensor(x):
            value = tf.get_static_value(x)
            if value is None:
                return tf.stop_gradient(x)
            x = np.asarray(value)
        with tf.init_scope():  # Outside any graph that is being built.
            # Tensors never change, not even one that was read from a variable.
            return self.from_numpy(x) if isinstance(x, np.ndarray) else tf.stop_gradient(x)

    def arange(self, count: Size) -> Array:
        return self.shaped(tf.cast(tf.range(scalar(count)), tf.int64), [count])

    def cast(self, x: Array, dtype: str) -> Array:
        return x if x.dtype.name == dtype else self.shaped(tf.cast(x, dtype), self.shape(x))

    def reshape(self, x: Array, shape: Sequence[Size]) -> Array:
        if tuple(shape) == self.shape(x):
            return x
        return self.shaped(tf.reshape(x, _vector(shape)), shape)

    def permute(self, x: Array, order: Sequence[int]) -> Array:
        shape = self.shape(x)
        result = [shape[dim] for dim in order]
        # Axes of one element need not move, and those that stay neighbours move as one.
        moving = [dim for dim in range(len(shape)) if shape[dim] != 1]
        runs: list[list[int]] = []
        for place in [moving.index(dim) for dim in order if dim in moving]:
            if runs and runs[-1][-1] == place - 1:
                runs[-1].append(place)
            else:
                runs.append([place])
        if len(runs) <= 1:
            return self.reshape(x, result)
        if len(shape) <= _MOST_AXES:
            return self.shaped(tf.transpose(x, order), result)
        given = sorted(runs)
        x = self.reshape(x, [product([shape[moving[i]] for i in run]) for run in given])
        return self.reshape(tf.transpose(x, [given.index(run) for run in runs]), result)

    def broadcast(self, x: Array, shape: Sequence[Size]) -> Array:
        own = (1,) * (len(shape) - x.shape.rank) + self.shape(x)
        x = self.reshape(x, own)
        if own == tuple(shape):
            return x
        if len(shape) <= _MOST_AXES:
            return self.shaped(tf.broadcast_to(x, _vector(shape)), shape)
        for axis, size in enumerate(shape):
            if own[axis] != size:
                x = self._along(x, axis, size, lambda x, _, to: tf.broadcast_to(x, _vector(to)))
        return x

    def _along(self, x: Array, axis: int, size: Size, change: Any, most: int = _MOST_AXES) -> Array:
        """`change(x, axis, new shape)`, which gives that axis `size`, on at most `most` axes."""
        shape = self.shape(x)
        result = (*shape[:axis], size, *shape[axis + 1 :])
        if len(shape) <= most:
            return self.shaped(change(x, axis, result), result)
        outer, inner = product(shape[:axis]), product(shape[axis + 1 :])
        x = change(self.reshape(x, [outer, shape[axis], inner]), 1, (outer, size, inner))
        return self.reshape(x, result)

    def pad(self, x: Array, pads: Sequence[Pair], value: Any = 0) -> Array:
        shape = self.shape(x)
        sizes = [low + size + high for size, (low, high) in zip(shape, pads)]
        if len(shape) <= _MOST_AXES:
            padded = _pad(x, pads, value)
            if not known(*[width for pair in pads for width in pair]):
                # LiteRT's converter would forget every size, and its convolution needs channels.
                padded = tf.reshape(padded, _vector(sizes))
            return self.shaped(padded, sizes)
        for axis, pair in enumerate(pads):
            if tuple(pair) != (0, 0):
                one = [(0, 0), pair, (0, 0)]
                x = self._along(x, axis, sizes[axis], lambda x, *_, one=one: _pad(x, one, value))
        return x

    def slice(self, x: Array, axis: int, start: Size, count: Size, step: int = 1) -> Array:
        if start == 0 and step == 1 and count == self.shape(x)[axis]:
            return x

        def cut(x: Array, axis: int, shape: Shape) -> Array:
            zeros, rest = [0] * axis, len(shape) - axis - 1
            if step == 1 and not self.rarely_run:
                # The gradient of this one is many times faster, though longer to trace.
                sizes = _vector([*[-1] * axis, count, *[-1] * rest])
                return tf.slice(x, _vector([*zeros, start, *[0] * rest]), sizes)
            stop, whole = start + (count - 1) * step + 1, 2**axis - 1
            begin, end = _vector([*zeros, start]), _vector([*zeros, stop])
            return tf.strided_slice(x, begin, end, [1] * axis + [step], whole, whole)

        return self._along(x, axis, count, cut)

    def flip(self, x: Array, axis: int) -> Array:
        return self._along(x, axis, self.shape(x)[axis], lambda x, at, _: tf.reverse(x, [at]))

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        if len(arrays) == 1:
            return arrays[0]  # Tensors never change, so there is no need of a copy.
        shapes = [self.shape(x) for x in arrays]
        size = sum([shape[axis] for shape in shapes])
        result = (*shapes[0][:axis], size, *shapes[0][axis + 1 :])
        return self.shaped(tf.concat(list(arrays), axis), result)

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        def gather(x: Array, axis: int, _: Shape) -> Array:
            return tf.gather(x, indices, axis=axis)

        # On the first axis the gradient would be `IndexedSlices`, so one is put before it.
        most = _MOST_AXES if axis else 0
        return self._along(x, axis, self.shape(indices)[0], gather, most)

    def take_along(self, x: Array, indices: Array, axis: int) -> Array:
        shape, wanted = self.shape(x), self.shape(indices)
        outer, inner = product(shape[:axis]), product(shape[axis + 1 :])
        starts = self.reshape(self.arange(outer) * shape[axis], [outer, 1, 1])
        keys = (self.reshape(indices, [outer, wanted[axis], inner]) + starts) * inner
        keys = self.reshape(keys + self.arange(inner), [product(wanted)])
        return self.reshape(self.take(self.reshape(x, [product(shape)]), keys, 0), wanted)

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        b = b if tf.is_tensor(b) else tf.constant(b, a.dtype)
        if max(condition.shape.rank, a.shape.rank, b.shape.rank) <= _MOST_AXES:
            return tf.where(condition, a, b)
        shape = self._common_shape(condition, a, b)
        flat = [
            self.reshape(self.broadcast(x, shape), [product(shape)]) if x.shape.rank else x
            for x in (condition, a, b)
        ]
        return self.reshape(tf.where(*flat), shape)

    def _common_shape(self, *arrays: Array) -> Shape:
        rank = max(x.shape.rank for x in arrays)
        shapes = [(1,) * (rank - x.shape.rank) + self.shape(x) for x in arrays]
        return tuple([next((n for n in sizes if n != 1), 1) for sizes in zip(*shapes)])

    def maximum(self, a: Array, b: Array) -> Array:
        if self.eager or not a.dtype.is_floating:
            return tf.maximum(a, b)
        return super().maximum(a, b)  # Any graph may yet go to XLA, whose maximum drops a NaN.

    def sum(self, x: Array, axis: int) -> Array:
        shape = self.shape(x)
        result = (*shape[:axis], *shape[axis + 1 :])
        if len(shape) <= _MOST_AXES + 1:  # LiteRT sums over an axis of at most six.
            return self.shaped(tf.reduce_sum(x, axis), result)
        return self.reshape(self._along(x, axis, 1, lambda x, at, _: tf.reduce_sum(x, at)), result)

    def argmax(self, x: Array, axis: int) -> Array:
        def first(x: Array, axis: int, _: Shape) -> Array:
            best = tf.argmax(x, axis)
            if x.dtype.is_floating:
                # `argmax` passes over a NaN.
                nan = tf.not_equal(x, x)
                first_nan = tf.argmax(tf.cast(nan, tf.int8), axis)
                best = tf.where(tf.reduce_any(nan, axis), first_nan, best)
            return tf.expand_dims(best, axis)

        return self._along(x, axis, 1, first)

    def sort(self, x: Array) -> Array:
        shape = self.shape(x)
        return self.flip(self.shaped(tf.math.top_k(x, shape[1]).values, shape), 1)

    def round(self, x: Array) -> Array:
        return tf.round(x)

    def fft(self, x: Array, kind: str, axis: int) -> Array:
        shape = self.shape(x)
        outer, size, inner = product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
        lines = self.permute(self.reshape(x, [outer, size, inner]), [0, 2, 1])
        y = getattr(tf.signal, kind)(lines)  # Along the last axis, scaled only on the way back.
        y = y * max(size, y.shape[-1]) ** (0.5 if kind.startswith("i") else -0.5)
        return self.reshape(
            self.permute(y, [0, 2, 1]), [*shape[:axis], y.shape[-1], *shape[axis + 1 :]]
        )

    def matmul(self, a: Array, b: Array) -> Array:
        return self.shaped(tf.matmul(a, b), (*self.shape(a)[:-1], self.shape(b)[-1]))

    def eigh(self, x: Array) -> tuple[Array, Array]:
        return tuple(tf.linalg.eigh(x))

    def index_add(self, x: Array, indices: Array, values: Array, axis: int) -> Array:
        def spread(values: Array, _: int, shape: Shape) -> Array:
            keys, size = tf.cast(indices, tf.int32), scalar(shape[1])
            sums = tf.math.unsorted_segment_sum(tf.transpose(values, [1, 0, 2]), keys, size)
            return tf.transpose(sums, [1, 0, 2])

        shape = self.shape(x)
        return self.shaped(x + self._along(values, axis, shape[axis], spread, 0), shape)

    def segment_sum(self, rows: Array, indices: Array, count: Size) -> Array:
        sums = tf.math.unsorted_segment_sum(rows, tf.cast(indices, tf.int32), scalar(count))
        return self.shaped(sums, [count, self.shape(rows)[1]])

    def split(self, x: Array, count: int) -> Sequence[Array]:
        return tf.split(x, count, -1)  # Its gradient is one operation, unlike that of slices.

    def scatter_max(self, values: Array, keys: Array, size: Size) -> Array:
        values, keys = tf.cast(values, tf.int32), tf.cast(keys, tf.int32)
        largest = tf.math.unsorted_segment_max(values, keys, scalar(size))
        return self.shaped(tf.maximum(largest, 0), [size])

    def bounds(self, x: Array) -> tuple[int, int] | None:
        value = tf.get_static_value(x)
        return None if value is None or not value.size else (int(value.min()), int(value.max()))


def _size_of(x: Array, axis: int) -> TensorSize:
    return TensorSize(lambda: tf.shape(x, tf.int32)[axis])


def _vector(sizes: Sequence[Size]) -> Any:
    return list(sizes) if known(*sizes) else tf.stack([scalar(size) for size in sizes])


def _pad(x: Array, pads: Sequence[Pair], value: Any) -> Array:
    widths = [[scalar(low), scalar(high)] for low, high in pads]
    if isinstance(value, int) and value == 0:
        return tf.pad(x, widths, constant_values="" if x.dtype == tf.string else 0)
    # As a tensor, or else -0.0 would be taken for 0.
    return tf.pad(x, widths, constant_values=tf.constant(value, x.dtype))
