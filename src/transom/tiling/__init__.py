"""Running a function over an array that is too large for it, a batch of tiles at a time."""

from collections.abc import Callable, Iterator
from itertools import chain, groupby, islice
from math import prod
from typing import Any

import numpy as np

from transom.backends import backend_of, numpy_backend
from transom.backends.foreign import unconverted
from transom.geometry.arguments import Ints, flag, integer, option, show
from transom.kernels.cpu.runtime.memory import check_fits
from transom.ops.wrappers import underlying
from transom.spec.backend import Array
from transom.spec.dtypes import mean_dtype
from transom.tiling import storage
from transom.tiling.blenders import Blender, LibraryBlender
from transom.tiling.canvas import paint
from transom.tiling.grid import Grid, Outputs
from transom.tiling.joining import join
from transom.tiling.progress import ProgressBar
from transom.tiling.reading import Reader, reader_for
from transom.tiling.results import Converter
from transom.tiling.weights import blending_dtype

__all__ = ["tiled"]

_ON_DISK = "Check what fn returns, or pass an out that lies on disk."


@unconverted
def tiled(
    fn: Callable[[Any], Any],
    x: Any,
    window: Ints,
    *,
    layout: str,
    overlap: Ints = 0,
    align: Ints = 1,
    blend: str = "mean",
    batch_size: int = 1,
    out: Any = None,
    progress: bool = False,
) -> Any:
    """Call `fn` on batches of tiles of `x`, and stitch the results together.

    Every element is covered, and no tile is padded: an axis shorter than `window` is passed whole.

    Args:
        fn: Takes a copy of some tiles: one leading batch axis, then the other axes of `layout` in
            their order. It returns the same axes, and may change the channel count and scale the
            spatial sizes, but must not trim them.
        x: An array of any supported library, whose tiles `fn` gets. From a memory map, or a Zarr,
            HDF5 or Dask array, it gets NumPy arrays, read as they are needed.
        window: The size of a tile: an integer, or one per spatial axis.
        layout: One letter an axis, such as "HWC". The result has the same layout.
        overlap: The least number of elements that neighbouring tiles share.
        align: Tiles start at multiples of this, which may make the last one shorter. Pass a
            network's total stride.
        blend: What an element gets where tiles overlap. "mean" is their mean, and "gaussian" one
            that favours the middle of each tile; both make integers floating. "crop" drops half
            of the overlap from each tile, which is exact if the network sees no further than that.
        batch_size: The most tiles in one call.
        out: An array to write the result to, one row of tiles at a time, and to return.
        progress: Show a progress bar on standard error.

    Examples:
        >>> tr.tiled(lambda t: t.repeat(2, axis=1), np.arange(5.0), 3, layout="W", overlap=1)
        array([0., 0., 1., 1., 2., 2., 3., 3., 4., 4.])
    """
    if not callable(fn):
        raise TypeError(f"fn={show(fn)} is not callable. Pass a function or a model, then x.")
    blend = option("blend", blend, ("mean", "gaussian", "crop"))
    batch_size, progress = integer("batch_size", batch_size), flag("progress", progress)
    x = underlying("x", x)
    storage.check_unmasked(x)
    b, x = (numpy_backend(), x) if storage.is_stored(x) else backend_of("x", x)
    grid = Grid.of(layout, b.shape(x), window, overlap, align)
    if out is not None:
        storage.check_out(out, x)

    convert = Converter(b, leaves=storage.is_sliced(x) or out is not None)
    outputs = Outputs(grid, None if out is None else tuple(out.shape))
    with ProgressBar(grid.count, shown=progress) as bar:
        batches = _results(
            fn, reader_for(b, x, grid, batch_size), batch_size, convert, outputs, bar
        )
        first = next(batches)  # Only now are the result's shape and dtype known.
        given = convert.backend.dtype(first)
        dtype = given if blend == "crop" else mean_dtype(convert.backend, "The result of fn", given)
        if not convert.in_place:
            return join(b, chain([first], batches), outputs, blend, dtype)
        if out is None:
            own = first.dtype if blend == "crop" else np.dtype(dtype)
            check_fits(outputs.shape, own.itemsize, "The result of shape {}", _ON_DISK)
            target = np.empty(outputs.shape, own)
        else:
            target = out
            storage.check_dtype(out, first.dtype)
        working = first.dtype if blend == "crop" else np.dtype(blending_dtype(dtype))
        tensors = b.memory is not None and out is None and blend != "crop"
        blender = LibraryBlender(working, b.memory) if tensors else Blender(working)
        if grid.count:
            paint(target, chain([first], batches), outputs, blend, blender)
    if out is not None:
        return out
    # `fn` may have rounded the size of the last tiles down.
    return convert.restore(np.ascontiguousarray(target[tuple(map(slice, outputs.shape))]))


def _results(
    fn: Callable[[Any], Any],
    read: Reader,
    batch_size: int,
    convert: Converter,
    outputs: Outputs,
    bar: ProgressBar,
) -> Iterator[Array]:
    """The checked results of `fn`, with the tiles in row-major order."""
    grid = outputs.grid
    for sizes, alike in groupby(grid, key=lambda tile: tile.sizes):
        while tiles := list(islice(alike, batch_size)):
            result = convert(fn(read(tiles, sizes)))
            outputs.check(len(tiles), sizes, convert.backend.shape(result))
            bar.advance(len(tiles))
            yield result
    if not prod(grid.batch):
        sizes = tuple([axis.window for axis in grid.axes])
        result = convert(fn(read([], sizes)))
        outputs.check(0, sizes, convert.backend.shape(result))
        yield result
