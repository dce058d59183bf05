"""A checked operation: what the backends and lowerings are asked to compute."""

from dataclasses import dataclass, fields, replace

from transom.geometry.arguments import Shape, Size
from transom.geometry.arrangement import Arrangement
from transom.geometry.axis import Axis, Bins


@dataclass(frozen=True)
class Call:
    """An operation on canonical arrays, free of layouts.

    The canonical forms are:

    - image: (batch, *sizes, channels)
    - features, the result of a convolution or pooling: (batch, *positions, filters)
    - patches: (batch, *positions, *window, channels)
    - kernel: (*window, channels // groups, filters), behind a batch axis if `per_example`

    The fields describe the forward direction. So the result of `fold` or `conv_transpose` is the
    image, and `conv_transpose` takes the very kernel of the `conv` whose adjoint it is.
    """

    #: A public operation's name, or "sum_pool".
    op: str
    batch: Size
    channels: Size
    filters: Size
    axes: tuple[Axis, ...] = ()
    #: In place of `axes`, for adaptive pooling.
    bins: tuple[Bins, ...] = ()
    pad_mode: str = "constant"
    groups: int = 1
    per_example: bool = False
    count_padding: bool = False
    return_indices: bool = False
    algorithm: str = "auto"
    #: How the result's axes had best lie in memory, the outermost first; () for as they come.
    memory_order: tuple[int, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.axes or self.bins)

    @property
    def window(self) -> tuple[int, ...]:
        return tuple([axis.window for axis in self.axes])

    @property
    def sizes(self) -> Shape:
        return tuple([axis.size for axis in self.axes or self.bins])

    @property
    def positions(self) -> Shape:
        return tuple([axis.output_size for axis in self.axes or self.bins])

    @property
    def kernel_shape(self) -> Shape:
        leading = (self.batch,) if self.per_example else ()
        return (*leading, *self.window, self.channels // self.groups, self.filters)

    @property
    def result_shape(self) -> Shape:
        if self.op == "conv_kernel_grad":
            return self.kernel_shape
        if self.op in ("fold", "conv_transpose", "max_unpool"):
            return (self.batch, *self.sizes, self.channels)
        window = self.window if self.op == "patches" else ()
        return (self.batch, *self.positions, *window, self.filters)

    def prepadded(self) -> "Call":
        """The same call on an image that has its padding already."""
        axes = [replace(axis, size=axis.padded_size, pad=(0, 0)) for axis in self.axes]
        return replace(self, axes=tuple(axes), pad_mode="constant")

    def __hash__(self) -> int:
        # Kept, because the kernels look up their schedule by it on every call.
        if "_hash" not in self.__dict__:
            self.__dict__["_hash"] = hash(tuple(self.__getstate__().values()))
        return self.__dict__["_hash"]

    def __getstate__(self) -> dict[str, object]:
        # The hash of a string differs between processes.
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, slots=True)
class Plan:
    """A call, with the way from each of the caller's arrays to it and from its result back."""

    call: Call
    inputs: tuple[Arrangement, ...]
    result: Arrangement
    #: For each input that is broadcast along the batch, its own batch sizes and the result's.
    spread: tuple[tuple[Shape, Shape] | None, ...] = ()
