"""Running a function over an array that is too large for it, a batch of tiles at a time."""

import warnings
from collections.abc import Callable
from typing import Any

from transom.backends import backend_of, numpy_backend
from transom.backends.foreign import unconverted
from transom.geometry.arguments import Ints, flag, integer, show
from transom.geometry.padding import PadMode
from transom.ops.wrappers import underlying
from transom.tiling import storage
from transom.tiling.grid import Grid, Overlap
from transom.tiling.outputs import Outputs
from transom.tiling.progress import ProgressBar
from transom.tiling.reading import reader_for

__all__ = ["tiled"]


@unconverted
def tiled(
    fn: Callable[[Any], Any],
    x: Any,
    window: Ints,
    *,
    layout: str,
    overlap: Overlap = 0,
    align: Ints = 1,
    blend: Any = "mean",
    batch_size: int = 1,
    out: Any = None,
    progress: bool = False,
    pad_mode: PadMode | None = None,
    trim: Ints = 0,
    scale: Any = None,
) -> Any:
    """Call `fn` on batches of tiles of `x`, and stitch the results together.

    Where `fn` has several outputs, so has `tiled`. `out` then has their structure, and `blend` and
    `scale` are one for all outputs or have that structure too.

    Args:
        fn: Takes a copy of some tiles: one leading batch axis, then the other axes of `layout` in
            their order. It returns an array with the same axes, or tuples, lists and dicts of
            them. It may change the channel count, the dtype and the device, and scale the sizes.
        x: An array of any supported library, whose tiles `fn` gets. From a memory map, or a Zarr,
            HDF5 or Dask array, it gets NumPy arrays, read as they are needed.
        window: The size of a tile: an integer, or one per spatial axis.
        layout: One letter an axis, such as "HWC". The result has the same layout.
        overlap: The least number of elements that neighbouring tiles share, on top of `trim`; or
            a fraction of the window below 1.
        align: Tiles start at multiples of this. Pass a network's total stride.
        blend: What an element gets where tiles overlap. "mean" is their mean. "gaussian" and
            "hann" favour the middle of each tile, and an array gives the weight of each element
            of a tile's result. All these make integers floating. "crop" drops half of the overlap
            from each tile, which is exact if the network sees no further than that.
        batch_size: The most tiles in one call.
        out: An array to write the result to, one row of tiles at a time, and to return.
        progress: Show a progress bar on standard error.
        pad_mode: Pads `x` as `patches` does, so that every tile has exactly the size `window`, and
            crops the result back. By default no tile is padded: an axis shorter than `window` is
            passed whole, and `align` may make the last tile shorter.
        trim: What `fn` loses on each side of a tile, in elements of `x`: an integer, or an integer
            or `(low, high)` pair per spatial axis. The result is smaller by as much, unless there
            is a `pad_mode`.
        scale: The size of a tile's result over that of the trimmed tile: a number, or one per
            spatial axis. By default it is read off the first result.

    Examples:
        >>> tr.tiled(lambda t: t.repeat(2, axis=1), np.arange(5.0), 3, layout="W", overlap=1)
        array([0., 0., 1., 1., 2., 2., 3., 3., 4., 4.])
        >>> slope = lambda t: t[:, 2:] - t[:, :-2]
        >>> tr.tiled(slope, np.arange(7.0) ** 2, 5, layout="W", trim=1, pad_mode="edge")
        array([ 1.,  4.,  8., 12., 16., 20., 11.])
    """
    if not callable(fn):
        raise TypeError(f"fn={show(fn)} is not callable. Pass a function or a model, then x.")
    batch_size, progress = integer("batch_size", batch_size), flag("progress", progress)
    x = underlying("x", x)
    storage.check_unmasked(x)
    b, x = (numpy_backend(), x) if storage.is_stored(x) else backend_of("x", x)
    grid = Grid.of(layout, b.shape(x), window, overlap, align, trim, pad_mode)
    outputs, read = Outputs(b, x, grid, blend, scale, out), reader_for(b, x, grid, batch_size)
    with ProgressBar(grid.count, shown=progress) as bar:
        for i, (tiles, sizes) in enumerate(grid.batches(batch_size)):
            batches = outputs.check(fn(read(tiles, sizes)), len(tiles), sizes)
            if i == 0 and outputs.doubt:
                warnings.warn(outputs.doubt, UserWarning, stacklevel=2)
            outputs.add(batches)
            del batches  # Or they would last through the next call of `fn`.
            bar.advance(len(tiles))
    return outputs.finish()
