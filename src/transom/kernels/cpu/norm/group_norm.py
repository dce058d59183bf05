"""A norm's schedule: sums over blocks, a scale and a shift for each channel, and the result."""

from collections.abc import Sequence
from math import lcm
from typing import Any

import numpy as np

from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv.tables import EpilogueTable
from transom.kernels.cpu.norm.tables import BLOCK_ROWS, NormTable
from transom.kernels.cpu.runtime.launch import Schedule
from transom.kernels.cpu.runtime.tables import TEMPORARY, ZERO
from transom.kernels.cpu.target import target
from transom.kernels.cpu.tiles.grid import Workspace, ceil_div
from transom.kernels.link import GroupNorm

#: The cycles to read a byte, and to merge one column of a block's sums.
_BYTE_CYCLES, _MERGE_CYCLES = 0.1, 8


def group_norm(call: GroupNorm, operands: Sequence[Any]) -> Schedule:
    """The operands are x, the weight, the bias and any residual. The result comes after them."""
    x, weight, bias, *residual = operands
    width, workspace = lcm(call.channels * x.itemsize, target().vector), Workspace()
    rows = call.positions * call.channels * x.itemsize // width
    blocks = ceil_div(rows, BLOCK_ROWS)
    table = NormTable(
        rows, width, blocks, call.channels, call.groups, _words([call.eps]), weight is not None,
        weight.strides[0] if weight else 0, bias.strides[0] if bias else 0, len(residual),
        _epilogue(call, x.dtype, workspace),
    )  # fmt: skip
    tasks, reading = call.batch * blocks, call.batch * rows * width * _BYTE_CYCLES
    sums, factors = TEMPORARY, TEMPORARY - 3 * tasks * width
    merging = tasks * width // x.itemsize * _MERGE_CYCLES
    jobs = [
        workspace.job(Unit("block_sums", x.dtype), table, tasks, reading).on(0, sums),
        workspace.job(Unit("norm_factors", x.dtype), table, call.batch * call.groups, merging).on(
            sums, 1 if weight else ZERO, 2 if bias else ZERO, factors
        ),
        workspace.job(Unit("normalize", x.dtype), table, tasks, 2 * reading).on(
            0, factors, 3 if residual else ZERO, len(operands)
        ),
    ]
    return Schedule([[job] for job in jobs], temporary=(3 * tasks + 2 * call.batch) * width)


def _epilogue(call: GroupNorm, dtype: str, workspace: Workspace) -> EpilogueTable | int:
    """The epilogue's table, to which a whole block is a single row."""
    if call.epilogue is None:
        return 0
    activation, row = call.epilogue.activation, workspace.walk([], [])
    name, parameters = (activation.name, activation.parameters) if activation else ("identity", ())
    return EpilogueTable(Unit(name, dtype), _words(parameters), 0, row, row, 0)


def _words(numbers: Sequence[float]) -> np.ndarray:
    return np.array(numbers, np.float64).view(np.int64)
