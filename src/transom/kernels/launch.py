"""Runs a call on the kernels: recalls or makes its schedule, and shares out its tasks."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from transom.geometry.call import Call
from transom.kernels import compiler, memory, replay, threads
from transom.kernels.schedule import choice, direct, patches, pooling
from transom.kernels.schedule.grid import Job
from transom.kernels.schedule.problem import Problem
from transom.kernels.schedule.regions import packed_strides
from transom.kernels.tables import Entry, Table

#: All threads together take no more scratch than this plus the size of the input.
_SCRATCH_BYTES = 24 << 20
_ZERO = replay.NOTHING
_local = threading.local()

Strides = tuple[int, ...]


class _Launch:
    """Jobs that run as one list of tasks."""

    def __init__(self, jobs: Sequence[Job], dtype: np.dtype) -> None:
        self.scratch = max([job.scratch for job in jobs], default=memory.ALIGNMENT)
        memory.check_fits((self.scratch,), 1, "The scratch space")
        sizes = [0 if job.kernel in compiler.UNTYPED else dtype.itemsize for job in jobs]
        self.table = Table(
            [
                Entry(compiler.load(job.kernel, dtype.name), size, job.row, job.tasks)
                for job, size in zip(jobs, sizes)
            ]
        )
        self.entry = partial(compiler.entry(), self.table.address)
        self.tasks = sum([job.tasks for job in jobs])
        self.cycles = sum([job.cycles for job in jobs])
        self.is_small = self.cycles < 2 * threads.CYCLES_PER_THREAD

    def __call__(
        self, x: np.ndarray, other: Any, bias: Any, out: np.ndarray, failed: Any = _ZERO
    ) -> None:
        if self.is_small:
            _local.user = None
            arrays = x, other, bias, out, failed, memory.scratch(self.scratch)
            self.entry(arrays, 0, self.tasks, False)
            return
        spaces = threading.local()

        def work(first: int, last: int) -> None:
            if not hasattr(spaces, "scratch"):
                spaces.scratch, spaces.token = memory.scratch(self.scratch), object()
            # A signal handler may have made another call on this thread since the last run.
            resumed, _local.user = getattr(_local, "user", None) is spaces.token, spaces.token
            self.entry((x, other, bias, out, failed, spaces.scratch), first, last, resumed)

        most_threads = (_SCRATCH_BYTES + x.nbytes) // self.scratch
        threads.share_out(work, self.tasks, self.cycles, most_threads)

    def into(self, out: np.ndarray, x: np.ndarray, other: Any = _ZERO, bias: Any = _ZERO) -> None:
        """Run a launch that makes a whole result by itself."""
        self(x, other, bias, out)
        if self.is_small:
            replay.note(self, out, x, other, bias)


class _Schedule:
    """All that a call on arrays of given strides needs, but the arrays."""

    def __init__(
        self, call: Call, dtype: np.dtype, x: Strides, other: Strides | bool, bias: int
    ) -> None:
        shape, size = call.result_shape, dtype.itemsize
        memory.check_fits(shape, size + 8 * call.return_indices, "The result")
        order = call.memory_order or tuple(range(len(shape)))
        self.shape = tuple([shape[i] for i in order])
        self.inverse = tuple([order.index(i) for i in range(len(shape))])
        self.parts, self.has_gaps = 1, False
        self.locate: _Launch | None = None
        out = packed_strides(shape, order, size)
        if call.batch == 0:
            jobs: list[Job] = []
            self.parts = 0
        elif isinstance(other, bool):
            jobs = [self._window_job(call, dtype, x, out, other)]
        elif call.op == "conv_kernel_grad":
            problem = Problem.of(call, size, x, out, other)
            job, self.parts = direct.kernel_grad(problem, prod(shape) * size)
            jobs = [job]
        else:
            problems = convolutions(call, size, x, other, out, bias)
            jobs = [choice.SCHEDULES[choice.choose(p, call.algorithm)](p) for p in problems]
            self.has_gaps = sum([prod(p.positions) for p in problems]) < prod(shape[1:-1])
        self.launch = _Launch(jobs, dtype)
        self.may_fail = any(job.kernel == "winograd" for job in jobs)

    def _window_job(
        self, call: Call, dtype: np.dtype, x: Strides, out: list[int], filled: bool
    ) -> Job:
        if call.op == "patches":
            return patches.patches(call, dtype.itemsize, x, out, filled)
        if call.op == "fold":
            return patches.fold(call, dtype.itemsize, x, out)
        if call.return_indices:
            self.locate = _Launch([pooling.locate(call, dtype.itemsize, x, out)], dtype)
        return pooling.pool(call, dtype.itemsize, x, out)


@lru_cache(maxsize=512)
def _schedule(
    call: Call, dtype: np.dtype, x: Strides, other: Strides | bool, bias: int
) -> _Schedule:
    with threads.preparing:
        return _Schedule(call, dtype, x, other, bias)


def convolutions(
    call: Call,
    itemsize: int,
    x: Sequence[int],
    kernel: Sequence[int],
    out: Sequence[int],
    bias: int,
) -> list[Problem]:
    """The forward convolutions that make up a `conv` or `conv_transpose`."""
    if call.op == "conv":
        return [Problem.of(call, itemsize, x, kernel, out, bias)]
    return list(Problem.of(call, itemsize, out, kernel, x, bias).adjoint_phases())


def run(call: Call, x: np.ndarray, other: Any = None, bias: np.ndarray | None = None) -> Any:
    """Compute a supported call, taking and returning what its lowering does."""
    if call.op in ("conv", "conv_transpose"):
        return _convolve(call, x, other, bias)
    if call.op == "conv_kernel_grad":
        schedule = _schedule(call, x.dtype, x.strides, other.strides, 0)
        parts = np.empty((schedule.parts, *schedule.shape), x.dtype)
        schedule.launch.into(parts, x, other)
        return (parts[0] if schedule.parts == 1 else parts.sum(0)).transpose(schedule.inverse)
    fill = _fill(other, x.dtype) if call.op == "patches" else None
    schedule = _schedule(call, x.dtype, x.strides, fill is not None, 0)
    out = np.empty(schedule.shape, x.dtype)
    schedule.launch.into(out, x, _ZERO if fill is None else fill)
    if not call.return_indices:
        return out.transpose(schedule.inverse)
    indices = np.empty(schedule.shape, np.int64)
    if schedule.locate is not None:
        schedule.locate(x, out, _ZERO, indices)
    return out.transpose(schedule.inverse), indices.transpose(schedule.inverse)


def _fill(value: Any, dtype: np.dtype) -> np.ndarray | None:
    """The padding's element, or `None` if that is all zero bits."""
    if value is None or (type(value) is int and value == 0 and dtype.kind in "biufcV"):
        return None
    fill = np.zeros((), dtype)
    fill[()] = value
    return fill


def _convolve(call: Call, x: np.ndarray, kernel: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    bias, bias_stride = (_ZERO, 0) if bias is None else (bias, bias.strides[0])
    schedule = _schedule(call, x.dtype, x.strides, kernel.strides, bias_stride)
    out = np.empty(schedule.shape, x.dtype).transpose(schedule.inverse)
    if not (schedule.has_gaps or schedule.may_fail):
        schedule.launch.into(out, x, kernel, bias)
        return out
    if schedule.has_gaps:
        out[...] = bias  # A stride longer than the window leaves elements that no tap reaches.
    failed = np.zeros(1, np.int64)
    schedule.launch(x, kernel, bias, out, failed)
    if failed[0]:
        exact = replace(call, algorithm="direct")
        _schedule(exact, x.dtype, x.strides, kernel.strides, bias_stride).launch(
            x, kernel, bias, out
        )
    return out
