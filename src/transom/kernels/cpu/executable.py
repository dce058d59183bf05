"""From a call to its launches: recalls or makes the schedules, and allocates the result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any, TypeAlias

import numpy as np

from transom.kernels import memory, replay, threads
from transom.kernels.cpu.conv.kernel_grad import across_groups, kernel_grad
from transom.kernels.cpu.conv.problem import Problem, convolutions
from transom.kernels.cpu.pool.argmax import locate
from transom.kernels.cpu.pool.unpool import unpool
from transom.kernels.cpu.runtime.launch import Launch
from transom.kernels.cpu.tiles.regions import packed_strides
from transom.kernels.replay import NOTHING
from transom.kernels.schedule import choice, patches, pooling
from transom.spec.call import Call

Strides: TypeAlias = Sequence[int]
#: Takes two inputs and a bias, and returns new arrays whose axes are in their order in memory.
Routine: TypeAlias = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]


def run(call: Call, x: np.ndarray, other: Any = None, bias: np.ndarray | None = None) -> Any:
    """Compute a supported call, taking and returning what its lowering does."""
    if call.op == "patches":
        other = _fill(other, x.dtype)
    other, bias = NOTHING if other is None else other, NOTHING if bias is None else bias
    routine, inverse = _routine(call, x.dtype, x.strides, other.strides, bias.strides)
    result = routine(x, other, bias)
    if call.return_indices:
        return tuple([array.transpose(inverse) for array in result])
    if call.op != "max_unpool":  # Whose indices must be checked on every call.
        replay.note(routine, result, x, other, bias)
    return result.transpose(inverse)


def describe(call: Call, itemsize: int) -> str:
    """Name the kernel that runs a supported call."""
    if not call.op.startswith("conv"):
        return call.op.rpartition("_")[2]
    image, kernel = [0] * (call.rank + 2), [0] * len(call.kernel_shape)
    if call.op == "conv_kernel_grad":
        depthwise = across_groups(Problem.of(call, itemsize, image, kernel, image))
        return "depthwise" if depthwise else "direct"
    problems = convolutions(call, itemsize, image, kernel, image, 0)
    names = " and ".join(sorted({choice.choose(p, call.algorithm) for p in problems})) or "direct"
    return names if call.op == "conv" else f"{names}, by output phase"


def _fill(value: Any, dtype: np.dtype) -> np.ndarray | None:
    """The padding's element, or `None` if that is all zero bits."""
    if value is None or (type(value) is int and value == 0 and dtype.kind in "biufcV"):
        return None
    fill = np.zeros((), dtype)
    fill[()] = value
    return fill


class _Result:
    """How a call's result lies in memory."""

    def __init__(self, call: Call, dtype: np.dtype) -> None:
        canonical = call.result_shape
        memory.check_fits(canonical, dtype.itemsize + 8 * call.return_indices, "The result")
        order = call.memory_order or tuple(range(len(canonical)))
        self.dtype, self.shape = dtype, tuple([canonical[i] for i in order])
        self.inverse = tuple([order.index(i) for i in range(len(order))])
        self.strides = packed_strides(canonical, order, dtype.itemsize)


@lru_cache(maxsize=512)
def _routine(
    call: Call, dtype: np.dtype, x: Strides, other: Strides, bias: Strides
) -> tuple[Routine, tuple[int, ...]]:
    """The routine for arrays of these strides, and the transpose to its canonical result."""
    out = _Result(call, dtype)
    with threads.preparing:
        if call.batch == 0:
            routine = _zeros(call, out)
        elif call.op == "conv_kernel_grad":
            routine = _kernel_grad(call, out, x, other)
        elif call.op in ("conv", "conv_transpose"):
            routine = _convolution(call, out, x, other, bias)
        else:
            routine = _windows(call, out, x, other)
    return routine, out.inverse


def _zeros(call: Call, out: _Result) -> Routine:
    def routine(*_: np.ndarray) -> Any:
        result = np.zeros(out.shape, out.dtype)
        return (result, np.zeros(out.shape, np.int64)) if call.return_indices else result

    return routine


def _windows(call: Call, out: _Result, x: Strides, other: Strides) -> Routine:
    arguments = call, out.dtype.itemsize, x, out.strides
    if call.op == "patches":
        # A padding element has no axes, unlike `NOTHING`.
        job = patches.patches(*arguments, filled=other == ())
    elif call.op == "fold":
        job = patches.fold(*arguments)
    elif call.op == "max_unpool":
        job = unpool(*arguments, other)
    else:
        job = (locate if call.return_indices else pooling.pool)(*arguments)
    launch = Launch([job], out.dtype)

    def routine(x: np.ndarray, other: np.ndarray, _: np.ndarray) -> Any:
        result = np.empty(out.shape, out.dtype)
        indices = np.empty(out.shape, np.int64) if call.return_indices else NOTHING
        launch(x, other, NOTHING, result, indices)
        return (result, indices) if call.return_indices else result

    return routine


def _kernel_grad(call: Call, out: _Result, x: Strides, grad: Strides) -> Routine:
    size = out.dtype.itemsize
    job, count = kernel_grad(Problem.of(call, size, x, out.strides, grad), prod(out.shape) * size)
    launch = Launch([job], out.dtype)

    def routine(x: np.ndarray, grad: np.ndarray, _: np.ndarray) -> np.ndarray:
        parts = np.empty((count, *out.shape), out.dtype)
        launch(x, grad, NOTHING, parts, NOTHING)
        return parts[0] if count == 1 else parts.sum(0)

    return routine


def _convolution(call: Call, out: _Result, x: Strides, kernel: Strides, bias: Strides) -> Routine:
    problems = convolutions(call, out.dtype.itemsize, x, kernel, out.strides, bias[0])
    jobs = [choice.SCHEDULES[choice.choose(p, call.algorithm)](p) for p in problems]
    launch, may_fail = Launch(jobs, out.dtype), any(job.kernel == "winograd" for job in jobs)
    # A stride longer than the window leaves elements that no tap reaches.
    has_gaps = sum([prod(p.positions) for p in problems]) < prod(call.result_shape[1:-1])
    exact = replace(call, algorithm="direct"), out.dtype, x, kernel, bias

    def routine(x: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
        result = np.empty(out.shape, out.dtype)
        if has_gaps:
            result.transpose(out.inverse)[...] = bias
        failed = np.zeros(1, np.int64) if may_fail else NOTHING
        launch(x, kernel, bias, result, failed)
        if may_fail and failed[0]:
            del result
            return _routine(*exact)[0](x, kernel, bias)
        return result

    return routine
