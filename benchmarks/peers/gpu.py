"""Patches, fold and the input factor on a GPU, by the means that PyTorch has.

Images are channels-first, and windows are padded to keep their size.
"""

import itertools

import torch
from torch.nn import functional


def unfold(x: torch.Tensor, window: int) -> torch.Tensor:
    """(N, C * taps, positions), by `F.unfold`, which knows two spatial axes."""
    windows = (1, window) if x.ndim == 3 else (window, window)
    planes = x.unsqueeze(2) if x.ndim == 3 else x
    return functional.unfold(planes, windows, padding=[n // 2 for n in windows])


def windows_of(x: torch.Tensor, window: int) -> torch.Tensor:
    """(N, C, *positions, *taps), as a view of a padded copy."""
    dims = range(2, x.ndim)
    x = functional.pad(x, [window // 2] * 2 * len(dims))
    for dim in dims:
        x = x.unfold(dim, window, 1)
    return x


def fold(columns: torch.Tensor, sizes: tuple[int, ...], window: int) -> torch.Tensor:
    windows = (1, window) if len(sizes) == 1 else (window, window)
    y = functional.fold(columns, (1, *sizes)[-2:], windows, padding=[n // 2 for n in windows])
    return y.view(*y.shape[:2], *sizes)


def add_taps(windows: torch.Tensor, memory: torch.memory_format) -> torch.Tensor:
    """The adjoint of `windows_of`, as one addition for each tap."""
    rank, window = windows.ndim // 2 - 1, windows.shape[-1]
    sizes = windows.shape[2 : 2 + rank]
    shape = *windows.shape[:2], *[size + window - 1 for size in sizes]
    y = torch.empty(shape, dtype=windows.dtype, device="cuda", memory_format=memory).zero_()
    for taps in itertools.product(range(window), repeat=rank):
        y[..., *[slice(tap, tap + size) for tap, size in zip(taps, sizes)]] += windows[..., *taps]
    return y[..., *[slice(window // 2, window // 2 + size) for size in sizes]]


def mean_without_gaps(x: torch.Tensor, window: int) -> torch.Tensor:
    """A rolling mean along the first of two axes, in which a NaN takes no part."""
    sums, counts = [
        functional.avg_pool2d(each[None], (window, 1), 1)
        for each in (x.nan_to_num(), (x == x).to(x.dtype))
    ]
    return sums / counts


def input_factor(x: torch.Tensor, window: int, batched: bool) -> torch.Tensor:
    """(1, D, D) in float32, as a mean over examples and positions."""
    columns = unfold(x, window)
    count = len(x) * columns.shape[2]
    columns = columns if batched else columns.transpose(0, 1).flatten(1)[None]
    wide = {} if x.dtype == torch.float32 else {"out_dtype": torch.float32}
    return torch.bmm(columns, columns.mT, **wide).sum(0, keepdim=True) / count
