"""Transom on PyTorch tensors beside PyTorch's own operations, eager, forward and backward."""

from collections.abc import Callable
from functools import partial

import transom as tr

from ..contests import TORCH, peer
from ..rows import Comparison, Contest, Runner, compare, normal
from ..tracing import tracing_row

SETTINGS = {"layout": "NCHW", "padding": 1}
UNFOLDED = SETTINGS | {"patch_layout": "N(Chw)(HW)"}
MAPS, LARGE_MAPS = (8, 56, 56, 64), (8, 112, 112, 64)


def contest(
    ours: Callable, theirs: Callable, shapes: list[tuple[int, ...]], memory: str, backward: bool
) -> Contest:
    """`theirs` takes `torch.nn.functional` first. Backward times both passes, for every array."""
    import torch

    tensors = [peer(TORCH).tensor(normal(*shape), memory) for shape in shapes]
    functions = [ours, partial(theirs, torch.nn.functional)]
    if not backward:
        runners = [Runner(partial(function, *tensors)) for function in functions]
        return Contest(runners[0], {"PyTorch": runners[1]})

    cotangent = torch.randn_like(ours(*tensors))
    tensors = [tensor.requires_grad_() for tensor in tensors]
    runners = [
        Runner(
            lambda function=function: torch.autograd.grad(function(*tensors), tensors, cotangent),
            lambda gradients: torch.cat([gradient.flatten() for gradient in gradients]).numpy(),
        )
        for function in functions
    ]
    return Contest(runners[0], {"PyTorch": runners[1]})


def rows(
    name: str,
    target: float | None,
    ours: Callable,
    theirs: Callable,
    *shapes: tuple[int, ...],
    memory: str = "channels-first",
    with_backward: float | None = None,
) -> list[Comparison]:
    """Shapes are channels-last; their last axis becomes the tensors' second."""
    name = name if memory == "channels-first" else f"{name}, {memory}"
    return [
        compare(name, target, contest, ours, theirs, shapes, memory, False),
        compare(
            f"{name}, with backward", with_backward, contest, ours, theirs, shapes, memory, True
        ),
    ]


def conv(memory: str) -> list[Comparison]:
    return rows(
        "conv 3x3, 8x56x56x64 to 64",
        1.5,
        partial(tr.conv, **SETTINGS),
        lambda F, x, kernel: F.conv2d(x, kernel, padding=1),
        MAPS,
        (64, 3, 3, 64),
        memory=memory,
        with_backward=1.3,
    )


def max_pool(
    target: float | None, shape: tuple[int, ...], window: int, stride: int, memory: str
) -> list[Comparison]:
    settings = {"stride": stride, "padding": window // 2}
    return rows(
        f"max_pool {window}x{window}, stride {stride}, {'x'.join(map(str, shape))}",
        target,
        partial(tr.max_pool, window=window, layout="NCHW", **settings),
        lambda F, x: F.max_pool2d(x, window, **settings),
        shape,
        memory=memory,
    )


def trace_gradient(function: Callable, shape: tuple[int, ...]) -> None:
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    make_fx(torch.func.grad(lambda x: function(x).sum()), tracing_mode="fake")(torch.empty(shape))


ROWS = [
    *conv("channels-first"),
    *conv("channels-last"),
    *rows(
        "patches 3x3, 8x56x56x64",
        0.9,
        partial(tr.patches, window=3, **UNFOLDED),
        lambda F, x: F.unfold(x, 3, padding=1),
        MAPS,
    ),
    *rows(
        "fold 3x3, 8x56x56x64",
        2.5,
        partial(tr.fold, window=3, output_size=56, **UNFOLDED),
        lambda F, patches: F.fold(patches, 56, 3, padding=1),
        (8, 56 * 56, 64 * 9),
    ),
    *max_pool(2.5, LARGE_MAPS, 3, 2, "channels-first"),
    *max_pool(10, MAPS, 13, 1, "channels-first"),
    *max_pool(10, MAPS, 13, 1, "channels-last"),
    *max_pool(0.9, LARGE_MAPS, 3, 2, "channels-last"),
    tracing_row(trace_gradient),
]
