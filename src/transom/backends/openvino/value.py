"""An OpenVINO output with the operators and the shape that lowerings expect of an array."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset14 as opset

from transom.backends.runtime_size import RuntimeSize
from transom.geometry.sizes import Shape, Size, known

#: OpenVINO's element types by their NumPy names.
TYPES = {
    "bool": ov.Type.boolean,
    "bfloat16": ov.Type.bf16,
    **{f"float{bits}": getattr(ov.Type, f"f{bits}") for bits in (16, 32, 64)},
    **{f"int{bits}": getattr(ov.Type, f"i{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": getattr(ov.Type, f"u{bits}") for bits in (8, 16, 32, 64)},
}
_NAMES = {element.get_type_name(): name for name, element in TYPES.items()}


def constant(value: Any, dtype: str) -> ov.Output:
    """A number, a NumPy array or a size as an output of `dtype`."""
    if isinstance(value, RuntimeSize):
        return value.scalar.cast(dtype).output
    if dtype == "bfloat16":  # Which NumPy lacks.
        return opset.convert(constant(value, "float32"), TYPES[dtype]).output(0)
    return ov.op.Constant(np.array(value, dtype, order="C")).output(0)


def vector(sizes: Sequence[Size]) -> ov.Output:
    """Sizes, known or not, as one output."""
    if known(*sizes):
        return constant(sizes, "int64")
    first = constant([0], "int64")
    parts = [vector([n]) if known(n) else opset.unsqueeze(n.scalar.output, first) for n in sizes]
    return opset.concat(parts, 0).output(0)


def _operator(op: Callable[..., ov.Node], reflected: bool = False) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        operands = [self.output, self.operand(other)]
        result = op(*(operands[::-1] if reflected else operands))
        same = not isinstance(other, Value) or other.shape == self.shape
        return Value.of(result, self.shape if same else None)

    return apply


def _remainder(a: ov.Output, b: ov.Output, quotient: ov.Node) -> ov.Node:
    return opset.subtract(a, opset.multiply(quotient, b))


def _floor_divide(a: ov.Output, b: ov.Output) -> ov.Node:
    """For a positive `b`. The CPU divides integers in float32, so its answer needs correcting."""
    rough = opset.divide(a, b)
    near = opset.add(rough, opset.divide(_remainder(a, b, rough), b))
    left, dtype = _remainder(a, b, near), a.get_element_type()
    over = opset.convert(opset.greater_equal(left, b), dtype)
    under = opset.convert(opset.less(left, opset.constant(0, dtype)), dtype)
    return opset.subtract(opset.add(near, over), under)


def _modulo(a: ov.Output, b: ov.Output) -> ov.Node:
    return _remainder(a, b, _floor_divide(a, b))


class Value:
    """Nodes have few operators, none of which takes a size, and `!=` compares their identity."""

    __array_ufunc__ = None

    def __init__(self, output: ov.Output, shape: Sequence[Size] | None = None) -> None:
        self.output, self._sizes = output, shape

    @classmethod
    def of(cls, x: Any, shape: Sequence[Size] | None = None) -> "Value":
        """Wrap a node or an output, whose sizes are `shape` if the caller has them at hand."""
        if isinstance(x, Value):
            return x if shape is None else cls(x.output, shape)
        return cls(x.output(0) if isinstance(x, ov.Node) else x, shape)

    @cached_property
    def dtype(self) -> str:
        name = self.output.get_element_type().get_type_name()
        return _NAMES.get(name, name)

    @cached_property
    def shape(self) -> Shape:
        if self._sizes is not None:
            return tuple(self._sizes)
        return tuple(
            [
                size.get_length() if size.is_static else self._runtime_size(i)
                for i, size in enumerate(self.output.get_partial_shape())
            ]
        )

    def _runtime_size(self, axis: int) -> RuntimeSize:
        output = self.output
        return NodeSize(lambda: Value.of(opset.shape_of(output)).element(axis))

    def element(self, index: int) -> "Value":
        """One element of a vector, as a scalar."""
        return Value.of(opset.gather(self.output, constant(index, "int64"), constant(0, "int64")))

    def as_size(self) -> RuntimeSize:
        return NodeSize(lambda: self)

    def numbers(self) -> np.ndarray | None:
        """The contents, if this is a constant."""
        node = self.output.get_node()
        return node.get_data() if isinstance(node, ov.op.Constant) else None

    def cast(self, dtype: str) -> "Value":
        if dtype == self.dtype:
            return self
        return Value.of(opset.convert(self.output, TYPES[dtype]), self.shape)

    def operand(self, other: Any) -> ov.Output:
        """`other` as an output that can be combined with this one."""
        return other.output if isinstance(other, Value) else constant(other, self.dtype)

    __add__ = __radd__ = _operator(opset.add)
    __mul__ = __rmul__ = _operator(opset.multiply)
    __sub__, __rsub__ = _operator(opset.subtract), _operator(opset.subtract, True)
    __truediv__, __rtruediv__ = _operator(opset.divide), _operator(opset.divide, True)
    __floordiv__, __rfloordiv__ = _operator(_floor_divide), _operator(_floor_divide, True)
    __mod__, __rmod__ = _operator(_modulo), _operator(_modulo, True)
    __pow__ = _operator(opset.power)
    __lt__, __le__ = _operator(opset.less), _operator(opset.less_equal)
    # With AVX-512, the runtime's own `Greater` and `GreaterEqual` hold for a NaN.
    __gt__, __ge__ = _operator(opset.less, True), _operator(opset.less_equal, True)
    __eq__, __ne__ = _operator(opset.equal), _operator(opset.not_equal)  # type: ignore[assignment]
    __and__, __or__ = _operator(opset.logical_and), _operator(opset.logical_or)

    def __neg__(self) -> "Value":
        return 0 - self

    def __abs__(self) -> "Value":
        if self.dtype == "int64":
            # OpenVINO 2025.4 to 2026.4 drop the absolute value of some constant indices.
            return Value.of(opset.maximum(self.output, (-self).output), self.shape)
        return Value.of(opset.absolute(self.output), self.shape)


class Spectrum:
    """Complex numbers, which OpenVINO holds as a last axis of a real and an imaginary part."""

    def __init__(self, parts: Value) -> None:
        self.parts = parts

    def __add__(self, other: "Spectrum") -> "Spectrum":
        return Spectrum(self.parts + other.parts)

    def __mul__(self, other: "Spectrum") -> "Spectrum":
        turned = self._take(1, 0) * np.array([-1, 1])  # Times i.
        return Spectrum(self.parts * other._take(0) + turned * other._take(1))

    def _take(self, *parts: int) -> Value:
        return Value.of(opset.gather(self.parts.output, vector(parts), constant(-1, "int64")))


class NodeSize(RuntimeSize):
    def like(self, other: Value) -> Value:
        return self.scalar.cast(other.dtype)
