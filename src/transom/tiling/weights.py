"""The weights of overlapping tiles. No map of them over the whole result is ever needed.

Named weights are a product over the axes. With them a tile is blended in as
`old + share * (new - old)`, where `share` is its part of the weight so far. Unlike a weighted sum,
that leaves values on which the tiles agree exactly as they are.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from transom.backends import numpy_backend, transfer
from transom.geometry.arguments import option, show
from transom.ops.wrappers import underlying
from transom.spec.dtypes import HALF
from transom.tiling.placement import Placement

#: The Gaussian's standard deviation, as a fraction of the tile.
_SIGMA = 1 / 8
#: The weights along an axis of `n` elements, at the positions `i`.
_PROFILES = {
    "mean": lambda i, n: np.ones(n),
    "gaussian": lambda i, n: np.exp(-0.5 * ((i - (n - 1) / 2) / (_SIGMA * n)) ** 2),
    "hann": lambda i, n: np.sin(np.pi * (i + 1) / (n + 1)) ** 2,
}
_NAMES = (*_PROFILES, "crop")


def blending_dtype(dtype: str) -> str:
    return "float32" if dtype in HALF else dtype


def weights(blend: str, window: int, neighbours: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """At each element of a tile: the fraction of all weight that earlier tiles have, and its own.

    `neighbours` are the starts of the tiles that overlap it, relative to its own.
    """
    profile = _PROFILES[blend](np.arange(window), window)
    earlier = _overlaid(profile, 0, [offset for offset in neighbours if offset < 0], window)
    total = _overlaid(profile, 0, [offset for offset in neighbours if offset >= 0], window)
    total += earlier
    return earlier / total, profile / total


def _overlaid(values: np.ndarray, dim: int, offsets: Iterable[int], size: int) -> np.ndarray:
    """The sum of copies of `values` that start at each of `offsets`, on an axis of `size`."""
    total = np.zeros((*values.shape[:dim], size, *values.shape[dim + 1 :]), values.dtype)
    source, target = values.swapaxes(0, dim), total.swapaxes(0, dim)
    for offset in offsets:
        if offset < size:
            part = source[max(-offset, 0) : size - offset]
            target[max(offset, 0) :][: len(part)] += part
    return total


class TileWeights:
    """A caller's weights, with the axes of one tile.

    They need not be a product over the axes, so the weighted tiles are summed and then divided.
    """

    def __init__(self, name: str, values: np.ndarray, placement: Placement) -> None:
        self.values = values
        #: Whether some elements have no weight, and so must not pass on a NaN.
        self.has_zeros = not values.all()
        (self._rows, *others), (self._dim, *dims) = placement.axes, placement.grid.dims
        self._height, *sizes = placement.grid.layout.split(placement.shape)[1]
        #: The sum of the weights of one row of tiles.
        self._row = values
        for axis, dim, size in reversed([*zip(others, dims, sizes)]):
            self._row = _overlaid(self._row, dim, map(axis.start, range(axis.count)), size)
        if values.min() <= 0:
            self._check_totals(name, placement.grid.dims)

    def total(self, row: int) -> np.ndarray:
        """The sum of all weights from the start of a row of tiles to that of the next."""
        rows = self._rows
        stop = rows.start(row + 1) if row + 1 < rows.count else self._height
        return _overlaid(self._row, self._dim, rows.neighbours(row), stop - rows.start(row))

    def whole_total(self) -> np.ndarray:
        starts = map(self._rows.start, range(self._rows.count))
        return _overlaid(self._row, self._dim, starts, self._height)

    def _check_totals(self, name: str, dims: Sequence[int]) -> None:
        """The rows between the first few and the last few are all alike."""
        rows = self._rows
        every = range(rows.count)
        for row in sorted({*every[: rows.depth + 1], *every[-rows.depth - 2 :]}):
            if not (total := self.total(row)).all():
                first, *rest = np.argwhere(total == 0)[0][list(dims)].tolist()
                raise ValueError(
                    f"The weights in {name} sum to zero at {(first + rows.start(row), *rest)} of "
                    "the result, which therefore has no weighted mean. Use weights above 0, as "
                    "blend='hann' has: an element at the border lies in one tile only."
                )


def check_name(blend: Any) -> None:
    """Refuse, before `fn` is called, what can be neither a name nor any weights."""
    if isinstance(blend, str) or (not hasattr(blend, "__len__") and not hasattr(blend, "shape")):
        option("blend", blend, _NAMES)


def read_blend(blend: Any, placement: Placement, dtype: str) -> str | TileWeights:
    """Read one output's `blend`, once the size of its tiles and their `dtype` are known."""
    name, grid = f"blend{placement.path}", placement.grid
    if isinstance(blend, str | None):
        return option(name, blend, _NAMES)
    values = transfer(numpy_backend(), name, underlying(name, blend))
    if not np.can_cast(values.dtype, np.float64, "same_kind"):
        raise TypeError(f"{name} has dtype {values.dtype}. Pass real weights, or one of {_NAMES}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} has weights that are NaN or infinite. Pass finite ones.")
    given, sizes = values.shape, [axis.window for axis in placement.axes]
    if values.ndim == len(sizes):
        values = values.reshape(grid.in_tile(given, 1))
    shapes = [grid.in_tile(sizes, channels) for channels in (1, placement.channels)]
    if values.ndim == len(grid.labels):
        for dim, size, axis, full in zip(grid.dims, sizes, grid.axes, grid.kept):
            # An axis shorter than the window takes the first weights, as a short last tile does.
            if abs(values.shape[dim] * axis.window - size * full) < full > axis.window:
                values = values.take(range(min(size, values.shape[dim])), dim)
    if values.shape not in shapes:
        raise ValueError(
            f"{name} has weights of shape {show(given)}, but the result of a tile has the spatial "
            f"sizes {tuple(sizes)}. Pass an array of that shape."
        )
    values = values.astype(np.float64)
    values /= abs(values).max() or 1  # So that single precision holds them, and their products.
    single = dtype in (*HALF, "float32", "complex64")
    return TileWeights(name, values.astype(np.float32) if single else values, placement)
