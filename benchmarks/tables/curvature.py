"""K-FAC's factors and per-example gradients, alone and in whole steps: speed, and memory."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from math import prod
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import transom as tr

from .. import limits
from ..contests import NHWC, TORCH, Shape, peer
from ..rows import Contest, Cost, Runner, check_close, compare, normal
from ..timing import Effort, seconds

MB = 1e6
NCHW = {"layout": "NCHW", "padding": "same"}
HUGE = (64, 128, 128, 64)
LIBRARIES = ("NumPy", "PyTorch")


def label(shape: Shape, window: int) -> str:
    return f"{'x'.join(map(str, shape))}, {window}x{window}"


def numpy_factor(shape: Shape, window: int) -> Contest:
    x = normal(*shape)

    def by_patches() -> np.ndarray:
        padded = np.pad(x, [(0, 0), *[(window // 2,) * 2] * 2, (0, 0)])
        view = np.moveaxis(sliding_window_view(padded, (window, window), (1, 2)), 3, -1)
        rows = view.reshape(prod(shape[:-1]), -1)
        return (rows.T @ rows)[None] / len(rows)  # NumPy sees the symmetry, and calls `syrk`.

    ours = Runner(partial(tr.curvature.input_factor, x, window, **NHWC))
    return Contest(ours, {"NumPy": Runner(by_patches)})


def torch_factor(shape: Shape, window: int) -> Contest:
    x = normal(*shape)
    tensor = peer(TORCH).tensor(x, "channels-first")
    ours = Runner(partial(tr.curvature.input_factor, tensor, window, **NCHW))
    return Contest(ours, peer("curvature").input_factor(x, window))


def torch_gradients(shape: Shape, window: int, norms: bool = False) -> Contest:
    # Reversed, or `grad` would equal `x` and hide a swap of I and O.
    x, grad = normal(*shape), normal(*shape)[..., ::-1].copy()
    tensors = [peer(TORCH).tensor(array, "channels-first") for array in (x, grad)]
    if norms:
        ours = partial(tr.curvature.per_example_norms, *tensors, window, **NCHW)
        return Contest(Runner(ours), peer("curvature").per_example_norms(x, grad, window))
    return Contest(
        Runner(partial(tr.conv_kernel_grad, *tensors, window, per_example=True, **NCHW)),
        peer("curvature").per_example_gradients(x, grad, window),
        limits.multiplying(x.size * window**2 * shape[-1], x.dtype),
    )


def training_step(name: str, *args: str) -> Contest:
    from .. import curvature_steps

    return getattr(curvature_steps, name)(*args)


def resident(field: str) -> int:
    """Return a size in bytes from Linux's account of this process."""
    return 1024 * int(
        re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))[1]
    )


def measure_here(library: str, name: str, shape: Shape, window: int) -> dict[str, float]:
    """Return one call's seconds, and how far it took resident memory beyond its result."""
    x = given = normal(*shape)
    settings = NHWC
    if library == "PyTorch":
        given, settings = peer(TORCH).tensor(x, "channels-first"), NCHW

    def call(x):
        arrays = [x] if name == "input_factor" else [x, x]
        return getattr(tr.curvature, name)(*arrays, window, **settings)

    for engine in ("auto", "kernels"):  # Loads the libraries' code, which is no part of the figure.
        with tr.engine(engine):
            call(given[:1, :16, :16, :16])
    Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")  # Resets the peak.
    before, results = resident("VmRSS"), []
    elapsed = seconds(lambda: results.append(np.asarray(call(given))))
    peak = resident("VmHWM") - before - results[0].nbytes
    if name == "input_factor":
        check_last_block(results[0][0], x, window, channels_first=library == "PyTorch")
    return {"s": elapsed, "MB": peak / MB}


def check_last_block(factor: np.ndarray, x: np.ndarray, window: int, channels_first: bool) -> None:
    """Check the block between the window's last tap and its first, in double precision."""
    reach, channels = window - 1, x.shape[-1]
    pairs = [(image[reach:, reach:], image[:-reach, :-reach]) for image in x]
    total = sum(np.tensordot(a.astype("float64"), b, ([0, 1], [0, 1])) for a, b in pairs)
    taps = window**2
    block = factor[taps - 1 :: taps, ::taps] if channels_first else factor[-channels:, :channels]
    check_close(block, (total / prod(x.shape[:-1])).astype("float32"), 1e-4, "the definition")


@cache
def measure_apart(*call) -> dict[str, float]:
    """A new process has no freed memory that the call could reuse unseen."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure_here, *call).result()


def figure(unit: str, call: tuple, _: Effort) -> float:
    return measure_apart(*call)[unit]


def memory(library: str, name: str, shape: Shape, window: int) -> Cost:
    return Cost(
        f"peak memory beyond inputs and result, {library}: {name} {label(shape, window)}",
        partial(figure, "MB", (library, name, shape, window)),
        "MB",
        at_most=2 * 4 * prod(shape) / MB + 64,
    )


FACTORS = [((32, 32, 32, 64), 3), ((32, 28, 28, 32), 5)]
GRADIENTS = {FACTORS[0]: 3, ((64, 4, 4, 256), 3): 1, ((64, 8, 8, 128), 3): 1}
NETWORK = "six convolutions, 64x32x32x3"
MEMORY = [
    ("input_factor", HUGE, 7),
    ("input_factor", (8, 14, 14, 512), 3),
    ("diagonal_factor", (32, 56, 56, 64), 7),
    ("per_example_norms", (32, 56, 56, 64), 7),
]

ROWS = [
    *(compare(f"input_factor, NumPy, {label(*f)}", 2.5, numpy_factor, *f) for f in FACTORS),
    *(compare(f"input_factor, PyTorch, {label(*f)}", 4, torch_factor, *f) for f in FACTORS),
    *(
        compare(f"per-example gradients, PyTorch, {label(*f)}", target, torch_gradients, *f)
        for f, target in GRADIENTS.items()
    ),
    *(
        compare(f"per_example_norms, PyTorch, {label(*f)}", None, torch_gradients, *f, norms=True)
        for f in (FACTORS[0], ((32, 7, 7, 256), 3))
    ),
    compare(f"private step, hooks, {NETWORK}", 1.5, training_step, "private_step", "hooks"),
    compare(f"private step, ghost, {NETWORK}", None, training_step, "private_step", "ghost"),
    compare(f"KFAC step, {NETWORK}", 2, training_step, "kfac_step"),
    *(memory(library, *call) for library in LIBRARIES for call in MEMORY),
    *(
        Cost(
            f"input_factor, {library}, {label(HUGE, 7)} (13 GB of patches)",
            partial(figure, "s", (library, "input_factor", HUGE, 7)),
            "s",
        )
        for library in LIBRARIES
    ),
]
