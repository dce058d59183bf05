"""How a tile of an array is laid out in the workspace."""

from collections.abc import Container, Sequence
from math import gcd, inf
from typing import Any, NamedTuple

import numpy as np

from transom.geometry.axis import Axis
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.runtime.tables import ALIGNMENT
from transom.kernels.cpu.support import FLOATS, READABLE, STORED, SWAPPED
from transom.kernels.cpu.tiles.grid import Workspace, ceil_div, round_up
from transom.kernels.cpu.tiles.tables import Conversion, Loop, Region, Span


class AxisForm(NamedTuple):
    """An axis in the workspace: `runs` runs, a dilation apart, of every `step`-th element.

    One run of every element is the axis as it is. A run for each phase of the stride, or for each
    tap, leaves out what no window reads and makes neighbouring windows adjacent.
    """

    axis: Axis
    runs: int
    step: int

    @property
    def grow(self) -> int:
        """How far apart neighbouring windows start."""
        return self.axis.stride // self.step

    @property
    def shift(self) -> int:
        """How far apart the taps of one run are."""
        return self.runs * self.axis.dilation // self.step

    @property
    def halo(self) -> int:
        return (self.axis.window - 1) // self.runs * self.shift

    def length(self, windows: int) -> int:
        return self.runs * ((windows - 1) * self.grow + 1 + self.halo)

    def span(self, grid_axis: int, stride: int) -> Span:
        axis = self.axis
        size = axis.size if axis.repeats else max(axis.kept[1], 0)
        return Span(
            grid_axis, size, stride, 0, axis.stride, -axis.pad[0], self.step, self.grow, self.halo,
            self.runs, axis.dilation, 0, axis.mode,
        )  # fmt: skip

    def tap_offsets(self, span: Span) -> np.ndarray:
        """Where each tap of the first window is, given the span's pitches."""
        turn, run = np.divmod(np.arange(self.axis.window), self.runs)
        return run * span.run_pitch + turn * (self.shift * span.pitch if self.halo else 0)


def plain(axis: Axis) -> AxisForm:
    return AxisForm(axis, 1, 1)


