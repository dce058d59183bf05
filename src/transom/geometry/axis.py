"""One spatial axis under a sliding window, or cut into adaptive bins."""

from dataclasses import dataclass, fields, replace
from math import gcd
from typing import Any, NamedTuple

from transom.geometry.padding import (
    CONSTANT,
    IGNORE,
    PAD_MODES,
    Pair,
    clip,
    not_negative,
    positive_part,
    reach_of,
)
from transom.geometry.runs import Run, padded_runs
from transom.geometry.sizes import Size, known


class Phase(NamedTuple):
    """The taps that land on padded positions `residue`, `residue + stride` and so on.

    Window `i` puts the `t`-th of `taps` on the phase's element `i + shift + t * dilation`.
    """

    residue: int
    taps: range
    shift: int
    dilation: int

    @property
    def last_shift(self) -> int:
        return self.shift + (len(self.taps) - 1) * self.dilation


@dataclass(frozen=True, slots=True)
class Axis:
    """A window bound to one spatial axis of `size` elements, or of `None` if that is unknown.

    Examples:
        >>> axis = Axis("W", size=10, window=3, stride=2, pad=(1, 1))
        >>> axis.output_size
        5
        >>> axis.needs(0, 2)
        (0, 4, (1, 0))
    """

    name: str
    size: Size
    window: int
    stride: int = 1
    dilation: int = 1
    pad: Pair = (0, 0)
    ceil: bool = False
    pad_mode: str = "constant"
    #: Whether one more window lies flush with the padded end, where the stride leaves a rest.
    shifted: bool = False

    def __setstate__(self, state: list[Any]) -> None:
        # Pickles of version 0.1 end before `pad_mode`.
        for i, field in enumerate(fields(self)):
            object.__setattr__(self, field.name, state[i] if i < len(state) else field.default)

    @property
    def repeats(self) -> bool:
        """Whether the padding repeats elements of the input."""
        return self.pad_mode not in ("constant", IGNORE)

    @property
    def mode(self) -> int:
        """`pad_mode` as compiled code takes it, to which padding that is ignored is a constant."""
        return PAD_MODES.index(self.pad_mode) if self.repeats else CONSTANT

    @property
    def extent(self) -> int:
        """Elements from a window's first tap to its last."""
        return (self.window - 1) * self.dilation + 1

    @property
    def padded_size(self) -> Size:
        """The size after padding and cropping."""
        return None if self.size is None else self.size + self.pad[0] + self.pad[1]

    @property
    def room(self) -> Size:
        """The last position on the padded axis at which a window could start."""
        return self.padded_size - self.extent

    @property
    def output_size(self) -> Size:
        """The number of windows."""
        if self.size is None:
            return None
        room = self.room
        if self.shifted:
            return (room + self.stride - 1) // self.stride + 1
        if not self.ceil:
            return room // self.stride + 1
        # Rounding up can add a window that starts past the input, which is dropped.
        margin = positive_part(self.pad[1]) - self.extent
        late = not_negative(margin + -room % self.stride, abs(margin) + self.stride)
        return (room + self.stride - 1) // self.stride + 1 - late

    @property
    def reach(self) -> Size:
        """Padded elements from the first window's start to the last window's end."""
        if self.size is None or self.shifted:
            return self.padded_size
        return reach_of(self.output_size, self.stride, self.extent)

    def start(self, windows: Any) -> Any:
        """Where each of `windows`, an index or an array of them, begins relative to the input."""
        begin = windows * self.stride
        return (clip(begin, 0, self.room) if self.shifted else begin) - self.pad[0]

    def evenly_spaced(self) -> list[tuple[int, "Axis"]]:
        """Axes that are not `shifted` and together have these windows, each after its first."""
        if not self.shifted:
            return [(0, self)]
        last = replace(self, stride=1, pad=(self.pad[0] - self.room, self.pad[1]), shifted=False)
        return [(0, replace(self, shifted=False)), (self.output_size - 1, last)]

    @property
    def overhang(self) -> int:
        """How far `ceil` takes the last window past the padding; a bound if the size is unknown."""
        if not self.ceil:
            return 0
        return max(self.reach - self.padded_size, 0) if known(self.size) else self.stride - 1

    @property
    def kept(self) -> Pair:
        """The start and stop of the input elements that negative padding leaves."""
        low, high = self.pad
        stop = None if self.size is None else self.size + (min(high, 0) if known(high) else 0)
        return (max(-low, 0) if known(low) else 0), stop

    def counted(self, count_padding: bool) -> Pair:
        """The start and stop, relative to the input, of the elements that a mean divides by."""
        return (-self.pad[0], self.size + self.pad[1]) if count_padding else self.kept

    def needs(self, first: int, last: int) -> tuple[int, int, Pair]:
        """The input start, stop and padding that give just the windows `first` to `last - 1`."""
        begin, end = self._span(first, last)
        start, stop = max(begin, 0), min(end, self.kept[1])
        if start >= stop:
            return 0, 0, (end - begin, 0)
        return start, stop, (start - begin, end - stop)

    def reads(
        self, first: int, last: int, pad_mode: str | None = None
    ) -> tuple[tuple[Run, ...], Pair]:
        """Like `needs`, but as runs of input elements, which include what the padding repeats."""
        pad_mode = pad_mode or self.pad_mode
        if pad_mode in ("constant", IGNORE):
            start, stop, pad = self.needs(first, last)
            return (Run(start, stop - start),), pad
        return padded_runs(*self._span(first, last), self.size, pad_mode), (0, 0)

    def reaching(self, start: int, stop: int) -> tuple[int, int, Pair]:
        """The adjoint of `needs`: the windows that touch the elements `start` to `stop - 1`.

        They come as a first and a last plus one, with the padding under which those elements alone
        have just these windows. The whole axis gets all windows, and no range gets none.
        """
        if stop - start == self.size:
            return 0, self.output_size, self.pad
        first = (start + self.pad[0] - self.extent) // self.stride + 1
        first = clip(first, 0, self.output_size - 1)
        last = clip((stop - 1 + self.pad[0]) // self.stride + 1, first + 1, self.output_size)
        if self.shifted and stop > self.start(self.output_size - 1):
            last = self.output_size
        begin, end = self._span(first, last)
        return first, last, (start - begin, end - stop)

    def _span(self, first: int, last: int) -> Pair:
        """Where the windows `first` to `last - 1` begin and end, relative to the input."""
        return self.start(first), self.start(last - 1) + self.extent

    def taps_inside(self, windows: Any, count_padding: bool = False) -> Any:
        """How many taps of each of `windows`, an index or an array of them, read the input.

        With `count_padding` those in the padding count too, but never those in the overhang.
        """
        begin = self.start(windows)
        start, stop = self.counted(count_padding)
        before = clip(-((begin - start) // self.dilation), 0, self.window)
        return clip(-((begin - stop) // self.dilation), before, self.window) - before

    def phases(self) -> list[Phase]:
        """The window's taps grouped by where they land modulo the stride; some phases get none."""
        common = gcd(self.stride, self.dilation)
        step = self.stride // common
        return [
            Phase(
                residue=tap * self.dilation % self.stride,
                taps=range(tap, self.window, step),
                shift=tap * self.dilation // self.stride,
                dilation=self.dilation // common,
            )
            for tap in range(min(step, self.window))
        ]

    def phase_axis(self, phase: Phase) -> tuple[int, "Axis"]:
        """A phase's first input element, and the axis that takes the windows to all of them.

        A transposed convolution is a convolution along that axis with the phase's taps reversed.
        """
        first = (phase.residue - self.pad[0]) % self.stride
        count = (self.size - first + self.stride - 1) // self.stride
        low = phase.last_shift - (first + self.pad[0]) // self.stride
        high = count + phase.last_shift - phase.shift - self.output_size - low
        size, taps = self.output_size, len(phase.taps)
        return first, Axis(self.name, size, taps, 1, phase.dilation, (low, high))


@dataclass(frozen=True, slots=True)
class Bins:
    """An axis of `size` elements cut into `output_size` adaptive bins, which may overlap.

    Examples:
        >>> [Bins("W", 5, 3).bounds(i) for i in range(3)]
        [(0, 2), (1, 4), (3, 5)]
    """

    name: str
    size: Size
    output_size: Size

    def bounds(self, index: Any) -> tuple[Any, Any]:
        """The start and stop of bin `index`, or of each in an array of indices."""
        count = self.output_size
        return index * self.size // count, ((index + 1) * self.size + (count - 1)) // count

    def touching(self, start: int, stop: int) -> tuple[int, int]:
        """The first and the last plus one of the bins that hold some of `start` to `stop - 1`."""
        return start * self.output_size // self.size, -(-stop * self.output_size // self.size)

    @property
    def longest(self) -> Size:
        """The length of the longest bin; a bound if a size is unknown."""
        size, count = self.size, self.output_size
        if size is None:
            return None
        if not known(size, count):
            return size // count + 2
        return (size - gcd(size, count) + count - 1) // count + 1
