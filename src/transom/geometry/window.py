"""A window's settings, checked once and independent of any array."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from transom.geometry.arguments import LARGEST, Ints, flag, integers, option, show, sizes
from transom.geometry.axis import Axis
from transom.geometry.padding import Padding, Pair, named_padding, reach_of, read_padding
from transom.geometry.sizes import Size, is_zero, known


@dataclass(frozen=True, slots=True)
class Window:
    """A sliding window with one entry per spatial axis. `Window.of` reads a caller's arguments.

    Examples:
        >>> window = Window.of(3, rank=2, stride=2, padding="same")
        >>> [axis.output_size for axis in window.bind([7, None])]
        [4, None]
    """

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: str | tuple[Pair, ...] = "valid"
    ceil: bool = False

    @classmethod
    def of(
        cls,
        window: Ints,
        *,
        rank: int,
        stride: Ints = 1,
        dilation: Ints = 1,
        padding: Padding = "valid",
        ceil: bool = False,
    ) -> "Window":
        """Check the arguments that all operations share, for `rank` spatial axes."""
        result = cls(
            integers("window", window, rank),
            integers("stride", stride, rank),
            integers("dilation", dilation, rank),
            read_padding(padding, rank),
            # "same" fixes the window count, and rounding up changes nothing.
            flag("ceil", ceil) and not (isinstance(padding, str) and "same" in padding.lower()),
        )
        for extent in result.extent:
            if extent > LARGEST:
                raise ValueError(
                    f"A window of {show(window)} with dilation={show(dilation)} spans {extent} "
                    "elements. Use a window that spans at most 2**48."
                )
        return result

    @property
    def extent(self) -> tuple[int, ...]:
        """Elements from the first tap to the last, along each axis."""
        return tuple([(k - 1) * d + 1 for k, d in zip(self.shape, self.dilation)])

    def bind(
        self, shape: Sequence[Size], names: Sequence[str] = (), cover: str | None = None
    ) -> tuple[Axis, ...]:
        """Slide the window over spatial axes of sizes `shape`, refusing an empty output.

        `cover` adds the windows that reach the end of each axis, as it does in `patches`.
        """
        axes = tuple([self._axis(i, size, name) for i, size, name in self._each(shape, names)])
        if cover is not None:
            pads = option("cover", cover, ("pad", "shift")) == "pad"
            axes = tuple([_padded_to_end(a) if pads else _shifted_to_end(a) for a in axes])
        for axis in axes:
            _check_output(axis)
        return axes

    def bind_transposed(
        self, shape: Sequence[Size], names: Sequence[str] = (), output_size: Ints | None = None
    ) -> tuple[Axis, ...]:
        """The axes of the forward operation whose output has the sizes `shape`.

        Their `size` is that of the transposed operation's result.
        """
        if output_size is None and self.padding == "causal":
            crop = [(0, extent - stride) for extent, stride in zip(self.extent, self.stride)]
            raise ValueError(
                "padding='causal' needs an output_size here, because the adjoint of a causal "
                f"convolution looks ahead. For causal upsampling use padding={crop}, which is "
                "[(0, extent - stride)] for each axis."
            )
        wanted = None if output_size is None else sizes("output_size", output_size, len(shape))
        axes = []
        for i, count, name in self._each(shape, names):
            if is_zero(count):
                raise ValueError(
                    f"axis {name} has 0 elements, so no window of extent {self.extent[i]} is "
                    "placed and the output is empty. Pass at least one element."
                )
            least, most = self._sizes_giving(i, count)
            if wanted is not None:
                size = wanted[i]
                if known(size, count) and not least <= size <= most:
                    remedy = (
                        f"Use a size from {max(least, 1)} to {most} there."
                        if most >= 1
                        else "The padding crops everything: use less of it."
                    )
                    raise ValueError(
                        f"output_size={show(output_size)} asks for {size} elements on axis {name}, "
                        f"which a convolution with these settings does not map to {count}. {remedy}"
                    )
            else:
                size = most if self.padding in ("same", "same_lower") else least
                if known(size) and size < 1:
                    raise ValueError(
                        f"padding={show(self.padding)} crops the whole output of axis {name}, "
                        f"which has {count} elements under a window of extent {self.extent[i]}. "
                        f"Crop {1 - size} fewer."
                    )
            axes.append(self._axis(i, size, name))
        return tuple(axes)

    def _each(self, shape: Sequence[Size], names: Sequence[str]) -> list[tuple[int, Size, str]]:
        if len(shape) != len(self.shape):
            raise ValueError(
                f"shape={show(shape)} has {len(shape)} sizes, but the window has "
                f"{len(self.shape)} axes. Give the spatial sizes alone."
            )
        return [(i, size, names[i] if names else str(i)) for i, size in enumerate(shape)]

    def _pad(self, i: int, size: Size) -> Pair:
        if isinstance(self.padding, str):
            return named_padding(self.padding, size, self.extent[i], self.stride[i])
        return self.padding[i]

    def _axis(self, i: int, size: Size, name: str) -> Axis:
        steps = self.stride[i], self.dilation[i]
        return Axis(name, size, self.shape[i], *steps, self._pad(i, size), self.ceil)

    def _sizes_giving(self, i: int, count: Size) -> Pair:
        """The least and greatest input size that has `count` windows on axis `i`."""
        if count is None:
            return None, None
        stride = self.stride[i]
        if self.padding in ("same", "same_lower"):
            return (count - 1) * stride + 1, count * stride
        low, high = self._pad(i, None)
        least = reach_of(count, stride, self.extent[i]) - low - high
        return least, least + stride - 1


def _padded_to_end(axis: Axis) -> Axis:
    """The axis with the further high padding under which its last window ends where it does."""
    if axis.size is None:
        return axis
    steps = (axis.room + axis.stride - 1) // axis.stride  # From the first window to the last.
    if known(steps):
        steps = max(steps, 0)
    elif any(known(width) and width < 0 for width in axis.pad):
        raise ValueError(
            f"cover='pad' with the negative padding={axis.pad} needs the size of axis {axis.name}, "
            "which is unknown. Crop the array first, or fix that size."
        )
    else:
        steps = (steps + abs(steps)) // 2
    return replace(axis, pad=(axis.pad[0], axis.pad[1] + steps * axis.stride - axis.room))


def _shifted_to_end(axis: Axis) -> Axis:
    if not known(axis.size):
        return replace(axis, shifted=axis.stride > 1)
    if axis.room < 0:
        raise ValueError(
            f"cover='shift' needs a window that fits, but it spans {axis.extent} elements and axis "
            f"{axis.name} has {axis.size} ({axis.padded_size} with padding). Use cover='pad'."
        )
    return replace(axis, shifted=axis.room % axis.stride > 0)


def _check_output(axis: Axis) -> None:
    if known(axis.size) and axis.output_size < 1:
        lacking = axis.extent - axis.padded_size
        remedy = (
            f"Shrink the window, or pad {axis.name} by {lacking} more."
            if lacking > 0
            else "Pass a longer input, or ceil=False."
        )
        raise ValueError(
            f"window={axis.window} with dilation={axis.dilation} spans {axis.extent} elements, but "
            f"axis {axis.name} has {axis.size} ({axis.padded_size} with padding), so the output "
            f"would be empty. {remedy}"
        )
