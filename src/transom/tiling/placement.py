"""Where the results of tiles go, in one output of `fn`. Integers and fractions only."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil, floor, inf
from numbers import Real
from typing import Any, NoReturn

from transom.geometry.arguments import per_axis, show
from transom.geometry.sizes import Shape, known
from transom.geometry.tiles import Tiles
from transom.tiling.grid import Grid, as_fraction


class Placement:
    """The tiles of one output, learnt from the first batch. All later batches must agree."""

    def __init__(self, grid: Grid, path: str, scale: Any, out: Shape | None) -> None:
        self.grid, self._out = grid, out
        #: Which output it is, such as "['mask']", or "" for the only one.
        self.path = path
        self.axes: list[Tiles] = []
        self.channels = 1
        #: A warning, if `fn` may have trimmed what was taken to be scaled.
        self.doubt: str | None = None
        self._scales = _read_scale(f"scale{path}", scale, len(grid.axes))
        #: The least and the greatest size that each spatial axis may still turn out to have.
        self._sizes: list[tuple[int, int]] = []
        self._checked: object = None

    @property
    def shape(self) -> Shape:
        """The result's shape, which may shrink by one until the last tiles are in."""
        sizes = [most for _, most in self._sizes]
        return self.grid.in_array(self.grid.batch, self.grid.in_tile(sizes, self.channels))

    def check(self, count: int, sizes: Sequence[int], shape: Shape) -> None:
        """Check the `shape` that `fn` returned for `count` tiles of `sizes`."""
        if self._checked == (count, sizes, shape):
            return
        grid = self.grid
        given = (count, *grid.in_tile(sizes, grid.channels))
        if not self.axes:
            self._learn(given, shape)
        lengths = [axis.window for axis in self.axes]
        for i, (window, size, dim) in enumerate(zip(grid.window, sizes, grid.dims)):
            if size < window:
                (least, most), start = self._sizes[i], self.axes[i].last
                if len(shape) == len(given) and least <= start + shape[dim + 1] <= most:
                    most = start + shape[dim + 1]
                self._sizes[i], lengths[i] = (most, most), most - start
        expected = (count, *grid.in_tile(lengths, self.channels))
        if shape != expected:
            remedy = "Treat all tiles as fn treated the first"
            if tuple(sizes) != grid.window:
                remedy += ", or pass a pad_mode, which gives all tiles one size"
            self._refuse(given, shape, f"not {expected}. {remedy}.")
        self._checked = count, sizes, shape

    def _learn(self, given: Shape, shape: Shape) -> None:
        grid = self.grid
        if len(shape) != len(given) or not known(*shape) or shape[0] != given[0]:
            self._refuse(
                given,
                shape,
                "which is no batch of such tiles. Return the axes that fn gets, with one result "
                f"for each tile: {', '.join(['the batch', *grid.labels])}.",
            )
        for i, (axis, dim) in enumerate(zip(grid.axes, grid.dims)):
            factor = Fraction(shape[dim + 1], axis.window)
            if fault := self._fault(i, factor):
                self._refuse(given, shape, fault)
            self.axes.append(axis.scaled(factor))
            self._sizes.append((floor(axis.size * factor), ceil(axis.size * factor)))
            unstated = self._scales is None and not any(map(sum, grid.trim))
            if unstated and factor < 1 and grid.align[i] % factor.denominator and not axis.whole:
                self.doubt = (
                    f"{self._returned(given, shape)}, which is taken for a scale of {factor} on "
                    f"axis {axis.name}. If fn loses a border, that is wrong: pass "
                    f"trim={(axis.window - shape[dim + 1]) // 2}. Otherwise pass scale={factor}."
                )
        self.channels = shape[1 + grid.labels.index("C")] if grid.layout.channel else 1
        if self._out is not None:
            self._adopt(self._out)

    def _fault(self, i: int, factor: Fraction) -> str | None:
        """What is wrong with results that are `factor` times as long as the trimmed tiles."""
        axis, align, trim = self.grid.axes[i], self.grid.align[i], self.grid.trim[i]
        length, kept = int(axis.window * factor), f"{axis.window} elements of axis {axis.name}"
        if any(trim):
            kept += f" that trim={show(trim[0] if trim[0] == trim[1] else trim)} leaves"

        def gives(scale: Fraction) -> bool:
            """An axis that is passed whole has any size, which `fn` may round either way."""
            return abs(axis.window * scale - length) < 1 if axis.whole else scale == factor

        believed = True
        if self._scales is not None:
            if not gives(scale := self._scales[i]):
                return (
                    f"but scale={scale} makes {float(axis.window * scale):g} of the {kept}. Check "
                    "trim and scale, and use a window of which they make a whole number."
                )
        elif any(trim):
            strides = [n for n in range(1, min(align, 2 * axis.window) + 1) if align % n == 0]
            enlarges = factor > 1 and factor.denominator == 1 and length != self.grid.window[i]
            if not (enlarges or any(gives(Fraction(1, stride)) for stride in strides)):
                return (
                    f"not the {kept}. Pass what fn loses on each side as trim. If it also resizes "
                    "its tiles, pass that ratio as scale, and its total stride as align."
                )
        else:
            # A factor such as 15/16 is far more likely a convolution that lost its border.
            simple = factor.numerator == 1 or factor.denominator <= 2
            believed = simple or axis.whole or align % factor.denominator == 0
        if factor and believed and axis.lines_up(factor):
            return None
        return (
            f"and scaled by {factor} the tiles do not line up on axis {axis.name}. If fn does not "
            "pad its tiles, pass what it loses on each side as trim. If it resizes them, pass its "
            "total stride as align, and a window that is a multiple of that."
        )

    def _adopt(self, out: Shape) -> None:
        if len(out) == len(self.shape):
            for i, size in enumerate(self.grid.layout.split(out)[1]):
                if self._sizes[i][0] <= size <= self._sizes[i][1]:
                    self._sizes[i] = size, size
        if out != self.shape:
            raise ValueError(
                f"out{self.path} has shape {out}, but the results of fn make up {self.shape}. "
                "Pass an array of that shape."
            )

    def _returned(self, given: Shape, shape: Shape) -> str:
        place = self.path and f" in its output {self.path}"
        return f"fn returned shape {shape}{place} for tiles of shape {given}"

    def _refuse(self, given: Shape, shape: Shape, fault: str) -> NoReturn:
        raise ValueError(f"{self._returned(given, shape)}, {fault}")


def _read_scale(name: str, scale: Any, rank: int) -> list[Fraction] | None:
    if scale is None:
        return None
    entries = per_axis(name, scale, rank)
    for entry in entries:
        number = isinstance(entry, Real) and not isinstance(entry, bool)
        if not (number and 0 < entry < inf):
            raise (ValueError if number else TypeError)(
                f"{name}={show(scale)} is not a positive number. Pass the size of a result over "
                "that of its tile, such as 2 or 1/4."
            )
    return [as_fraction(entry) for entry in entries]
