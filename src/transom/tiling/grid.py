"""Where the tiles lie in the input, and where their results go. Integers only."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import ceil, floor, prod
from typing import Any, NamedTuple, NoReturn

from transom.geometry.arguments import Ints, Shape, integer, integers, known, per_axis, show
from transom.geometry.arrangement import Arrangement, arrange
from transom.geometry.layout import Layout
from transom.geometry.tiles import Tiles

#: The most tiles. Handling more would take days, whatever `fn` does.
_MOST_TILES = 2**30
#: With more tiles than this on one element, and more pairs that overlap, `overlap` is a mistake.
_DEEPEST, _MOST_PAIRS = 2**12, 2**28


class Tile(NamedTuple):
    """A tile's index along each batch axis, and its start and length along each spatial one."""

    example: tuple[int, ...]
    starts: tuple[int, ...]
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class Grid:
    """The tiles of an array."""

    layout: Layout
    batch: tuple[int, ...]
    channels: int
    axes: tuple[Tiles, ...]
    align: tuple[int, ...]

    @classmethod
    def of(cls, layout: str, shape: Shape, window: Ints, overlap: Ints, align: Ints) -> "Grid":
        form = Layout.of(layout, len(shape))
        batch, sizes, channels = form.split(shape)
        if not known(*shape):
            raise ValueError(
                f"x has shape {show(shape)}, but the number of tiles must be known. "
                "Give x a fixed shape."
            )
        if 0 in sizes:
            raise ValueError(
                f"axis {form.spatial[sizes.index(0)]} of x has 0 elements, so no tile of "
                f"window={show(window)} fits. Pass at least one element."
            )
        windows, aligns = integers("window", window, form.rank), integers("align", align, form.rank)
        overlaps = [
            integer("overlap", n, 0, overlap) for n in per_axis("overlap", overlap, form.rank)
        ]
        axes = [Tiles.of(*entry) for entry in zip(form.spatial, sizes, windows, overlaps, aligns)]
        grid = cls(form, batch, channels, tuple(axes), aligns)
        depth = prod([axis.depth for axis in axes])
        if depth > _DEEPEST and grid.count * depth > _MOST_PAIRS:
            raise ValueError(
                f"overlap={show(overlap)} of window={show(window)} makes {show(grid.count)} tiles, "
                f"some {show(depth)} on each element. Check overlap: it is the number of elements "
                "that neighbours share, not the step between them."
            )
        if grid.count > _MOST_TILES:
            raise ValueError(
                f"window={show(window)} cuts x of shape {show(shape)} into {show(grid.count)} "
                "tiles, and the limit is 2**30. Check layout, or use a larger window."
            )
        return grid

    @property
    def count(self) -> int:
        return prod(self.batch) * prod([axis.count for axis in self.axes])

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The axes of one tile."""
        return tuple([label for label in self.layout.labels if label not in self.layout.batch])

    @cached_property
    def dims(self) -> tuple[int, ...]:
        """Which axes of one tile are spatial."""
        return tuple([self.labels.index(label) for label in self.layout.spatial])

    def examples(self) -> Iterator[tuple[int, ...]]:
        return _indices(self.batch)

    def __iter__(self) -> Iterator[Tile]:
        *outer, inner = self.axes
        for index in _indices([*self.batch, *[axis.count for axis in outer]]):
            example, row = index[: len(self.batch)], index[len(self.batch) :]
            spans = [axis.span(i) for axis, i in zip(outer, row)]
            for i in range(inner.count):
                yield Tile(example, *zip(*spans, inner.span(i)))

    def in_tile(self, spatial: Sequence[Any], channel: Any) -> tuple[Any, ...]:
        """Order some sizes or indices as the axes of one tile."""
        cut = self.labels.index("C") if self.layout.channel else None
        return tuple(spatial) if cut is None else (*spatial[:cut], channel, *spatial[cut:])

    def in_array(self, batch: Sequence[Any], tile: Sequence[Any]) -> tuple[Any, ...]:
        """Put sizes or indices for the batch axes among those for a tile's."""
        entries = dict(zip([*self.layout.batch, *self.labels], [*batch, *tile]))
        return tuple([entries[label] for label in self.layout.labels])

    def arrangement(self, shape: Shape) -> Arrangement:
        """Relate an array in the layout to one with a single, leading batch axis."""
        labels = self.layout.labels
        leading = [self.layout.batch, *[(label,) for label in self.labels]]
        return arrange([(label,) for label in labels], leading, dict(zip(labels, shape)))


