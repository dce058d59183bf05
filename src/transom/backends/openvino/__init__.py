"""OpenVINO: opset nodes in, nodes out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset14 as opset

from transom.backends.graph import GraphBackend
from transom.backends.openvino.tuning import TUNING
from transom.backends.openvino.value import TYPES, Spectrum, Value, constant, vector
from transom.backends.runtime_size import RuntimeSize
from transom.geometry.arguments import show
from transom.geometry.padding import Pair
from transom.geometry.sizes import Shape, Size, product
from transom.spec.backend import Array

_TRANSFORMS = {"fft": opset.dft, "ifft": opset.idft, "rfft": opset.rdft, "irfft": opset.irdft}


def adopt(name: str, x: Any, engine: str) -> tuple["OpenVinoBackend", Array]:
    """The backend of a node or of one of its outputs, and that as a `Value`."""
    if isinstance(x, ov.Node) and x.get_output_size() != 1:
        raise ValueError(
            f"{name}={show(x)} is a node with {x.get_output_size()} outputs. "
            f"Pass one of them, such as {name}.output(0)."
        )
    value = Value.of(x)
    if value.output.get_partial_shape().rank.is_dynamic:
        raise ValueError(
            f"{name}={show(x)} has an unknown number of axes. Sizes may be unknown, but not the "
            "rank: give its parameter a shape such as [-1, -1, -1, 3]."
        )
    return OpenVinoBackend(engine), value


class OpenVinoBackend(GraphBackend):
    name = "OpenVINO"
    tuning = TUNING
    eager = False

    def __init__(self, engine: str) -> None:
        self.engine = engine

    def finish(self, x: Array) -> Array:
        x = Value.of(x)
        # The compiler crashes on some operations with empty arrays, so none is left in the graph.
        output = (self.zeros(x.shape, x.dtype) if 0 in x.shape else x).output
        node = output.get_node()
        if node.get_output_size() == 1 and node.get_type_name() != "Parameter":
            return node
        return opset.convert(output, output.get_element_type())

    def zeros(self, shape: Sequence[Size], dtype: str) -> Value:
        return self.broadcast(Value.of(constant(0, dtype)), shape)

    def shape(self, x: Array) -> Shape:
        return Value.of(x).shape

    def sizes_in(self, value: Any) -> Any:
        if not isinstance(value, ov.Node | ov.Output):
            return value
        sizes = Value.of(value)
        if "int" not in sizes.dtype:
            return value
        if (numbers := sizes.numbers()) is not None:
            return numbers.tolist()
        sizes = sizes.cast("int64")
        if sizes.shape == ():
            return sizes.as_size()
        if len(sizes.shape) == 1 and not isinstance(sizes.shape[0], RuntimeSize):
            return [sizes.element(i).as_size() for i in range(sizes.shape[0])]
        return value

    def dtype(self, x: Array) -> str:
        return Value.of(x).dtype

    def from_numpy(self, x: np.ndarray) -> Array:
        if x.dtype.name not in TYPES:
            raise TypeError(f"OpenVINO has no dtype {x.dtype.name}. Convert the array to float32.")
        return Value.of(constant(x, x.dtype.name))

    def constant(self, x: Array) -> Array:
        return self.from_numpy(x) if isinstance(x, np.ndarray) else Value.of(x)

    def arange(self, count: Size) -> Array:
        start, stop, step = [constant(size, "int64") for size in (0, count, 1)]
        return Value.of(opset.range(start, stop, step, "i64"), [count])

    def cast(self, x: Array, dtype: str) -> Array:
        return Value.of(x).cast(dtype)

    def reshape(self, x: Array, shape: Sequence[Size]) -> Array:
        x = Value.of(x)
        if tuple(shape) == x.shape:
            return x
        return Value.of(opset.reshape(x.output, vector(shape), False), shape)

    def permute(self, x: Array, order: Sequence[int]) -> Array:
        x = Value.of(x)
        if list(order) == sorted(order):
            return x
        return Value.of(opset.transpose(x.output, vector(order)), [x.shape[dim] for dim in order])

    def broadcast(self, x: Array, shape: Sequence[Size]) -> Array:
        return Value.of(opset.broadcast(x.output, vector(shape)), shape)

    def pad(self, x: Array, pads: Sequence[Pair], value: Any = 0) -> Array:
        if "int" in x.dtype and int(np.float32(value)) != value:
            # The runtime's own padding takes its value through float32.
            fill = Value.of(constant(value, x.dtype), [])
            for axis, pair in enumerate(pads):
                ends = [self.broadcast(fill, _resized(x, axis, width)) for width in pair]
                x = self.concat([ends[0], x, ends[1]], axis)
            return x
        low, high = [vector(widths) for widths in zip(*pads)]
        padded = opset.pad(x.output, low, high, "constant", constant(value, x.dtype))
        return Value.of(padded, [low + n + high for n, (low, high) in zip(x.shape, pads)])

    def slice(self, x: Array, axis: int, start: Size, count: Size, step: int = 1) -> Array:
        if isinstance(x, Spectrum):
            return Spectrum(self.slice(x.parts, axis, start, count, step))
        if start == 0 and step == 1 and count == x.shape[axis]:
            return x
        settings = [vector([size]) for size in (start, start + (count - 1) * step + 1, step, axis)]
        return Value.of(opset.slice(x.output, *settings), _resized(x, axis, count))

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        if len(arrays) == 1:
            return arrays[0]  # Values never change, so there is no need of a copy.
        shape = _resized(arrays[0], axis, sum([x.shape[axis] for x in arrays]))
        return Value.of(opset.concat([x.output for x in arrays], axis), shape)

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        taken = opset.gather(x.output, indices.output, constant(axis, "int64"))
        return Value.of(taken, _resized(x, axis, indices.shape[0]))

    def take_along(self, x: Array, indices: Array, axis: int) -> Array:
        taken = opset.gather_elements(x.output, indices.output, axis)
        return Value.of(taken, _resized(x, axis, indices.shape[axis]))

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        return Value.of(opset.select(condition.output, a.output, a.operand(b)))

    def maximum(self, a: Array, b: Array) -> Array:
        if "float" in a.dtype:
            return super().maximum(a, b)  # OpenVINO's own passes over a NaN.
        return Value.of(opset.maximum(a.output, b.output), a.shape)

    def _three_axes(self, x: Value, axis: int) -> Value:
        """Merge the axes on either side of one. Reductions go wrong on more than five."""
        shape = x.shape
        return self.reshape(x, [product(shape[:axis]), shape[axis], product(shape[axis + 1 :])])

    def sum(self, x: Array, axis: int) -> Array:
        total = opset.reduce_sum(self._three_axes(x, axis).output, vector([1]))
        return self.reshape(Value.of(total), (*x.shape[:axis], *x.shape[axis + 1 :]))

    def argmax(self, x: Array, axis: int) -> Array:
        def largest(x: Value) -> Value:
            return Value.of(opset.reduce_max(x.output, vector([1]), True))

        # Maxima score higher the earlier they are, and a NaN higher than any.
        size, rows = x.shape[axis], self._three_axes(x, axis)
        early = self.reshape(size - self.arange(size), [size, 1])
        scores = self.where(rows != rows, early + size, self.where(rows >= largest(rows), early, 0))
        # Looked up, because arithmetic would be fused into the reduction, which then goes wrong.
        places = (2 * size - self.arange(2 * size + 1)) % size
        best = opset.gather(places.output, largest(scores).output, constant(0, "int64"))
        return self.reshape(Value.of(best), _resized(x, axis, 1))

    def sort(self, x: Array) -> Array:
        smallest = opset.topk(x.output, constant(x.shape[1], "int64"), 1, "min", "value")
        return Value.of(smallest.output(0), x.shape)

    def round(self, x: Array) -> Array:
        return Value.of(opset.round(x.output, "half_to_even"), x.shape)

    def fft(self, x: Array, kind: str, axis: int) -> Array:
        given, back = x if kind == "rfft" else x.parts, kind.startswith("i")
        y = Value.of(_TRANSFORMS[kind](given.output, vector([axis])))
        y = y * max(given.shape[axis], y.shape[axis]) ** (0.5 if back else -0.5)
        return y if kind == "irfft" else Spectrum(y)

    def matmul(self, a: Array, b: Array) -> Array:
        shape = (*a.shape[:-1], b.shape[-1])
        if 0 in a.shape:
            return self.zeros(shape, a.dtype)
        return Value.of(opset.matmul(a.output, b.output, False, False), shape)

    def index_add(self, x: Array, indices: Array, values: Array, axis: int) -> Array:
        column = [size if dim == axis else 1 for dim, size in enumerate(values.shape)]
        keys = self.broadcast(self.reshape(indices, column), values.shape)
        return _scatter(x, keys, values, axis, "sum")

    def scatter_max(self, values: Array, keys: Array, size: Size) -> Array:
        return _scatter(self.zeros((size,), values.dtype), keys, values, 0, "max")

    def bounds(self, x: Array) -> tuple[int, int] | None:
        value = x.numbers()
        return None if value is None or not value.size else (int(value.min()), int(value.max()))


def _resized(x: Value, axis: int, size: Size) -> Shape:
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def _scatter(x: Value, keys: Value, values: Value, axis: int, reduction: str) -> Value:
    inputs = x.output, keys.output, values.output, constant(axis, "int64")
    return Value.of(opset.scatter_elements_update(*inputs, reduction), x.shape)
