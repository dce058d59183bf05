"""Convolution layers drawn as real networks have them, and each one's three passes as contests."""

import random
from dataclasses import dataclass
from functools import partial
from math import prod

import transom as tr

from .contests import LAST, TORCH, peer
from .rows import Contest, Runner, normal, spelled

KINDS = (
    "dense 3x3", "1x1", "depthwise", "grouped", "dilated", "thin", "1-D dense", "1-D depthwise",
    "3-D",
)  # fmt: skip
PASSES = ("forward", "input gradient", "kernel gradient")

#: A network's maps shrink as their channels grow: the usual side and channels of each stage.
STAGES = {
    1: [(8000, 32), (2000, 64), (500, 128), (200, 256), (60, 512)],
    2: [(112, 16), (56, 64), (28, 128), (14, 256), (7, 512)],
    3: [(32, 16), (16, 32), (8, 64), (6, 128)],
}
#: No layer has more multiply-adds, unless its batch is 1.
MOST_PRODUCTS = 10**9


@dataclass(frozen=True)
class Layer:
    kind: str
    #: That of the input, channels-last. Padding keeps its size.
    shape: tuple[int, ...]
    filters: int
    window: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1

    @property
    def settings(self) -> dict[str, int]:
        padding = self.window // 2 * self.dilation
        return {
            "stride": self.stride, "padding": padding, "dilation": self.dilation,
            "groups": self.groups,
        }  # fmt: skip

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return (*[self.window] * (len(self.shape) - 2), self.shape[-1] // self.groups, self.filters)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (self.shape[0], *[-(-n // self.stride) for n in self.shape[1:-1]], self.filters)

    def __str__(self) -> str:
        unusual = [f", {k} {n}" for k, n in self.settings.items() if n > 1 and k != "padding"]
        shape = spelled(self.shape)
        return f"{self.kind}, {shape} to {self.filters}, window {self.window}{''.join(unusual)}"


def draw(seed: int, each: int = 8) -> list[Layer]:
    """So many different layers of each kind."""
    rng, layers = random.Random(seed), []
    for count, kind in enumerate(KINDS, 1):
        while len(layers) < count * each:
            layer = _draw_layer(kind, rng)
            products = prod(layer.result_shape[:-1]) * prod(layer.kernel_shape)
            if layer not in layers and (products <= MOST_PRODUCTS or layer.shape[0] == 1):
                layers.append(layer)
    return layers


def _draw_layer(kind: str, rng: random.Random) -> Layer:
    rank = {"1-D": 1, "3-D": 3}.get(kind[:3], 2)
    side, channels = rng.choice(STAGES[rank][: 2 if kind == "thin" else None])
    side = round(side * rng.uniform(0.85, 1.16))
    channels = rng.choice([channels, channels, max(channels * 3 // 4 // 16 * 16, 16)])
    batch, stride = rng.choice([1, 2, 4, 8]), rng.choice([1, 1, 2])
    filters, window, dilation, groups = channels * stride, 3, 1, 1
    if kind == "1x1":
        filters, window = rng.choice([max(channels // 4, 16), channels, 4 * channels]), 1
    elif kind == "depthwise":
        filters, window, groups = channels, rng.choice([3, 3, 5, 7]), channels
    elif kind == "grouped":
        filters, groups = channels, channels // rng.choice([4, 8, 16][: 2 + (channels > 16)])
    elif kind == "dilated":
        filters, stride, dilation = channels, 1, rng.choice([2, 2, 4, 6, 12])
    elif kind == "thin":
        ends = [rng.choice([1, 3]), rng.choice([16, 32, 64])]
        channels, filters = rng.sample(ends, 2)
        window = rng.choice([3, 3, 5, 7])
    elif kind == "1-D dense":
        window = rng.choice([3, 5, 7, 9])
    elif kind == "1-D depthwise":
        filters, window, groups = channels, rng.choice([3, 7, 15, 31]), channels
    return Layer(kind, (batch, *[side] * rank, channels), filters, window, stride, dilation, groups)


def contest(layer: Layer, which: str) -> Contest:
    """One of `PASSES` on NumPy arrays, beside PyTorch."""
    x, kernel = normal(*layer.shape), normal(*layer.kernel_shape)
    # Reversed, or equal shapes would make it equal `x`.
    grad, settings = normal(*layer.result_shape)[..., ::-1].copy(), layer.settings
    if which == "forward":
        ours, theirs = partial(tr.conv, x, kernel), peer(TORCH).conv(x, kernel, **settings)
    else:
        of_input = which == "input gradient"
        theirs = peer(TORCH).conv_gradient(x, kernel, grad, of_input, **settings)
        if of_input:
            ours = partial(tr.conv_transpose, grad, kernel, output_size=layer.shape[1:-1])
        else:
            ours = partial(tr.conv_kernel_grad, x, grad, layer.window)
    return Contest(Runner(partial(ours, layout=LAST, **settings)), theirs)
