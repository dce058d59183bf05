"""A strided transposed convolution as a forward one that writes all phases of its result.

Each position gives a result for each phase of the stride, from that phase's taps. So the input is
read once, and a tile of the result has no gaps.
"""

from typing import NamedTuple

import numpy as np

from transom.geometry.axis import Axis
from transom.kernels.cpu.tiles.grid import ceil_div
from transom.kernels.cpu.tiles.tables import Span


class Upsampling(NamedTuple):
    #: The undilated axis whose adjoint this is.
    adjoint: Axis

    @property
    def factor(self) -> int:
        return self.adjoint.stride

    def taps(self) -> tuple[np.ndarray, np.ndarray]:
        """For each tap, the last one first: its place in the window of `axis`, and its phase."""
        last = self.adjoint.window - 1 - self.adjoint.pad[0]
        shifts, phases = np.divmod(last - np.arange(self.adjoint.window), self.factor)
        return shifts[0] - shifts, phases

    @property
    def axis(self) -> Axis:
        """That of the input, with the window that all phases read together."""
        a, window = self.adjoint, int(self.taps()[0][-1]) + 1
        low = (a.window - 1 - a.pad[0]) // self.factor
        high = ceil_div(a.size, self.factor) + window - 1 - a.output_size - low
        return Axis(a.name, a.output_size, window, pad=(low, high))

    def results(self, span: Span) -> Span:
        """From the span of the positions."""
        n = self.factor
        return span._replace(size=self.adjoint.size, scale=n, grow=n, halo=n - 1)
