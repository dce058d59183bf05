"""A size that a graph learns only when it runs."""

import operator
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from transom.geometry.sizes import Size, Symbolic, is_one, known
from transom.spec.backend import Array


class RuntimeSize(Symbolic):
    """An integer scalar of a graph, with the arithmetic that the geometry needs.

    The geometry derives the same few sizes over and over, and uses only some. So a result is
    remembered, and becomes a node of the graph only once an operation asks for its `scalar`.
    """

    def __init__(self, read: Callable[[], Array]) -> None:
        self._read = read
        self._scalars: dict[object, Array] = {}
        self._derived: dict[tuple[Any, ...], RuntimeSize] = {}
        # The size is `_base + _offset`, which lets padding and cropping cancel while tracing.
        self._base, self._offset = self, 0

    @property
    def scalar(self) -> Array:
        scope = self.scope()
        if scope not in self._scalars:
            self._scalars[scope] = self._read()
        return self._scalars[scope]

    def scope(self) -> object:
        """The graph being built. A node made inside a branch cannot be used outside it."""
        return None

    @abstractmethod
    def like(self, other: Array) -> Array:
        """The scalar in the dtype of an array."""

    def __repr__(self) -> str:
        return "None"  # As unknown sizes are spelled in the shapes that errors quote.

    def __bool__(self) -> bool:
        raise TypeError("This size is unknown until the graph runs, so it has no truth value.")

    def __add__(self, other: Any) -> Size:
        if not known(other):
            return self._combine(operator.add, self, other)
        base, offset = self._base, self._offset + other
        if offset == 0:
            return base
        total = base._combine(operator.add, base, offset)
        total._base, total._offset = base, offset
        return total

    def __sub__(self, other: Any) -> Size:
        if known(other):
            return self + -other
        if isinstance(other, RuntimeSize) and other._base is self._base:
            return self._offset - other._offset
        return self._combine(operator.sub, self, other)

    def __mul__(self, other: Any) -> Size:
        if known(other) and other in (0, 1):
            return self if other else 0
        return self._combine(operator.mul, self, other)

    def __floordiv__(self, other: Any) -> Size:
        if is_one(other):
            return self
        return self._combine(operator.floordiv, self, other)

    def __mod__(self, other: Any) -> Size:
        return 0 if is_one(other) else self._combine(operator.mod, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> Size:
        return self._combine(operator.sub, other, self)

    def __rfloordiv__(self, other: Any) -> Size:
        return self._combine(operator.floordiv, other, self)

    def __rmod__(self, other: Any) -> Size:
        return self._combine(operator.mod, other, self)

    def __neg__(self) -> Size:
        return 0 - self

    def __abs__(self) -> Size:
        return self._combine(abs, self)

    def _combine(self, op: Callable[..., Any], *operands: Any) -> Size:
        arrays = [x for x in operands if not isinstance(x, int | RuntimeSize)]
        if arrays:
            own = self.like(arrays[0])
            return op(*[own if x is self else x for x in operands])
        key = (op, *operands)
        if key not in self._derived:
            self._derived[key] = type(self)(lambda: op(*map(scalar, operands)))
        return self._derived[key]


def scalar(size: Size) -> Any:
    """A size as a graph's operations take it: an integer or a node."""
    return size.scalar if isinstance(size, RuntimeSize) else size
