"""Whole PyTorch models under `accelerate`, beside eager PyTorch in both of its memory formats."""

import copy
from functools import partial
from typing import Any

import transom as tr

from ..contests import TORCH, peer
from ..networks import NETWORKS, logits, settled
from ..rows import Contest, Cost, Runner, compare, normal
from ..timing import Effort

#: No model may be slower than this. The geometric means should be 1.35 and, in training, 1.3.
LEAST = 0.97


def variants(name: str, training: bool) -> dict[str, tuple[Any, Any]]:
    """The model and its input: accelerated as users have them, and in each format for the peer."""
    import torch

    peer(TORCH)  # Which sets the threads.
    torch.manual_seed(0)
    build, shape, batch = NETWORKS[name]
    model, x = build(), torch.tensor(normal(batch if training else shape[0], *shape[1:]))
    model = model.train() if training else settled(model, x)
    last = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    return {
        "transom": (tr.accelerate(copy.deepcopy(model)), x),
        "PyTorch (channels-first)": (model, x),
        "PyTorch (channels-last)": (
            copy.deepcopy(model).to(memory_format=last),
            x.clone(memory_format=last),
        ),
    }


def infer(model: Any, x: Any) -> Any:
    import torch

    with torch.inference_mode():
        return logits(model(x))


def train(model: Any, x: Any) -> Any:
    """One step but for the optimiser's, which is the same for all."""
    model.zero_grad()
    y = logits(model(x))
    y.square().mean().backward()
    return y.detach()


def contest(name: str, training: bool) -> Contest:
    step = train if training else infer
    runners = {who: Runner(partial(step, *pair)) for who, pair in variants(name, training).items()}
    return Contest(runners.pop("transom"), runners, tolerance=1e-3)


def peak_memory(name: str, _: Effort) -> float:
    """Transom's over PyTorch's, in a training step: its tensors, and the kernels' workspace."""
    import tracemalloc
    from concurrent.futures import ThreadPoolExecutor
    from itertools import accumulate

    from torch.profiler import profile

    def peak(model: Any, x: Any) -> int:
        with profile(profile_memory=True) as recorded:
            tracemalloc.start()
            train(model, x)
            traces = tracemalloc.take_snapshot().traces
            tracemalloc.stop()
        events = recorded.profiler.kineto_results.events()
        changes = sorted([(e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]"])
        workspace = sum([trace.size for trace in traces if trace.domain])  # NumPy's, not Python's.
        return max(accumulate([size for _, size in changes])) + workspace

    pairs = list(variants(name, True).values())[:2]
    with ThreadPoolExecutor(1) as fresh:  # A thread that has no workspace yet.
        ours, theirs = [fresh.submit(peak, *pair).result() for pair in pairs]
    return ours / theirs


def _shape(name: str, training: bool) -> str:
    _, shape, batch = NETWORKS[name]
    return "x".join(map(str, (batch if training else shape[0], *shape[1:])))


ROWS = [
    *(
        compare(f"{name}, {_shape(name, training)}, {mode}", LEAST, contest, name, training)
        for mode, training in (("inference", False), ("training", True))
        for name in NETWORKS
    ),
    *(
        Cost(f"{name}, peak memory in training", partial(peak_memory, name), "x", at_most=1.1)
        for name in NETWORKS
    ),
]
