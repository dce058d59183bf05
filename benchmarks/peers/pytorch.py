"""Eager PyTorch, in both of its memory formats."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from .. import THREADS
from ..rows import Runner

torch.set_num_threads(THREADS)

FORMATS = ("channels-first", "channels-last")


def tensor(x: np.ndarray, memory_format: str) -> torch.Tensor:
    """Copy a channels-last array to PyTorch's axis order, in PyTorch's own aligned memory."""
    moved = torch.tensor(x).movedim(-1, 1)
    return moved.contiguous() if memory_format == "channels-first" else moved


def channels_last(y: torch.Tensor) -> np.ndarray:
    return y.movedim(1, -1).numpy()


def in_both_formats(
    function: Callable, *arrays: np.ndarray, to_numpy: Callable = channels_last, form: str = ""
) -> dict[str, Runner]:
    """Make the runners of `function` on the arrays, whose last axes become their second."""
    return {
        f"PyTorch ({form}{memory_format})": Runner(
            partial(function, *(tensor(array, memory_format) for array in arrays)), to_numpy
        )
        for memory_format in FORMATS
    }


def _operation(name: str, x: np.ndarray) -> Callable:
    return getattr(functional, f"{name}{x.ndim - 2}d")


def _last_two_outermost(kernel: np.ndarray) -> np.ndarray:
    """HWIO to OHWI, or HWOI to IHWO: `tensor` then gives OIHW or IOHW."""
    return np.ascontiguousarray(np.moveaxis(kernel, -1, 0))


def unfold(x: np.ndarray, window: int) -> dict[str, Runner]:
    """NCHW to N(Chw)(HW)."""
    call = partial(functional.unfold, torch.tensor(x), window, padding=window // 2)
    return {"PyTorch": Runner(call)}


def fold(
    patches: np.ndarray, window: int, size: tuple[int, int], channels_first: bool
) -> dict[str, Runner]:
    """Fold N(Chw)(HW) patches, or NHWhwC ones, which PyTorch has to reorder first."""
    given = torch.tensor(patches)
    add_up = partial(functional.fold, output_size=size, kernel_size=window, padding=window // 2)

    def reorder_and_add_up():
        return add_up(given.permute(0, 5, 3, 4, 1, 2).reshape(len(given), -1, size[0] * size[1]))

    if channels_first:
        return {"PyTorch": Runner(partial(add_up, given))}
    return {"PyTorch": Runner(reorder_and_add_up, channels_last)}


def _same_pool(name: str, x: np.ndarray, window: int, stride: int) -> Callable:
    totals = [max(window - (size % stride or stride), 0) for size in x.shape[1:-1]]
    # PyTorch pads both sides alike; its ceil mode supplies the odd element of "same".
    return partial(
        _operation(name, x),
        kernel_size=window,
        stride=stride,
        padding=[total // 2 for total in totals],
        ceil_mode=any(total % 2 for total in totals),
    )


def max_pool(x: np.ndarray, window: int, stride: int) -> dict[str, Runner]:
    return in_both_formats(_same_pool("max_pool", x, window, stride), x)


def max_pool_with_indices(x: np.ndarray, window: int, stride: int) -> dict[str, Runner]:
    """Results are checked as the values stacked on the indices."""
    pool = partial(_same_pool("max_pool", x, window, stride), return_indices=True)
    return in_both_formats(pool, x, to_numpy=lambda pair: np.stack([*map(channels_last, pair)]))


def avg_pool(x: np.ndarray, window: int, stride: int) -> dict[str, Runner]:
    pool = partial(_same_pool("avg_pool", x, window, stride), count_include_pad=False)
    return in_both_formats(pool, x)


def adaptive_avg_pool(x: np.ndarray, output_size: int) -> dict[str, Runner]:
    return in_both_formats(partial(_operation("adaptive_avg_pool", x), output_size=output_size), x)


def conv(x: np.ndarray, kernel: np.ndarray, **settings: int) -> dict[str, Runner]:
    convolve = partial(_operation("conv", x), **settings)
    return in_both_formats(convolve, x, _last_two_outermost(kernel))


def conv_transpose(x: np.ndarray, kernel: np.ndarray, **settings: int) -> dict[str, Runner]:
    convolve = partial(_operation("conv_transpose", x), **settings)
    return in_both_formats(convolve, x, _last_two_outermost(kernel))


def conv_gradient(
    x: np.ndarray, kernel: np.ndarray, grad: np.ndarray, of_input: bool, stride: int = 1,
    padding: int = 0, dilation: int = 1, groups: int = 1,
) -> dict[str, Runner]:  # fmt: skip
    """The gradient of the input or else of the kernel, by the call that autograd makes."""
    rank = x.ndim - 2
    settings = [stride] * rank, [padding] * rank, [dilation] * rank, False, [0] * rank, groups
    wanted = [of_input, not of_input, False]

    def gradient(*tensors):
        return torch.ops.aten.convolution_backward(*tensors, None, *settings, wanted)[not of_input]

    def taps_first(kernel):
        return np.moveaxis(channels_last(kernel), 0, -1)

    arrays = grad, x, _last_two_outermost(kernel)
    return in_both_formats(gradient, *arrays, to_numpy=channels_last if of_input else taps_first)


def conv_per_example(x: np.ndarray, kernels: np.ndarray) -> dict[str, Runner]:
    """Convolve NHWC with NHWIO: as one group for each example, and one example at a time."""
    batch, height, width, _ = x.shape
    convolve = partial(functional.conv2d, padding=kernels.shape[1] // 2)
    stacked = np.concatenate([_last_two_outermost(kernel) for kernel in kernels])

    def looped(x, stacked):
        return torch.cat([convolve(*pair) for pair in zip(x.split(1), stacked.chunk(batch))])

    grouped = in_both_formats(
        partial(convolve, groups=batch),
        np.concatenate(x, axis=-1)[None],
        stacked,
        to_numpy=lambda y: channels_last(y.reshape(batch, -1, height, width)),
        form="grouped, ",
    )
    return grouped | in_both_formats(looped, x, stacked, form="looped, ")
