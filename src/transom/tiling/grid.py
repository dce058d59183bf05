"""Where the tiles lie in the input. Integers only."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import groupby, islice, product, repeat, starmap
from math import ceil, prod
from numbers import Integral, Real
from operator import itemgetter, sub
from typing import Any, TypeAlias

from transom.geometry.arguments import Ints, integer, integers, is_sequence, per_axis, show
from transom.geometry.arrangement import Arrangement, arrange
from transom.geometry.layout import Layout
from transom.geometry.padding import PadMode, Pair, read_modes
from transom.geometry.sizes import Shape, known
from transom.geometry.tiles import Tiles

#: The most tiles. Handling more would take days, whatever `fn` does.
_MOST_TILES = 2**30
#: With more tiles than this on one element, and more pairs that overlap, `overlap` is a mistake.
_DEEPEST, _MOST_PAIRS = 2**12, 2**28
#: A float such as 0.1 or 1/3 stands for the nearest fraction with a denominator of at most this.
_FINEST = 10**6

Overlap: TypeAlias = Ints | float | Iterable[float]
#: A tile's index along each batch axis, and its range, which may pass the ends, on each other.
Tile: TypeAlias = tuple[tuple[int, ...], tuple[slice, ...]]


@dataclass(frozen=True)
class Grid:
    """The tiles of an array."""

    layout: Layout
    batch: tuple[int, ...]
    sizes: tuple[int, ...]
    channels: int
    #: What `trim` leaves of the tiles.
    axes: tuple[Tiles, ...]
    #: What it leaves of the window, which may be more than a short axis has.
    kept: tuple[int, ...]
    align: tuple[int, ...]
    trim: tuple[Pair, ...]
    #: One for each spatial axis, or none if no tile is padded.
    pad_modes: tuple[str, ...]

    @classmethod
    def of(
        cls, layout: str, shape: Shape, window: Ints, overlap: Overlap, align: Ints, trim: Ints,
        pad_mode: PadMode | None,
    ) -> "Grid":  # fmt: skip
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
            _read_overlap(entry, size, overlap)
            for entry, size in zip(per_axis("overlap", overlap, form.rank), windows)
        ]
        trims = tuple([_read_trim(entry, trim) for entry in per_axis("trim", trim, form.rank)])
        modes = () if pad_mode is None else read_modes(pad_mode, form.rank)
        lost = [low + high for low, high in trims]
        entries = zip(form.spatial, sizes, windows, overlaps, aligns, lost, repeat(bool(modes)))
        axes, kept = tuple(starmap(Tiles.of, entries)), tuple(map(sub, windows, lost))
        grid = cls(form, batch, tuple(sizes), channels, axes, kept, aligns, trims, modes)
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

    @cached_property
    def _channel_dim(self) -> int | None:
        return self.labels.index("C") if self.layout.channel else None

    def examples(self) -> Iterator[tuple[int, ...]]:
        return _indices(self.batch)

    @cached_property
    def window(self) -> tuple[int, ...]:
        """The sizes of the first tile, than which none is larger."""
        return tuple([axis.window + sum(pair) for axis, pair in zip(self.axes, self.trim)])

    def batches(self, most: int) -> Iterator[tuple[list[Tile], tuple[int, ...]]]:
        """Batches of equal tiles, in row-major order, with their sizes. There is at least one."""
        if not self.count:
            yield [], self.window
        for sizes, alike in groupby(self._tiles(), itemgetter(1)):
            while tiles := [tile for tile, _ in islice(alike, most)]:
                yield tiles, sizes

    def _tiles(self) -> Iterator[tuple[Tile, tuple[int, ...]]]:
        if not self.count:
            return
        columns = [[*self._spans(i)] for i in range(1, len(self.axes))]
        for example in self.examples():
            for row in self._spans(0):
                for entries in product([row], *columns):
                    spans, sizes = zip(*entries)
                    yield (example, spans), sizes

    def _spans(self, i: int) -> Iterator[tuple[slice, int]]:
        """The range and the length of each tile along an axis of `x`."""
        axis, (low, high) = self.axes[i], self.trim[i]
        for start, length in map(axis.span, range(axis.count)):
            start, length = start - low * axis.padded, low + length + high
            yield slice(start, start + length), length

    def in_tile(self, spatial: Sequence[Any], channel: Any) -> tuple[Any, ...]:
        """Order some sizes or indices as the axes of one tile."""
        cut = self._channel_dim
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


def as_fraction(number: Any) -> Fraction:
    return Fraction(float(number)).limit_denominator(_FINEST)


def _read_overlap(entry: Any, window: int, whole: Any) -> int:
    if isinstance(entry, Integral) or not isinstance(entry, Real):
        return integer("overlap", entry, 0, whole)
    if not 0 <= float(entry) < 1:
        raise ValueError(
            f"overlap={show(whole)} is no fraction of the window. Pass one from 0 to below 1, or "
            "an integer number of elements."
        )
    return min(ceil(as_fraction(entry) * window), window - 1)


def _read_trim(entry: Any, whole: Any) -> Pair:
    if is_sequence(entry) and len(entry) != 2:
        raise ValueError(
            f"trim={show(whole)} has an entry of {len(entry)} values. "
            "Give an integer or a (low, high) pair for each spatial axis."
        )
    low, high = [integer("trim", side, 0, whole) for side in per_axis("trim", entry, 2)]
    return low, high


def _indices(shape: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """All indices in row-major order. `itertools.product` would first list each axis's."""
    if not shape:
        yield ()
    elif all(shape):
        yield from ((*index, i) for index in _indices(shape[:-1]) for i in range(shape[-1]))
