"""What a library provides for the kernels to work on its arrays, and what it gets in return."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from math import prod
from types import ModuleType
from typing import Any, TypeAlias

from transom.kernels.operand import Operand
from transom.kernels.threads import preparing
from transom.spec.backend import Array
from transom.spec.cache import recall
from transom.spec.call import Call

#: An array's dtype, shape and strides, as its library gives them.
Signature: TypeAlias = tuple[Hashable, tuple[int, ...], tuple[int, ...]]
#: Takes the operands, and an array for the result unless a new one is wanted.
Prepared: TypeAlias = Callable[..., Any]


@cache
def engine() -> ModuleType:
    """The module that makes executables, which takes too long to import with Transom."""
    with preparing:
        from transom.kernels.cpu import executable

    return executable


class Bridge(ABC):
    """A library's arrays as addresses, and its threads as a parallel-for."""

    @abstractmethod
    def signatures(self, arrays: Sequence[Array]) -> tuple[Signature | None, ...] | None:
        """What an executable depends on in these arrays, or `None` if it cannot be given them."""

    @abstractmethod
    def operand(self, signature: Signature) -> Operand: ...

    @abstractmethod
    def address(self, x: Array) -> int:
        """That of the first element."""

    @abstractmethod
    def empty(self, like: Array, shape: Sequence[int], dtype: str | None = None) -> Array:
        """A new contiguous array, of the dtype of `like` unless another is named."""

    @abstractmethod
    def team(self, wanted: int) -> tuple[int, int, int]:
        """At most so many threads: their number, and a parallel-for's address and context."""

    @abstractmethod
    def run(self, call: Call, *arrays: Any) -> Any:
        """Compute a call on canonical arrays, as a lowering would."""

    @staticmethod
    def contiguous(shape: Sequence[int]) -> list[int]:
        """The strides, in elements, of what `empty` gives."""
        return [prod(shape[i + 1 :]) for i in range(len(shape))]

    def prepare(self, call: Call, operands: Sequence[Operand | None], shape: Sequence[int]) -> Any:
        """The function that runs a call on arrays like `operands`, and gives results of `shape`."""
        return self.bind(recall(engine().prepare, call, tuple(operands)), shape)

    def bind(self, executable: Any, shape: Sequence[int]) -> Prepared:
        """The function that runs an executable on this library's arrays."""
        address, empty, team, launch = self.address, self.empty, self.team, executable.launch
        return_indices = executable.return_indices

        def prepared(arrays: Sequence[Array], out: Array = None) -> Any:
            result = empty(arrays[0], shape) if out is None else out
            pointers = [0 if x is None else address(x) for x in arrays]
            if not return_indices:
                launch(team, *pointers, address(result))
                return result
            indices = empty(result, shape, "int64")
            launch(team, *pointers, address(result), address(indices))
            return result, indices

        return prepared