class Outputs:
    """The tiles of the result, learnt from the first batch. All later batches must agree."""

    def __init__(self, grid: Grid, out: Shape | None) -> None:
        self.grid, self._out = grid, out
        self.axes: list[Tiles] = []
        self.channels = 1
        #: The least and the greatest size that each spatial axis may still turn out to have.
        self._sizes: list[tuple[int, int]] = []

    @property
    def shape(self) -> Shape:
        """The result's shape, which may shrink by one until the last tiles are in."""
        sizes = [most for _, most in self._sizes]
        return self.grid.in_array(self.grid.batch, self.grid.in_tile(sizes, self.channels))

    def check(self, count: int, sizes: Sequence[int], shape: Shape) -> None:
        """Check the `shape` that `fn` returned for `count` tiles of `sizes`."""
        grid = self.grid
        given = (count, *grid.in_tile(sizes, grid.channels))
        if not self.axes:
            self._learn(given, shape)
        lengths = [axis.window for axis in self.axes]
        for i, (axis, size, dim) in enumerate(zip(grid.axes, sizes, grid.dims)):
            if size < axis.window:
                (least, most), start = self._sizes[i], self.axes[i].last
                if len(shape) == len(given) and least <= start + shape[dim + 1] <= most:
                    most = start + shape[dim + 1]
                self._sizes[i], lengths[i] = (most, most), most - start
        expected = (count, *grid.in_tile(lengths, self.channels))
        if shape != expected:
            _refuse(given, shape, f"not {expected}", "Treat all tiles as fn treated the first.")

    def _learn(self, given: Shape, shape: Shape) -> None:
        grid = self.grid
        if len(shape) != len(given) or not known(*shape) or shape[0] != given[0]:
            axes = ", ".join(["the batch", *grid.labels])
            remedy = f"Return the axes that fn gets, with one result for each tile: {axes}."
            _refuse(given, shape, "which is no batch of such tiles", remedy)
        for axis, align, dim in zip(grid.axes, grid.align, grid.dims):
            factor = Fraction(shape[dim + 1], axis.window)
            scaled = axis.scaled(factor) if factor else None
            # A factor such as 15/16 is far more likely a convolution that lost its border.
            simple = factor.numerator == 1 or factor.denominator <= 2
            if scaled is None or not (simple or axis.count == 1 or align % factor.denominator == 0):
                _refuse(
                    given,
                    shape,
                    f"and scaled by {factor} the tiles do not line up on axis {axis.name}",
                    "If fn trims its tiles, make it pad them. If it resizes them, pass its total "
                    "stride as align, and a window that is a multiple of that.",
                )
            self.axes.append(scaled)
            self._sizes.append((floor(axis.size * factor), ceil(axis.size * factor)))
        self.channels = shape[1 + grid.labels.index("C")] if grid.layout.channel else 1
        if self._out is not None:
            self._adopt(self._out)

    def _adopt(self, out: Shape) -> None:
        if len(out) == len(self.shape):
            for i, size in enumerate(self.grid.layout.split(out)[1]):
                if self._sizes[i][0] <= size <= self._sizes[i][1]:
                    self._sizes[i] = size, size
        if out != self.shape:
            raise ValueError(
                f"out has shape {out}, but the results of fn make up {self.shape}. "
                "Pass an array of that shape."
            )


def _indices(shape: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """All indices in row-major order. `itertools.product` would first list each axis's."""
    if not shape:
        yield ()
    elif all(shape):
        yield from ((*index, i) for index in _indices(shape[:-1]) for i in range(shape[-1]))


def _refuse(given: Shape, shape: Shape, cause: str, remedy: str) -> NoReturn:
    raise ValueError(f"fn returned shape {shape} for tiles of shape {given}, {cause}. {remedy}")
