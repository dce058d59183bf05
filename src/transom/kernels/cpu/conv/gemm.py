"""The table of a matrix product, with the microkernels that suit its two sides."""

from collections.abc import Collection

import numpy as np

from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.problem import Problem
from transom.kernels.cpu.conv.tables import Gemm, Microkernel
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import ceil_div

#: The most terms that are summed in registers at a stretch.
_BLOCK = 320


def gemm(
    p: Problem, pitch: int, panel_pitch: int, starts: np.ndarray | None = None,
    widths: Collection[int] = (),
) -> Gemm:  # fmt: skip
    """`starts` are those of the left side's rows, if they are the same in every tile.

    `widths` are those of the panels, in vectors, if the columns are not the problem's filters.
    """
    widths = widths or {p.panel // p.lanes, ceil_div((p.filters - 1) % p.panel + 1, p.lanes)}
    widest = max(widths)
    group = target().panel_vectors // widest
    grouped = starts is not None and group > 1 and _adjacent(starts, group, p.itemsize)
    name = "gemm_rows" if grouped else "gemm"
    units = [Unit(f"{name}_{n}", p.dtype) if n in widths else 0 for n in range(1, widest + 1)]
    # Groups of rows read their left side several times, so that must stay in the level 1 cache.
    block = _BLOCK // 3 if grouped else _BLOCK
    return Gemm(widest * target().vector, pitch, panel_pitch, block, list(map(Microkernel, units)))


def _adjacent(offsets: np.ndarray, count: int, itemsize: int) -> bool:
    """Whether the offsets come in runs of so many neighbouring elements."""
    return len(offsets) % count == 0 and bool(
        (np.diff(offsets.reshape(-1, count)) == itemsize).all()
    )
