"""What the libraries that build graphs, with sizes left open until run time, have in common."""

from abc import abstractmethod
from typing import Any

from transom.geometry.sizes import Size, known, product
from transom.lowering.axes import pad_axes, resplit
from transom.spec.backend import Array, Backend

#: A window of up to this many taps may have nodes for each in a graph.
MOST_TRACED_TAPS = 100


class GraphBackend(Backend):
    """Neither library's own scatter promises that the last value wins, so it is built here."""

    counts_in_32_bits = True

    @abstractmethod
    def sizes_in(self, value: Any) -> Any:
        """The size or sizes in a scalar or vector of the library; any other value as it is."""

    @abstractmethod
    def scatter_max(self, values: Array, keys: Array, size: Size) -> Array:
        """For each key below `size` the largest of its positive `values`, or else 0."""

    def read_sizes(self, value: Any) -> Any:
        value = self.sizes_in(value)
        if not isinstance(value, list | tuple):
            return value
        entries = [self.sizes_in(entry) for entry in value]
        return tuple(entries) if isinstance(value, tuple) else entries

    def sum_in_blocks(self, x: Array, axis: int, most: int = 256) -> Array:
        size = self.shape(x)[axis]
        if known(size):
            return super().sum_in_blocks(x, axis, most)
        # Four nested levels, whose counts are 1 until the axis is long enough to need them.
        counts, block = [], size
        for power in (3, 2, 1):
            counts.append(block // most**power + 1)
            block = (block + counts[-1] - 1) // counts[-1]
        x = pad_axes(self, x, {axis: (0, product(counts) * block - size)})
        while counts:
            x = self.sum(resplit(self, x, axis, 1, [product(counts), block]), axis + 1)
            block = counts.pop()
        return self.sum(x, axis)

    def scatter(self, x: Array, indices: Array, size: Size) -> Array:
        rows, count = self.shape(x)
        keys = indices + self.reshape(self.arange(rows) * size, [rows, 1])
        # A graph cannot refuse an index that is out of range. It goes to a spare slot.
        keys = self.where((indices >= 0) & (indices < size), keys + 1, 0)
        # Each slot looks up the last value sent to it; number 0 is a zero, for those with none.
        numbers = self.arange(rows * count) + 1
        last = self.scatter_max(numbers, self.reshape(keys, [rows * count]), rows * size + 1)
        values = self.pad(self.reshape(x, [rows * count]), [(1, 0)])
        taken = self.take(values, last, 0)
        return self.reshape(self.slice(taken, 0, 1, rows * size), [rows, size])