def compact(axis: Axis, windows: int, adjacent: bool = False, even_taps: bool = False) -> AxisForm:
    """The most compact form, among those with `adjacent` windows or evenly spaced taps if asked."""
    if axis.stride == 1 and axis.dilation == 1:
        return plain(axis)
    phases = min(axis.window, axis.stride // gcd(axis.stride, axis.dilation))
    forms = [AxisForm(axis, runs, axis.stride) for runs in (phases, axis.window)][even_taps:]
    best = min(forms, key=lambda form: form.length(windows))
    # The plain form copies in longer runs, so another must save a good deal.
    saves = best.length(windows) < 0.6 * plain(axis).length(windows)
    return best if saves or (adjacent and axis.stride > 1) else plain(axis)


def is_inside(axis: Axis) -> bool:
    """Whether no window reads padding."""
    return axis.pad[0] <= 0 and axis.reach - axis.pad[0] <= axis.size


def inside_range(axis: Axis, taps: Any) -> tuple[Any, Any]:
    """The first position, and the last plus one, at which each of `taps` is not in the padding.

    Positions go on past the windows that there are, in both directions.
    """
    start = axis.pad[0] - taps * axis.dilation
    return ceil_div(start, axis.stride), ceil_div(start + axis.size, axis.stride)


def positions_inside(axis: Axis, tap: int) -> range:
    """The windows whose `tap` is not in the padding."""
    first, stop = inside_range(axis, tap)
    return range(max(first, 0), min(stop, axis.output_size))


def whole(size: int, stride: int, pitch: int = 0) -> Span:
    """An axis that every tile takes all of."""
    return Span(0, size, stride, pitch, halo=size - 1)


def lay_out(
    spans: Sequence[Span], blocks: Sequence[int], itemsize: int, unit: int = 0
) -> tuple[list[Span], int]:
    """Give `spans`, the outermost first, packed pitches. Returns them and the bytes they take.

    With a `unit`, rows of the innermost are rounded up to so many bytes, and to a length that
    doesn't put them all in the same few cache sets.
    """
    packed: list[Span] = []
    size = itemsize
    for span in reversed(spans):
        run = size * ((blocks[span.axis] - 1) * span.grow + 1 + span.halo)
        if unit and not packed:
            run = round_up(run, unit)
            run += ALIGNMENT * (run % (8 * ALIGNMENT) == 0)
        packed.append(span._replace(pitch=size, run_pitch=run))
        size = run * span.runs
    return packed[::-1], size


def as_is(spans: Sequence[Span]) -> list[Span]:
    """The pitches of plain spans that stay in the array itself."""
    return [span._replace(pitch=span.stride) for span in spans]


def region(spans: Sequence[Span], base: int, place: int | None, itemsize: int) -> Region:
    """A region at `place`, or in the array itself, that is copied in the array's memory order."""
    ordered = sorted(spans, key=lambda span: -abs(span.stride) or -inf)
    return Region(ordered, base, place or 0, itemsize, in_place=place is None)


def conversion(stored: str, working: str, inward: bool) -> Conversion | int:
    """What copies an array of `stored` `inward` to `working`, or back; 0 if bytes will do."""
    if stored == working:
        return 0
    name = "swap_bytes" if working not in FLOATS else "to_floats" if inward else "from_floats"
    itemsize = STORED[SWAPPED.get(stored, stored)]
    return Conversion(Unit(name, working), READABLE.index(stored), itemsize)


def converted(region: Region, stored: str, working: str, inward: bool) -> Region:
    """The region of an array of `stored` that is packed `inward` as floats, or unpacked from them.

    Its strides are the array's, and its pitches and itemsize those of `working`.
    """
    assert stored == working or not region.in_place
    return region._replace(conversion=conversion(stored, working, inward))


class Placed(NamedTuple):
    """What `place` gives."""

    region: Region
    #: The pitches by which a kernel finds its elements, counting from `start` in the region.
    spans: list[Span]
    start: int = 0


def place(
    spans: Sequence[Span], base: int, blocks: Sequence[int], workspace: Workspace, itemsize: int,
    unit: int, in_place: bool, unpadded: Container[int] = (),
) -> Placed:  # fmt: skip
    """A tile's part of an array, where it lies or else laid out in the workspace.

    Plain spans on the grid axes in `unpadded` are copied whole and without their padding, so that
    their rows follow one another as they do in the array.
    """
    if in_place:
        return Placed(region(as_is(spans), base, None, itemsize), as_is(spans))
    bare = [
        s._replace(offset=0, grow=0, halo=max(s.size - 1, 0)) if s.axis in unpadded else s
        for s in spans
    ]
    copied, size = lay_out(bare, blocks, itemsize, unit)
    seen = [s._replace(pitch=to.pitch, run_pitch=to.run_pitch) for s, to in zip(spans, copied)]
    start = sum([s.offset * s.pitch for s in seen if s.axis in unpadded])
    return Placed(region(copied, base, workspace.take(size), itemsize), seen, start)


def elements(spans: Sequence[Span]) -> list[Loop]:
    """The loops over every element that a tile has along these spans."""
    return [Loop(span.axis, span.pitch, 1, span.grow, span.halo) for span in spans]


def window_starts(spans: Sequence[Span]) -> list[Loop]:
    """The loops over the first element of each of a tile's windows."""
    return [Loop(span.axis, span.grow * span.pitch) for span in spans]


def outer_sum(offsets: Sequence[np.ndarray]) -> np.ndarray:
    """Every sum of one offset from each list, in row-major order."""
    total = np.zeros(1, np.int64)
    for each in offsets:
        total = (total[:, None] + each).ravel()
    return total
