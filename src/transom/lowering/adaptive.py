"""Adaptive pooling: along each axis, gather the bins into rows of one length and reduce those."""

from transom.geometry.axis import Bins
from transom.geometry.sizes import known
from transom.lowering.axes import along, resplit, stack, take_grid
from transom.lowering.overflow import of_bins
from transom.lowering.pooling import BLOCK, flat_indices
from transom.spec.backend import Array, Backend
from transom.spec.call import Call

#: Up to this many bins are summed one by one, which stores no copy of the input.
_MOST_SLICES = 8


def adaptive_avg_pool(b: Backend, call: Call, x: Array) -> Array:
    counts: Array = 1
    for dim, bins in enumerate(call.bins, 1):
        start, stop = of_bins(b, bins, bins.output_size, bins.bounds)
        if _is_even(bins):
            x = b.sum_in_blocks(_rows(b, x, dim, bins), dim + 1, BLOCK)
        elif known(bins.size, bins.output_size) and bins.output_size <= _MOST_SLICES:
            spans = [bins.bounds(i) for i in range(bins.output_size)]
            parts = [b.slice(x, dim, at, end - at) for at, end in spans]
            x = stack(b, [b.sum_in_blocks(part, dim, BLOCK) for part in parts], dim)
        else:
            ndim = call.rank + 3
            offsets = along(b, b.arange(bins.longest), dim + 1, ndim)
            inside = offsets < along(b, stop - start, dim, ndim)
            # Select, don't multiply by the mask: 0 * inf is NaN.
            x = b.sum_in_blocks(b.where(inside, _rows(b, x, dim, bins), 0), dim + 1, BLOCK)
        counts = along(b, b.cast(stop - start, b.dtype(x)), dim, call.rank + 2) * counts
    return x / counts


def adaptive_max_pool(b: Backend, call: Call, x: Array) -> Array | tuple[Array, Array]:
    items = [x]
    if call.return_indices:
        items.append(b.broadcast(flat_indices(b, call), b.shape(x)))
    # Going from the last axis gives ties to the first element in row-major order.
    for dim, bins in reversed(list(enumerate(call.bins, 1))):
        items = [_rows(b, item, dim, bins) for item in items]
        best = b.argmax(items[0], dim + 1)
        items = [resplit(b, b.take_along(item, best, dim + 1), dim + 1, 1, []) for item in items]
    return (items[0], items[1]) if call.return_indices else items[0]


def _is_even(bins: Bins) -> bool:
    count = bins.output_size
    return known(count) and (count == 1 or (known(bins.size) and bins.size % count == 0))


def _rows(b: Backend, x: Array, dim: int, bins: Bins) -> Array:
    """Replace axis `dim` by (bins, longest). A short bin repeats its last element."""
    if _is_even(bins):
        return resplit(b, x, dim, 1, [bins.output_size, bins.size // bins.output_size])
    start, stop = [along(b, x, 0, 2) for x in of_bins(b, bins, bins.output_size, bins.bounds)]
    indices = start + along(b, b.arange(bins.longest), 1, 2)
    return take_grid(b, x, dim, b.where(indices < stop, indices, stop - 1))
