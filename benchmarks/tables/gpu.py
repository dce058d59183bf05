"""The Triton kernels on a GPU, beside PyTorch's own operation or a plain composition."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import nan, prod
from typing import Any

import transom as tr

from ..contests import peer
from ..results import Ratio
from ..rows import Comparison, Contest, Limit, Runner
from ..timing import Effort

#: So many calls are queued before the host waits, as in a model. Times are those of one call.
QUEUED = 10
#: A row that moves its bytes at this share of a copy's speed has met its target too.
ENOUGH_OF_A_COPY = 0.7
UNFOLDED = {1: "N(Cw)W", 2: "N(Chw)(HW)", 3: "N(Cdhw)(DHW)"}


@dataclass(frozen=True)
class OnGpu(Comparison):
    def measure(self, effort: Effort) -> Ratio:
        import torch

        found = super().measure(effort)
        torch.cuda.empty_cache()
        return replace(
            found,
            transom=found.transom / QUEUED,
            peers={name: time / QUEUED for name, time in found.peers.items()},
            limit=found.limit and found.limit / QUEUED,
            enough=ENOUGH_OF_A_COPY if found.limit else None,
            machine=f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}",
        )


def runner(function: Callable[[], Any]) -> Runner:
    import torch

    def queued() -> Any:
        for _ in range(QUEUED):
            result = function()
        torch.cuda.synchronize()
        return result

    # Results of a gigabyte are compared by a sample.
    return Runner(queued, lambda y: y.detach().flatten()[::101].float().cpu().numpy())


def contest(ours: Callable, peers: dict[str, Callable], x: Any, moved: int = 0) -> Contest:
    """`moved` is how many elements the call must read and write, if a copy is its limit."""

    def on_kernels() -> Any:
        with tr.engine("kernels"):
            return ours()

    runners = {name: runner(each) for name, each in peers.items()}
    limit = None
    if moved:
        source, target = x.new_empty((2, moved // 2)).normal_()
        limit = Limit(runner(partial(target.copy_, source)).call)
    # Convolutions are in TF32, and a peer may round each term of a sum to bfloat16.
    return Contest(runner(on_kernels), runners, limit, 1e-3 if x.itemsize == 4 else 3e-2)


def normal(shape: tuple[int, ...], dtype: str, channels_last: bool = False) -> Any:
    import torch

    generator = torch.Generator("cuda").manual_seed(0)
    x = torch.randn(shape, generator=generator, device="cuda").to(getattr(torch, dtype))
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x


def patches(shape: tuple[int, ...], window: int, dtype: str) -> Contest:
    native, x, rank = peer("gpu"), normal(shape, dtype), len(shape) - 2
    settings = {"layout": f"NC{'DHW'[-rank:]}", "padding": "same", "patch_layout": UNFOLDED[rank]}
    order = 0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)
    peers = {"PyTorch (views)": lambda: native.windows_of(x, window).permute(order).contiguous()}
    if rank < 3:
        peers["PyTorch (F.unfold)"] = partial(native.unfold, x, window)
    moved = x.numel() * (1 + window**rank)
    return contest(partial(tr.patches, x, window, **settings), peers, x, moved)


def patches_last(shape: tuple[int, ...], window: int, dtype: str) -> Contest:
    x = normal(shape, dtype, channels_last=True)
    ours = partial(tr.patches, x.movedim(1, -1), window, layout="NHWC", padding="same")
    views = partial(peer("gpu").windows_of, x, window)
    peers = {"PyTorch (views)": lambda: views().movedim(1, -1).contiguous()}
    return contest(ours, peers, x, x.numel() * (1 + window**2))


def fold(shape: tuple[int, ...], window: int, dtype: str) -> Contest:
    import torch

    native, (batch, channels, *sizes), rank = peer("gpu"), shape, len(shape) - 2
    x = normal((batch, channels * window**rank, prod(sizes)), dtype)
    settings = {"layout": f"NC{'DHW'[-rank:]}", "padding": "same", "patch_layout": UNFOLDED[rank]}
    order = 0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)
    windows = x.view(batch, channels, *[window] * rank, *sizes).permute(order)
    peers = {"PyTorch (slices)": partial(native.add_taps, windows, torch.contiguous_format)}
    if rank < 3:
        peers["PyTorch (F.fold)"] = partial(native.fold, x, sizes, window)
    ours = partial(tr.fold, x, window, output_size=sizes, **settings)
    return contest(ours, peers, x, x.numel() + prod(shape))


def fold_last(shape: tuple[int, ...], window: int, dtype: str) -> Contest:
    import torch

    batch, channels, *sizes = shape
    x = normal((batch, *sizes, window, window, channels), dtype)
    ours = partial(tr.fold, x, window, layout="NHWC", padding="same", output_size=sizes)
    slices = partial(peer("gpu").add_taps, x.movedim(-1, 1), torch.channels_last)
    peers = {"PyTorch (slices)": lambda: slices().movedim(1, -1)}
    return contest(ours, peers, x, x.numel() + prod(shape))


def pool(
    op: str,
    shape: tuple[int, ...],
    window: int,
    stride: int,
    last: bool,
    backward: bool,
    dtype: str,
) -> Contest:
    import torch

    x, settings = normal(shape, dtype, last), {"stride": stride, "padding": (window - 1) // 2}
    counts = {"count_padding": True} if op == "avg_pool" else {}
    ours = partial(getattr(tr, op), x, window, layout="NCHW", **settings, **counts)
    theirs = partial(getattr(torch.nn.functional, f"{op}2d"), x, window, **settings)
    if not backward:
        return contest(ours, {"PyTorch": theirs}, x)
    cotangent = torch.randn_like(theirs())
    x.requires_grad_()

    def gradient(function: Callable) -> Callable:
        return lambda: torch.autograd.grad(function(), x, cotangent)[0]

    return contest(gradient(ours), {"PyTorch": gradient(theirs)}, x)


def rolling_mean(shape: tuple[int, int], window: int, dtype: str) -> Contest:
    from torch.nn import functional

    x = normal(shape, dtype)
    peers = {
        "PyTorch (avg_pool2d)": lambda: functional.avg_pool2d(x[None], (window, 1), 1),
        "PyTorch (views)": lambda: x.unfold(0, window, 1).mean(2),
    }
    return contest(partial(tr.reduce, x, window, "mean", layout="WC"), peers, x)


def rolling_mean_with_gaps(shape: tuple[int, int], window: int, dtype: str) -> Contest:
    x = normal(shape, dtype)
    x[x > 1.645] = nan  # One in twenty.
    peers = {
        "PyTorch (avg_pool2d)": partial(peer("gpu").mean_without_gaps, x, window),
        "PyTorch (views)": lambda: x.unfold(0, window, 1).nanmean(2),
    }
    return contest(partial(tr.reduce, x, window, "mean", layout="WC", skip_nan=True), peers, x)


def median(shape: tuple[int, ...], window: int, dtype: str) -> Contest:
    x = normal(shape, dtype)
    settings = {"layout": "NCHW", "padding": "same", "pad_mode": "constant"}
    peers = {"PyTorch (views)": lambda: peer("gpu").windows_of(x, window).flatten(4).median(4)[0]}
    return contest(partial(tr.reduce, x, window, "median", **settings), peers, x)


def conv(shape: tuple[int, ...], dtype: str) -> Contest:
    from torch.nn import functional

    x, kernel = normal(shape, dtype, True), normal((shape[1], shape[1], 3, 3), dtype, True)
    ours = partial(tr.conv, x, kernel, layout="NCHW", padding=1)
    return contest(ours, {"PyTorch": partial(functional.conv2d, x, kernel, padding=1)}, x)


def input_factor(shape: tuple[int, ...], dtype: str) -> Contest:
    x, theirs = normal(shape, dtype), peer("gpu").input_factor
    peers = {
        "PyTorch (unfold and mm)": partial(theirs, x, 3, batched=False),
        "PyTorch (unfold and bmm)": partial(theirs, x, 3, batched=True),
    }
    return contest(partial(tr.curvature.input_factor, x, 3, layout="NCHW", padding=1), peers, x)


def rows(name: str, target: float | None, make: Callable, shape: tuple, *more: Any) -> list[OnGpu]:
    return [
        OnGpu(
            f"{name}, {'x'.join(map(str, shape))}, {dtype}",
            partial(make, shape, *more, dtype),
            target,
        )
        for dtype in ("float32", "bfloat16")
    ]


def pool_rows(op: str, window: int, stride: int, target: float, shape: tuple) -> list[OnGpu]:
    name = f"{op} {window}x{window}, stride {stride}"
    return [
        row
        for last in (False, True)
        for backward in (False, True)
        for row in rows(
            name + ", channels-last" * last + ", with backward" * backward,
            0.95 if backward else target, partial(pool, op), shape, window, stride, last, backward,
        )
    ]  # fmt: skip


SERIES, MAPS, VOLUMES = (16, 64, 16384), (64, 64, 56, 56), (4, 16, 48, 48, 48)
LARGE_MAPS = (128, 64, 112, 112)

ROWS = [
    *rows("patches 7", 2, patches, SERIES, 7),
    *rows("patches 3x3", 2, patches, MAPS, 3),
    *rows("patches 3x3, channels-last", 2, patches_last, MAPS, 3),
    *rows("patches 3x3x3", 2, patches, VOLUMES, 3),
    *rows("fold 7", 2, fold, SERIES, 7),
    *rows("fold 3x3", 2, fold, MAPS, 3),
    *rows("fold 3x3, channels-last", 2, fold_last, MAPS, 3),
    *rows("fold 3x3x3", 2, fold, VOLUMES, 3),
    *pool_rows("max_pool", 13, 1, 3, MAPS),
    *pool_rows("avg_pool", 13, 1, 3, MAPS),
    *pool_rows("max_pool", 3, 2, 0.95, LARGE_MAPS),
    *pool_rows("avg_pool", 2, 2, 0.95, LARGE_MAPS),
    *rows("rolling mean of 30", 3, rolling_mean, (3650, 4050), 30),
    *rows("rolling mean of 30, with gaps", 3, rolling_mean_with_gaps, (3650, 4050), 30),
    *rows("median 5x5", 3, median, (1, 1, 2048, 2048), 5),
    *rows("input_factor 3x3", 2.5, input_factor, MAPS),
    *rows("input_factor 3x3", 2.5, input_factor, (128, 256, 14, 14)),
    *rows("conv 3x3, channels-last", 0.95, conv, (256, 128, 28, 28)),
    *rows("conv 3x3, channels-last", 0.95, conv, (1, 64, 28, 28)),
]
