"""Each operation on NumPy arrays set up beside its peers, at any size.

Shapes are given channels-last, whatever the layout that is timed, and padding keeps the size.
"""

from functools import partial
from importlib import import_module
from math import prod
from types import ModuleType

import numpy as np

import transom as tr

from . import limits
from .peers import numpy_idioms
from .rows import Contest, Runner, normal

Shape = tuple[int, ...]

LAST = "channels_last"
NHWC = {"layout": "NHWC", "padding": "same"}
UNFOLDED = {"layout": "NCHW", "padding": "same", "patch_layout": "N(Chw)(HW)"}

TORCH, TENSORFLOW, ONNX_RUNTIME = "pytorch", "tensor_flow", "onnx_runtime"


def peer(name: str) -> ModuleType:
    """Import a module of `peers`, and with it a framework."""
    return import_module(f"{__package__}.peers.{name}")


def runners(peers: tuple[str, ...], operation: str, *args, **kwargs) -> dict[str, Runner]:
    """Collect these peers' runners of one operation."""
    found = {}
    for name in peers:
        found |= getattr(peer(name), operation)(*args, **kwargs)
    return found


def to_first(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))


def to_last(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, 1, -1)


def patches(shape: Shape, window: int, channels_first: bool = False) -> Contest:
    x = to_first(normal(*shape)) if channels_first else normal(*shape)
    native = peer(TORCH).unfold if channels_first else peer(TENSORFLOW).patches
    return Contest(
        Runner(partial(tr.patches, x, window, **(UNFOLDED if channels_first else NHWC))),
        numpy_idioms.patches(x, window, channels_first) | native(x, window),
        limits.filling(x.size * window**2, x.dtype),
        tolerance=0,
    )


def fold(shape: Shape, window: int, channels_first: bool = False) -> Contest:
    batch, *size, channels = shape
    if channels_first:
        given, settings = normal(batch, channels * window**2, prod(size)), UNFOLDED
    else:
        given, settings = normal(batch, *size, window, window, channels), NHWC
    return Contest(
        Runner(partial(tr.fold, given, window, output_size=size, **settings)),
        runners((TORCH, "numpy_idioms"), "fold", given, window, size, channels_first),
        limits.reading(given),
    )


def pool(
    name: str, shape: Shape, window: int, stride: int, peers: tuple[str, ...] = (TORCH,)
) -> Contest:
    """`name` is "max_pool" or "avg_pool"."""
    x = normal(*shape)
    return Contest(
        Runner(partial(getattr(tr, name), x, window, layout=LAST, stride=stride, padding="same")),
        runners(peers, name, x, window, stride),
        limits.reading(x),
        tolerance=0 if name == "max_pool" else 1e-4,
    )


def max_pool_channels_first(shape: Shape, window: int, stride: int) -> Contest:
    """PyTorch gets the same channels-first memory as Transom."""
    x = normal(*shape)
    call = partial(tr.max_pool, to_first(x), window, layout="NCHW", stride=stride, padding="same")
    theirs = peer(TORCH).max_pool(x, window, stride)["PyTorch (channels-first)"]
    return Contest(Runner(call, to_last), {"PyTorch": theirs}, limits.reading(x), tolerance=0)


def max_pool_with_indices(shape: Shape, window: int, stride: int) -> Contest:
    x = normal(*shape)
    call = partial(tr.max_pool, x, window, stride=stride, return_indices=True, **NHWC)
    peers = peer(TORCH).max_pool_with_indices(x, window, stride)
    return Contest(Runner(call, np.stack), peers, limits.reading(x), tolerance=0)


def adaptive_avg_pool(shape: Shape, output_size: int) -> Contest:
    x = normal(*shape)
    return Contest(
        Runner(partial(tr.adaptive_avg_pool, x, output_size, layout=LAST)),
        peer(TORCH).adaptive_avg_pool(x, output_size),
        limits.reading(x),
    )


def conv(
    shape: Shape,
    window: int,
    features: int,
    *,
    stride: int = 1,
    groups: int = 1,
    dtype: str = "float32",
    peers: tuple[str, ...] = (TORCH,),
    channels_first: bool = False,
) -> Contest:
    """With `channels_first`, Transom runs in that layout and is its own peer in the other."""
    batch, *size, channels = shape
    x = normal(*shape, dtype=dtype)
    kernel = normal(*[window] * len(size), channels // groups, features, dtype=dtype)
    settings = {"stride": stride, "padding": window // 2, "groups": groups}
    positions = batch * prod(-(-n // stride) for n in size)
    limit = limits.multiplying(positions * kernel.size, x.dtype)
    ours = Runner(partial(tr.conv, x, kernel, layout=LAST, **settings))
    if channels_first:
        turned = np.ascontiguousarray(np.moveaxis(kernel, (-1, -2), (0, 1)))
        call = partial(tr.conv, to_first(x), turned, layout="channels_first", **settings)
        return Contest(Runner(call, to_last), {"Transom channels-last": ours}, limit)
    tolerance = 1e-12 if dtype == "float64" else 1e-4
    return Contest(ours, runners(peers, "conv", x, kernel, **settings), limit, tolerance)


def filter_image(size: Shape, window: int) -> Contest:
    image, kernel = normal(*size), normal(window, window)
    return Contest(
        Runner(partial(tr.conv, image, kernel, layout="HW", padding="same")),
        peer("opencv").filter_image(image, kernel),
        limits.multiplying(image.size * kernel.size, image.dtype),
    )


def conv_transpose(shape: Shape, window: int, features: int, stride: int) -> Contest:
    x, kernel = normal(*shape), normal(window, window, features, shape[-1])
    settings = {"stride": stride, "padding": (window - stride) // 2}
    return Contest(
        Runner(partial(tr.conv_transpose, x, kernel, layout="NHWC", **settings)),
        peer(TORCH).conv_transpose(x, kernel, **settings),
        limits.multiplying(prod(shape[:-1]) * kernel.size, x.dtype),
    )


def conv_per_example(shape: Shape, window: int, features: int) -> Contest:
    x, kernels = normal(*shape), normal(shape[0], window, window, shape[-1], features)
    return Contest(
        Runner(partial(tr.conv, x, kernels, kernel_layout="NHWIO", **NHWC)),
        peer(TORCH).conv_per_example(x, kernels),
        limits.multiplying(prod(shape[1:-1]) * kernels.size, x.dtype),
    )


def conv_kernel_grad(shape: Shape, window: int, features: int, groups: int = 1) -> Contest:
    # Reversed, or equal shapes would make `grad` equal `x` and hide a swap of I and O.
    x, grad = normal(*shape), normal(*shape[:-1], features)[..., ::-1].copy()
    kernel = normal(window, window, shape[-1] // groups, features)
    return Contest(
        Runner(partial(tr.conv_kernel_grad, x, grad, window, groups=groups, **NHWC)),
        peer(TORCH).conv_gradient(x, kernel, grad, False, padding=window // 2, groups=groups),
        limits.multiplying(prod(shape[:-1]) * kernel.size, x.dtype),
    )
