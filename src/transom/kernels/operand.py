"""How the kernels see an array."""

from typing import NamedTuple


class Operand(NamedTuple):
    """A canonical array but for its address. Its shape follows from the call."""

    dtype: str
    itemsize: int
    #: In bytes. They may be negative or zero.
    strides: tuple[int, ...]
    #: Whether its bytes are in the other order than the machine's.
    swapped: bool = False

    @property
    def stored(self) -> str:
        """The dtype as a conversion must know it, with the byte order."""
        return f"swapped {self.dtype}" if self.swapped else self.dtype
