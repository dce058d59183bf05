"""An operation, and a checked call of it: what an implementation is asked to compute."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from inspect import signature
from math import prod
from typing import Any

from transom.geometry.arrangement import Arrangement, packed_strides
from transom.geometry.axis import Axis, Bins
from transom.geometry.sizes import Shape, Size
from transom.spec.epilogue import Epilogue
from transom.spec.reductions import Reduction, Statistic


@dataclass(frozen=True, eq=False)
class Form:
    """What the axes of a canonical array are."""

    name: str
    shape: Callable[["Call"], Shape]
    #: The batching rule: whether the array has a leading axis of examples. One without is shared
    #: by all examples if it is an operand, and summed over them if it is the result.
    batched: Callable[["Call"], bool] = lambda call: True


#: What the windows slide over.
IMAGE = Form("image", lambda call: (call.batch, *call.sizes, call.channels))
#: A vector for each window: the result of a convolution or a pooling.
FEATURES = Form("features", lambda call: (call.batch, *call.positions, call.filters))
#: Where in the image each of some features lies.
INDICES = Form("indices", FEATURES.shape)
PATCHES = Form("patches", lambda call: (call.batch, *call.positions, *call.window, call.channels))
KERNEL = Form("kernel", lambda call: call.kernel_shape, lambda call: call.per_example)
#: The vectors of a separable filter, one after another.
TAPS = Form("taps", lambda call: (sum(call.window),), lambda call: False)
BIAS = Form("bias", lambda call: call.result_shape[-1:], lambda call: False)


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """All that is particular to one operation, apart from how to compute it."""

    name: str
    #: The arrays that it takes, by the names of their parameters. Only a bias may be left out.
    operands: Mapping[str, Form]
    result: Form
    #: `planner(op, *arguments)` takes the public function's arguments, with shapes for arrays.
    planner: Callable[..., "Plan"]
    #: `dtype(backend, dtypes, settings)` gives the result's from those of the operands, by name.
    dtype: Callable[[Any, Mapping[str, str], Mapping[str, Any]], str]
    #: The settings that shape nothing, which go to `dtype` and not to `planner`.
    unplanned: tuple[str, ...] = ()
    #: The optional arrays that its public function applies around the call. `planner` gets their
    #: shapes, and `dtype` their dtypes.
    factors: tuple[str, ...] = ()
    #: For each operand that the result is linear in, the name of the operation that gives its
    #: gradient. That takes the same settings, and finds its operands by their forms.
    adjoints: Mapping[str, str] = field(default_factory=dict)
    reduction: Reduction | None = None
    #: The values of its setting `algorithm`.
    algorithms: tuple[str, ...] = ("auto",)
    #: Where `output_size`, which may be traced, stands among the settings that `planner` takes.
    output_size_at: int | None = None
    #: The operation that its plan calls, if that is another one with steps around it.
    core: "Operation | None" = None
    #: `typed(call, dtypes, result)` completes a planned call, where its dtypes are part of it.
    typed: Callable[["Call", Mapping[str, str], str], "Call"] | None = None
    #: The names of the operands, in order.
    names: tuple[str, ...] = field(init=False)
    #: Those of the settings that `planner` takes, in order.
    settings: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.operands))
        _, *taken = signature(self.planner).parameters
        object.__setattr__(self, "settings", tuple([n for n in taken if n not in self.operands]))

    @property
    def transposed(self) -> bool:
        """Whether the windows lie on the result, and add into it."""
        return self.result is IMAGE

    @property
    def convolves(self) -> bool:
        """Whether it takes or gives a kernel."""
        return self.result is KERNEL or "kernel" in self.operands

    @property
    def multiplies(self) -> bool:
        """Whether it sums products: as a convolution, a separable one or a kernel's gradient."""
        return self.convolves or "taps" in self.operands

    @property
    def selects(self) -> bool:
        """Whether it is a pooling that picks one element of each window."""
        return self.reduction is not None and self.reduction.selects

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Call:
    """An operation on canonical arrays, which are channels-last and free of layouts.

    The fields describe the forward direction. So the result of `fold` or `conv_transpose` is the
    image, and `conv_transpose` takes the very kernel of the `conv` whose adjoint it is.
    """

    op: Operation
    batch: Size
    channels: Size
    filters: Size
    axes: tuple[Axis, ...] = ()
    #: In place of `axes`, for adaptive pooling.
    bins: tuple[Bins, ...] = ()
    groups: int = 1
    per_example: bool = False
    count_padding: bool = False
    return_indices: bool = False
    algorithm: str = "auto"
    #: Whether "auto" may take Winograd's algorithm or an FFT, which round differently.
    fast_algorithms: bool = True
    epilogue: Epilogue | None = None
    #: What `reduce` computes.
    statistic: Statistic | None = None
    #: The dtype in which to compute, where an operand or the result has another.
    working: str | None = None
    #: The dtype to write, where the implementation converts. `None` for that of its operands.
    result_dtype: str | None = None
    #: How the result's axes had best lie in memory, the outermost first; () for as they come.
    memory_order: tuple[int, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.axes or self.bins)

    @property
    def every_axis(self) -> list[Axis]:
        """All axes of the canonical image. The batch and the channels have a window of 1."""
        return [Axis("N", self.batch, 1), *self.axes, Axis("C", self.channels, 1)]

    @property
    def repeats(self) -> bool:
        """Whether the padding of some axis repeats elements of the image."""
        return any(axis.repeats for axis in self.axes)

    @property
    def shifted(self) -> bool:
        """Whether the last window of some axis is out of step with the others."""
        return any(axis.shifted for axis in self.axes)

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
    def phase_count(self) -> int:
        """How many convolutions of stride 1 the transposed convolution falls into."""
        return prod([len(axis.phases()) for axis in self.axes])

    @property
    def kernel_shape(self) -> Shape:
        leading = (self.batch,) if self.per_example else ()
        return (*leading, *self.window, self.channels // self.groups, self.filters)

    @property
    def result_shape(self) -> Shape:
        return self.op.result.shape(self)

    @property
    def result_order(self) -> tuple[int, ...]:
        """`memory_order`, spelled out where that is empty."""
        return self.memory_order or tuple(range(len(self.result_shape)))

    @property
    def result_strides(self) -> list[int]:
        """Those, in elements, of a dense result whose axes lie in `memory_order`."""
        return packed_strides(self.result_shape, self.result_order, 1)

    def prepadded(self) -> "Call":
        """The same call on an image that has its padding already."""
        axes = [replace(a, size=a.padded_size, pad=(0, 0), pad_mode="constant") for a in self.axes]
        return replace(self, axes=tuple(axes))

    def __hash__(self) -> int:
        # Kept, because every call looks up its implementation by it.
        if "_hash" not in self.__dict__:
            self.__dict__["_hash"] = hash(tuple([getattr(self, f.name) for f in fields(self)]))
        return self.__dict__["_hash"]


@dataclass(frozen=True, slots=True)
class Plan:
    """A call, with the way from each of the caller's arrays to it and from its result back."""

    call: Call
    inputs: tuple[Arrangement, ...]
    result: Arrangement
    #: For each input that is broadcast along the batch, its own batch sizes and the result's.
    spread: tuple[tuple[Shape, Shape] | None, ...] = ()
