"""A call as one of several that are launched together, and where it finds its arrays."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from transom.spec.call import Call
from transom.spec.epilogue import Epilogue

#: The bytes of the widest vector. A `GroupNorm` takes examples of a whole number of these.
WIDEST_VECTOR = 64


@dataclass(frozen=True, eq=False)
class Buffer:
    """So many bytes of the workspace, which only the links of one chain write and read."""

    size: int


class Place(NamedTuple):
    """An array's first element, so many bytes into a buffer."""

    buffer: Buffer
    offset: int = 0


@dataclass(frozen=True)
class GroupNorm:
    """A group or instance norm, whose arrays are dense and channels-last."""

    batch: int
    positions: int
    channels: int
    groups: int
    eps: float
    epilogue: Epilogue | None = None


class Link(NamedTuple):
    call: Call | GroupNorm
    #: An `Operand` for each array that it reads, or `None` for one that is left out.
    operands: tuple[Any, ...]
    #: The result's strides, in bytes.
    out: tuple[int, ...]
    packed: bool
    #: For each pointer that the call would take by itself: a `Place`, or an index into the chain's.
    arrays: tuple[Place | int, ...]
