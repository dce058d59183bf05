"""What a library provides for the kernels to work on its arrays, and what it gets in return."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, MutableMapping, Sequence
from dataclasses import replace
from functools import cache
from math import prod
from types import ModuleType
from typing import Any, TypeAlias

from transom.geometry.sizes import Shape
from transom.kernels.exclusion import preparing
from transom.kernels.operand import Operand
from transom.spec.backend import Array
from transom.spec.call import Call, Plan

#: An array's dtype, shape and strides, as its library gives them.
Signature: TypeAlias = tuple[Hashable, tuple[int, ...], tuple[int, ...]]


@cache
def executables() -> ModuleType:
    """The module that makes executables, which takes too long to import with Transom."""
    with preparing:
        from transom.kernels.cpu import executable

    return executable


class Bridge(ABC):
    """A library's arrays as addresses, and its threads as a parallel-for."""

    #: Whether its kernels read and write other dtypes than the one that they compute in.
    converts = True

    @abstractmethod
    def signatures(self, arrays: Sequence[Array]) -> Any:
        """The `Signature` or `None` of each array; just `None` if no kernel can be given them."""

    @abstractmethod
    def operand(self, signature: Signature) -> Operand: ...

    @abstractmethod
    def address(self, x: Array) -> int:
        """The address of the first element."""

    @abstractmethod
    def overlap(self, a: Array, b: Array) -> bool:
        """Whether two arrays share an element, or may do so."""

    @abstractmethod
    def empty(self, like: Array, shape: Sequence[int], dtype: str | None = None) -> Array:
        """A new dense array, of the dtype of `like` unless another is named."""

    @abstractmethod
    def team(self, wanted: int) -> tuple[int, int, int]:
        """At most so many threads: their number, and a parallel-for's address and context."""

    def strides(self, shape: Sequence[int]) -> list[int]:
        """The strides, in elements, of the array that `empty` gives."""
        return [prod(shape[i + 1 :]) for i in range(len(shape))]

    def call_of(self, plan: Plan) -> Call | None:
        """The plan's call as it fills what `empty` gives, or `None` if it cannot."""
        call, view = plan.call, plan.result.strides(self.strides(plan.result.shape), 1)
        if view is None:
            return None
        axes = zip(call.result_shape, call.result_strides, view)
        return call if all(size < 2 or written == read for size, written, read in axes) else None

    def written(self, out: Array) -> None:  # noqa: B027
        """Tell the library that a kernel has changed an array of the caller's."""

    def prepare(
        self, call: Call, operands: Sequence[Operand | None], shape: Shape,
        constants: Sequence[Array] = (), packed: MutableMapping[str, Any] | None = None,
    ) -> "Prepared":  # fmt: skip
        """Prepare a call for arrays like `operands`, and for results of `shape`.

        Args:
            constants: The operands after the first, if they are the same in every call.
            packed: Where to keep a constant kernel and bias, packed, for other calls to share.
        """
        if (first := operands[0]) and first.swapped and call.op.selects:
            call = replace(call, result_dtype=first.dtype)  # Which has the machine's byte order.
        executable = executables().prepare(call, operands, packed is not None)
        fixed = [0 if x is None else self.address(x) for x in constants]
        weights = None
        if packed is not None:
            weights = executables().packed_weights(executable.packing, packed, self.team, *fixed)
        return Prepared(self, executable, shape, call, fixed, constants, weights)


class Prepared:
    """An executable as a function of one library's arrays."""

    def __init__(
        self, bridge: Bridge, executable: Any, shape: Shape, call: Call,
        fixed: Sequence[int], constants: Sequence[Array], weights: Any,
    ) -> None:  # fmt: skip
        self._bridge, self._executable, self._shape = bridge, executable, tuple(shape)
        self._return_indices, self._dtype = call.return_indices, call.result_dtype
        self._fixed, self._kept = fixed, (constants, weights)
        self._weights = [] if weights is None else [weights.ctypes.data]

    def __call__(self, arrays: Sequence[Array], out: Array = None) -> Any:
        """Run on the operands that are not constant. `out` must have passed `can_write`."""
        bridge = self._bridge
        address, pointers = bridge.address, []
        for x in arrays:  # A comprehension would be one more call, which a tiny array notices.
            pointers.append(0 if x is None else address(x))
        if self._fixed:
            pointers[1:1] = self._fixed
            pointers += self._weights
        result = bridge.empty(arrays[0], self._shape, self._dtype) if out is None else out
        pointers.append(address(result))
        if self._return_indices:
            result = result, bridge.empty(result, self._shape, "int64")
            pointers.append(address(result[1]))
        self._executable.launch(bridge.team, pointers)
        if out is not None:
            bridge.written(out)
        return result

    def can_write(self, out: Array, arrays: Sequence[Array]) -> bool:
        """Whether the result can go straight to `out`, which overlaps at most a residual."""
        bridge, (x, *residual) = self._bridge, arrays
        if (signatures := bridge.signatures([x, out, *residual])) is None:
            return False
        given, own, *others = signatures
        found, dtype = bridge.operand(own), self._dtype or bridge.operand(given).dtype
        dense = tuple([found.itemsize * n for n in bridge.strides(self._shape)])
        if self._return_indices or found.swapped:
            return False
        if (found.dtype, own[1], found.strides) != (dtype, self._shape, dense):
            return False
        if not residual or not bridge.overlap(out, residual[0]):
            return True
        same = own == others[0] and bridge.address(out) == bridge.address(residual[0])
        return same and self._executable.single_pass
