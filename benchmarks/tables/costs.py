"""Costs that users feel: start-up, overhead, scaling, threads and memory."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from functools import cache, partial
from math import prod
from pathlib import Path
from statistics import median

import transom as tr

from .. import THREADS
from ..rows import Cost
from ..timing import Call, Effort, warm_race
from ..workloads import WORKLOADS, workload

MB = 1e6
TINY = (1, 4, 4, 2)
TYPICAL = (8, 56, 56, 64)
LARGE = (16, 224, 224, 64)
# Even the small size outgrows the caches, or the ratio would compare cache with memory.
SMALL = (4, 100, 100, 64)
TEN_TIMES = {"batch": (40, 100, 100, 64), "image": (4, 316, 316, 64)}


def in_new_process(setup: str, statement: str, **environment: str) -> float:
    """Return the seconds that `statement` takes in a new interpreter."""
    script = (
        f"{setup}; import time; start = time.perf_counter(); "
        f"{statement}; print(time.perf_counter() - start)"
    )
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", script]
    environment["PYTHONDONTWRITEBYTECODE"] = ""  # An installed package has its bytecode.
    return float(subprocess.check_output(command, cwd=root, env=os.environ | environment))


def import_time(effort: Effort) -> float:
    times = [in_new_process("import numpy", "import transom") for _ in range(effort.rounds)]
    return 1e3 * median(times)


@cache
def first_calls(name: str) -> dict[str, float]:
    """Time the first call in two processes that share a new cache. Importing Numba counts."""
    setup = f"from benchmarks.workloads import workload; call = workload({name!r}, {TYPICAL})"
    with tempfile.TemporaryDirectory() as folder:
        return {
            state: in_new_process(setup, "call()", TRANSOM_CACHE_DIR=folder)
            for state in ("empty cache", "from the disk cache")
        }


def first_call(name: str, state: str, _: Effort) -> float:
    return first_calls(name)[state]


def tiny_call(name: str, effort: Effort) -> float:
    return 1e6 * warm_race({name: workload(name, TINY)}, effort)[name]


def tiny_step(name: str, effort: Effort) -> float:
    call = workload(name, TINY)
    x, *arguments = call.args
    step = partial(tr.prepare(call.func, *arguments, **call.keywords), x)
    return 1e6 * warm_race({name: step}, effort)[name]


def peak_memory(call: Call) -> int:
    """Return the most bytes that NumPy and Numba hold for a warm call, its result included."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def time_growth(name: str, shape: tuple[int, ...], effort: Effort) -> float:
    times = warm_race({"small": workload(name, SMALL), "large": workload(name, shape)}, effort)
    return times["large"] / times["small"]


def memory_growth(name: str, shape: tuple[int, ...], _: Effort) -> float:
    return peak_memory(workload(name, shape)) / peak_memory(workload(name, SMALL))


def thread_gain(name: str, effort: Effort) -> float:
    call = workload(name, TYPICAL)

    def on_threads(count: int) -> None:
        # Set only on a change, so that the timed calls are the operation alone.
        if tr.get_num_threads() != count:
            tr.set_num_threads(count)
        call()

    try:
        times = warm_race({"one": partial(on_threads, 1), "two": partial(on_threads, 2)}, effort)
    finally:
        tr.set_num_threads(THREADS)
    return times["one"] / times["two"]


def scratch(name: str, _: Effort) -> float:
    call = workload(name, LARGE)
    return (peak_memory(call) - call().nbytes) / MB


def scratch_allowed(window: int) -> float:
    """One padded copy of the input, and 32 MB."""
    batch, *size, channels = LARGE
    return 4 * batch * prod(n + window - 1 for n in size) * channels / MB + 32


ROWS = [
    Cost("import transom, after NumPy", import_time, "ms", at_most=50),
    *(
        Cost(f"first call, {state}: {name}", partial(first_call, name, state), "s", at_most=bound)
        for state, bound in (("empty cache", 10), ("from the disk cache", 1))
        for name in WORKLOADS
    ),
    *(
        Cost(f"tiny call, 1x4x4x2: {name}", partial(tiny_call, name), "µs", at_most=30)
        for name in WORKLOADS
    ),
    *(
        Cost(f"tiny prepared call, 1x4x4x2: {name}", partial(tiny_step, name), "µs", at_most=30)
        for name in ("conv", "max_pool")
    ),
    *(
        Cost(
            f"{what} for 10 times the {part}: {name}", partial(probe, name, shape), "x", at_most=12
        )
        for what, probe in (("time", time_growth), ("memory", memory_growth))
        for part, shape in TEN_TIMES.items()
        for name in ("patches", "fold", "conv", "max_pool")
    ),
    *(
        Cost(f"two threads against one: {name}", partial(thread_gain, name), "x", at_least=1.7)
        for name in ("conv", "strided conv")
    ),
    *(
        Cost(
            f"peak memory beyond the result, 16x224x224x64: {name}",
            partial(scratch, name),
            "MB",
            at_most=scratch_allowed(window),
        )
        for name, window in (("conv", 3), ("depthwise conv", 7), ("max_pool", 3), ("avg_pool", 13))
    ),
]
