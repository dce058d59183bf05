"""Prepares a call for operands of given dtypes and strides: from its schedule to an executable."""

from collections.abc import Callable, MutableMapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from transom.kernels.cpu.buffers import connect
from transom.kernels.cpu.conv import programs
from transom.kernels.cpu.norm.group_norm import group_norm
from transom.kernels.cpu.patches.patches import fold, patches
from transom.kernels.cpu.pool.argmax import argmax
from transom.kernels.cpu.pool.unpool import unpool
from transom.kernels.cpu.reduce.choice import reduce
from transom.kernels.cpu.runtime import memory, thread_pool
from transom.kernels.cpu.runtime.launch import Executable, Schedule, Team
from transom.kernels.cpu.runtime.tables import ZERO
from transom.kernels.cpu.separable.separable import separable
from transom.kernels.cpu.support import STORED
from transom.kernels.exclusion import preparing
from transom.kernels.link import GroupNorm, Link
from transom.kernels.operand import Operand
from transom.spec import plan_convolutions, plan_reduce, plan_separable, plan_windows
from transom.spec.cache import recall
from transom.spec.call import Call

__all__ = ["chain", "describe", "packed_weights", "prepare", "thread_pool"]


def prepare(call: Call, operands: Sequence[Any], packed: bool = False) -> Executable:
    """The executable for a supported call. `None` is an operand that is left out.

    It takes a pointer for each of `operands`, then one to any `packed` weights, then those of the
    result and of any 64-bit indices. These are contiguous, with their axes in `call.memory_order`.
    """
    x, shape = operands[0], call.result_shape
    itemsize = STORED[call.result_dtype] if call.result_dtype else x.itemsize
    memory.check_fits(shape, itemsize + 8 * call.return_indices, "The result")
    out = [itemsize * step for step in call.result_strides]
    pointers = len(operands) + packed + 1 + call.return_indices
    with preparing:
        schedule = _schedule(call, operands, out, packed) if prod(shape) else Schedule([])
        return Executable(schedule, pointers, _input_bytes(call, x))


def chain(links: Sequence[Link], pointers: int) -> Executable:
    """The executable that runs supported calls one after another, on so many pointers.

    Its `packing` is a list, with that of each link whose weights are packed.
    """
    with preparing:
        schedules = [recall(_schedule, *link[:-1]) for link in links]
        calls = [(call, x) for call, (x, *_), *_ in links if isinstance(call, Call)]
        input_bytes = max([_input_bytes(*each) for each in calls], default=0)
        return Executable(connect(schedules, links), pointers, input_bytes)


def packed_weights(
    packing: Any, kept: MutableMapping[str, np.ndarray], team: Team, kernel: int, bias: int
) -> np.ndarray:
    """The weights that `packing` gives, from `kept` if they are there."""
    if packing is None:  # The call has no elements to compute.
        return np.zeros(1, np.uint8)
    layout, (jobs, size) = packing.layout, packing
    weights = kept.get(layout)
    if weights is None:
        weights = memory.aligned(size)
        with preparing:
            packer = Executable(Schedule([jobs]), 3)
        packer.launch(team, [kernel, bias, weights.ctypes.data])
        kept[layout] = weights
    return weights


def describe(call: Call, dtype: str) -> str:
    """Name the kernel that runs a supported call."""
    x = Operand(dtype, 4 if dtype == "float32" else 8, (0,) * (call.rank + 2))
    return _FAMILIES[call.op.planner].describe(call, x)


def _schedule(
    call: Call | GroupNorm, operands: Sequence[Any], out: Sequence[int], packed: bool
) -> Schedule:
    if isinstance(call, GroupNorm):
        return group_norm(call, operands)
    if packed:
        return programs.convolution(call, operands, out, True)
    return _FAMILIES[call.op.planner].schedule(call, operands, out)


def _input_bytes(call: Call, x: Operand) -> int:
    return prod(call.op.operands[call.op.names[0]].shape(call)) * x.itemsize


def _patches(call: Call, operands: Sequence[Any], out: Sequence[int]) -> Schedule:
    filled = len(operands) > 1 and operands[1] is not None
    jobs = patches(call, operands[0], out, filled)
    return Schedule([[job.on(0, 1 if filled else ZERO, len(operands)) for job in jobs]])


def _fold(call: Call, operands: Sequence[Any], out: Sequence[int]) -> Schedule:
    x, *weights = operands
    job = fold(call, x, out, 0, *weights)
    return Schedule([[job.on(0, 2, 1) if weights else job.on(0, 1)]])


def _pool(call: Call, operands: Sequence[Any], out: Sequence[int]) -> Schedule:
    if call.return_indices:
        return Schedule([[argmax(call, operands[0], out).on(0, 1, 2)]])
    return Schedule([[job.on(0, 1) for job in reduce(call, operands[0], out)]])


def _separable(call: Call, operands: Sequence[Any], out: Sequence[int]) -> Schedule:
    return Schedule([[separable(call, operands[0], operands[1], out).on(0, 1, 2)]])


def _unpool(call: Call, operands: Sequence[Any], out: Sequence[int]) -> Schedule:
    return Schedule([[unpool(call, operands[0], operands[1], out).on(0, 1, 2)]])


class _Family(NamedTuple):
    schedule: Callable[[Call, Sequence[Any], Sequence[int]], Schedule]
    describe: Callable[[Call, Operand], str]


#: Operations that share a planner share their geometry, and so are scheduled alike.
_FAMILIES: dict[Any, _Family] = {
    plan_windows.plan_patches: _Family(_patches, lambda *_: "patches"),
    plan_windows.plan_fold: _Family(_fold, lambda *_: "fold"),
    plan_windows.plan_pool: _Family(_pool, lambda *_: "pool"),
    plan_windows.plan_adaptive_pool: _Family(_pool, lambda *_: "pool"),
    plan_reduce.plan_reduce: _Family(_pool, lambda *_: "reduce"),
    plan_windows.plan_max_unpool: _Family(_unpool, lambda *_: "unpool"),
    plan_convolutions.plan_convolution: _Family(
        programs.convolution, programs.describe_convolution
    ),
    plan_separable.plan_joined: _Family(_separable, lambda *_: "separable"),
    plan_convolutions.plan_conv_kernel_grad: _Family(
        programs.kernel_gradient, programs.describe_kernel_gradient
    ),
}
