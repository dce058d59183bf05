"""Odd calls on which a general method can fall far behind. Sizes are as the calls take them."""

from functools import partial
from statistics import median

import transom as tr

from ..contests import TORCH, peer
from ..rows import Contest, Cost, Runner, compare, normal, spelled
from ..timing import Effort, seconds, warm_race


def convolution(
    name: str,
    shape: tuple[int, ...],
    kernel_shape: tuple[int, ...],
    form: str = "NumPy",
    **settings: int,
) -> Contest:
    """`name` is "conv" or "conv_transpose", and `form` is "NumPy", "prepared" or "tensor"."""
    pytorch, arrays = peer(TORCH), (normal(*shape), normal(*kernel_shape))
    tensors = [pytorch.torch.tensor(array) for array in arrays]
    x, kernel = tensors if form == "tensor" else arrays
    ours = partial(getattr(tr, name), x, kernel, layout="NC*", **settings)
    if form == "prepared":
        ours = partial(tr.prepare(ours.func, kernel, **ours.keywords), x)
    theirs = partial(getattr(pytorch.functional, f"{name}{len(shape) - 2}d"), *tensors, **settings)
    return Contest(Runner(ours), {"PyTorch": Runner(theirs)})


def first_overlap_add(effort: Effort) -> float:
    """An inverse short-time Fourier transform. Each new length is scheduled anew."""
    call = partial(tr.conv_transpose, kernel=normal(514, 1, 2048), layout="NCW", stride=441)
    call(normal(1, 514, 599))
    signals = [partial(call, normal(1, 514, 600 + i)) for i in range(effort.rounds)]
    return median(seconds(each) / median(seconds(each) for _ in range(3)) for each in signals)


def reflected_fold(effort: Effort) -> float:
    settings = {"layout": "HWC", "stride": 192, "padding": 32}
    tiles = tr.patches(normal(1920, 1920, 3), 256, **settings)
    fold = partial(tr.fold, tiles, 256, output_size=1920, **settings)
    times = warm_race(
        {mode: partial(fold, pad_mode=mode) for mode in ("reflect", "constant")}, effort
    )
    return times["reflect"] / times["constant"]


def swin_windows(shape: tuple[int, ...], window: int, folding: bool) -> Contest:
    x = peer(TORCH).torch.tensor(normal(*shape))
    batch, height, width, channels = shape
    split = (batch, height // window, window, width // window, window, channels)
    settings = {"layout": "NHWC", "stride": window}

    def partition():
        return x.view(split).transpose(2, 3).contiguous()

    def reverse():
        return windows.transpose(2, 3).reshape(shape)

    windows = partition()
    if folding:
        ours = partial(tr.fold, windows, window, output_size=(height, width), **settings)
    else:
        ours = partial(tr.patches, x, window, **settings)
    return Contest(
        Runner(ours), {"reshape and copy": Runner(reverse if folding else partition)}, tolerance=0
    )


ROWS = [
    *(
        compare(
            f"{name} of {spelled(x)} by {spelled(kernel)}, {form}",
            target,
            convolution,
            name,
            x,
            kernel,
            form,
            padding=padding,
        )
        for name, x, kernel, padding, form, target in [
            ("conv_transpose", (16, 100, 1, 1), (100, 64, 32, 32), 0, "NumPy", 0.9),
            ("conv_transpose", (64, 128, 1, 1), (128, 256, 8, 8), 0, "NumPy", 0.9),
            ("conv", (1, 512, 8), (512, 512, 7), 3, "NumPy", 0.7),
            ("conv", (1, 512, 8), (512, 512, 7), 3, "prepared", 1),
            ("conv", (1, 32, 326), (32, 32, 7), 3, "tensor", 1 / 1.4),
        ]
    ),
    *(
        compare(
            f"{name} 7x7, stride 7, of a {spelled(shape)} tensor",
            0.9,
            swin_windows,
            shape,
            7,
            name == "fold",
        )
        for shape in [(8, 56, 56, 96), (8, 14, 14, 384), (1, 56, 56, 96)]
        for name in ("patches", "fold")
    ),
    Cost(
        "first conv_transpose of 1x514x600 by 514x1x2048, stride 441, over a later one",
        first_overlap_add,
        "x",
        at_most=3,
    ),
    Cost('fold of 256x256 tiles, "reflect" over "constant"', reflected_fold, "x", at_most=1.5),
]
