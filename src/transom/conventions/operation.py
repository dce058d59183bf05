"""What a library's call computes, in terms that belong to no library."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from transom.geometry.arguments import integer, show
from transom.geometry.layout import MAX_RANK
from transom.geometry.padding import Pair, named_padding
from transom.geometry.sizes import Shape, Size, known
from transom.geometry.window import Window

Arguments: TypeAlias = dict[str, Any]


def spatial_letters(rank: int) -> str:
    """The letters that name `rank` spatial axes in every layout here."""
    if not 1 <= rank <= MAX_RANK:
        raise ValueError(
            f"The shapes and settings leave {rank} spatial axes. Give from 1 to {MAX_RANK}, "
            "beside a batch axis and a channel axis."
        )
    return "DHW"[-rank:] if rank <= 3 else "ADEFGHJKLMPQRSTU"[:rank]


def image_layout(rank: int, channels_first: bool, batch: str = "N") -> str:
    """The layout of an input, such as "NCHW" or "NHWC"."""
    space = spatial_letters(rank)
    return f"{batch}C{space}" if channels_first else f"{batch}{space}C"


def split_crop(total: int) -> Pair:
    """Share out a crop as "same" does: the odd element, and all of a negative total, go high."""
    low = max(total, 0) // 2
    return low, total - low


@dataclass(frozen=True)
class Shapes:
    """What is known of a call's arrays; an unknown size is `None`."""

    #: The input's spatial sizes.
    sizes: Shape
    channels: Size = None
    batch: Size = None
    #: The kernel's shape, in the library's own order.
    kernel: Shape = ()

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def letters(self) -> str:
        return spatial_letters(self.rank)

    def window(self, kernel_layout: str) -> tuple[int, ...]:
        """The kernel's spatial sizes."""
        if len(self.kernel) != len(kernel_layout):
            raise ValueError(
                f"The kernel has shape {show(self.kernel)}, but a convolution over {self.rank} "
                f"spatial axes takes {len(kernel_layout)} axes. Pass it as {kernel_layout}."
            )
        sizes = [self.kernel[kernel_layout.index(letter)] for letter in self.letters]
        return tuple([integer("kernel shape", size, whole=self.kernel) for size in sizes])

    def groups_filling(self, channels: Size) -> int:
        """How many groups of a channels-last kernel make `channels`; 1 if that is unknown."""
        depth = self.kernel[-2]
        if not known(channels, depth):
            return 1
        if depth == 0 or channels % depth:
            raise ValueError(
                f"The kernel of shape {show(self.kernel)} has {depth} channels in a group, which "
                f"does not divide {channels} channels. Check the data format and the kernel's axes."
            )
        return max(channels // depth, 1)


@dataclass(frozen=True)
class OperationSpec:
    """One of Transom's operations with its settings, whose layouts use `spatial_letters`."""

    op: str
    window: Window
    kernel_layout: str = ""
    groups: int = 1
    #: Whether to use a library's depthwise convolution, whose kernel is (*window, groups, outputs).
    depthwise: bool = False
    #: Whether the kernel's taps are used in reverse.
    flipped: bool = False
    output_size: tuple[int, ...] | None = None
    count_padding: bool = False
    #: What every window's sum is divided by, in place of its count.
    divisor: int | None = None
    #: One word if all axes have the same.
    pad_mode: str | tuple[str, ...] = "constant"
    pad_value: float = 0
    patch_layout: str = ""

    @property
    def rank(self) -> int:
        return len(self.window.shape)

    @property
    def dilated(self) -> bool:
        return max(self.window.dilation) > 1

    @property
    def pads(self) -> tuple[Pair, ...] | None:
        """The padding as pairs, or `None` if it depends on the input's size."""
        padding = self.window.padding
        return self._named(padding) if isinstance(padding, str) else padding

    @property
    def padded(self) -> bool:
        """Whether padding may add elements."""
        return self.pads is None or max(map(max, self.pads)) > 0

    def padding_among(self, *names: str) -> str | None:
        """The first of some named paddings that equals this one for inputs of every size."""
        for name in names:
            if self.window.padding == name or (self.pads and self.pads == self._named(name)):
                return name
        return None

    def pads_within(self, limits: Sequence[float]) -> bool:
        """Whether the padding is pairs, none negative and none above its axis's limit."""
        pads = self.pads
        return pads is not None and all(min(p) >= 0 and max(p) <= m for p, m in zip(pads, limits))

    def keywords(self) -> Arguments:
        """The keyword arguments of Transom's operation, but for `layout` and the window."""
        window = self.window
        result = {"stride": window.stride, "dilation": window.dilation, "padding": window.padding}
        more: Arguments = {
            "kernel_layout": self.kernel_layout,
            "groups": self.groups > 1 and self.groups,
            "output_size": self.output_size,
            "ceil": window.ceil,
            "count_padding": self.count_padding,
            "pad_mode": self.pad_mode != "constant" and self.pad_mode,
            "pad_value": self.pad_value,
            "patch_layout": self.patch_layout,
        }
        return {**result, **{name: value for name, value in more.items() if value}}

    def _named(self, name: str) -> tuple[Pair, ...] | None:
        window = self.window
        pads = [named_padding(name, None, e, s) for e, s in zip(window.extent, window.stride)]
        return None if (None, None) in pads else tuple(pads)


def layout_refusal(name: str, value: Any, wanted: str) -> ValueError:
    """The error for a setting of `translate` that moves the channel axis."""
    return ValueError(
        f"{name}={show(value)} is not the layout that translate reads this library's shapes in. "
        f"The layout changes no other setting, so give them for {wanted}."
    )
