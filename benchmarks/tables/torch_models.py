"""Whole PyTorch models.

Under `accelerate` they stand beside eager PyTorch in both of its memory formats. Under
`torch.compile` they stand beside ONNX Runtime, OpenVINO and Inductor with freezing.
"""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import transom as tr

from ..contests import TORCH, peer
from ..networks import NETWORKS, logits, settled
from ..results import Ratio
from ..rows import Contest, Cost, Runner, compare, normal
from ..timing import Effort
from .costs import in_new_process

#: No model may be slower than this. The geometric means should be 1.35 and, in training, 1.3.
LEAST = 0.97
#: Nor may a compiled one be slower than this. Their geometric mean should be 1.1.
LEAST_COMPILED = 0.8


def model_and_input(name: str, training: bool = False) -> tuple[Any, Any]:
    import torch

    peer(TORCH)  # Which sets the threads.
    torch.manual_seed(0)
    build, shape, batch = NETWORKS[name]
    model, x = build(), torch.tensor(normal(batch if training else shape[0], *shape[1:]))
    return model.train() if training else settled(model, x), x


def variants(name: str, training: bool) -> dict[str, tuple[Any, Any]]:
    """The model and its input: accelerated as users have them, and in each format for the peer."""
    import torch

    model, x = model_and_input(name, training)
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


def compiled(backend: str, model: Any, x: Any) -> Runner:
    """Compile the model by calling it once. Inductor gets its best: frozen, and at fixed sizes."""
    import torch
    from torch._inductor import config

    inductor = backend == "inductor"
    fast = torch.compile(model, backend=backend, dynamic=False if inductor else None)
    # The two backends share one limit, which a block that is used at four sizes would reach.
    with torch._dynamo.config.patch(recompile_limit=32), config.patch(freezing=inductor):
        infer(fast, x)
    return Runner(partial(infer, fast, x))


def compiled_contest(name: str) -> Contest:
    import torch

    torch.compiler.reset()
    model, x = model_and_input(name)
    ours = compiled("transom", model, x)
    peers = peer("exported").runtimes(model, x)
    peers["Inductor"] = compiled("inductor", copy.deepcopy(model), x)
    return Contest(ours, peers, tolerance=1e-3)


@dataclass(frozen=True)
class CompileTime:
    """The first call in a new process. Each backend finds on the disk what an earlier one left."""

    name: str
    network: str

    def measure(self, _: Effort) -> Ratio:
        setup = f"from {__name__} import *; given = model_and_input({self.network!r})"
        ours, theirs = [
            min([in_new_process(setup, f"compiled({backend!r}, *given)") for _ in range(2)])
            for backend in ("transom", "inductor")
        ]
        return Ratio(self.name, ours, {"Inductor": theirs}, 1, None)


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
        compare(f"{name}, {_shape(name, False)}, compiled", LEAST_COMPILED, compiled_contest, name)
        for name in NETWORKS
    ),
    *(CompileTime(f"{name}, time to compile", name) for name in NETWORKS),
    *(
        Cost(f"{name}, peak memory in training", partial(peak_memory, name), "x", at_most=1.1)
        for name in NETWORKS
    ),
]
