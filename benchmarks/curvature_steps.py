"""Whole training steps of a small network: private ones in Opacus, and those of `KFAC`."""

import warnings
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from opacus import PrivacyEngine
from opacus.grad_sample.conv import compute_conv_grad_sample
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from transom import curvature
from transom.curvature.torch import KFAC
from transom.curvature.torch_layers import Layer

from .peers.pytorch import tensor
from .rows import Contest, Runner, normal

BATCH, SIDE = 64, 32
CHANNELS = (3, 32, 32, 64, 64, 128, 128)
LABELS = torch.arange(BATCH) % 10


def network() -> tuple[nn.Module, torch.Tensor]:
    """Six 3x3 convolutions, with a pool after every other, and a batch for them."""
    torch.manual_seed(0)
    model = nn.Sequential()
    for i, pair in enumerate(pairwise(CHANNELS)):
        model.extend([nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), *[nn.AvgPool2d(2)] * (i % 2)])
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(CHANNELS[-1], 10)])
    return model, tensor(normal(BATCH, SIDE, SIDE, CHANNELS[0]), "channels-first")


def runner(model: nn.Module, optimizer, criterion: Callable, x: torch.Tensor) -> Runner:
    """One step. What is checked is how far the first has moved the weights."""

    def weights() -> np.ndarray:
        return torch.cat([p.detach().flatten() for p in model.parameters()]).numpy()

    def step() -> None:
        optimizer.zero_grad()
        criterion(model(x), LABELS).backward()
        optimizer.step()

    before = weights()
    return Runner(step, lambda _: weights() - before)


def private(mode: str, ours: bool) -> Runner:
    warnings.filterwarnings("ignore", "Secure RNG|Full backward hook")
    (model, x), criterion = network(), nn.CrossEntropyLoss()
    model, optimizer, *rest = PrivacyEngine().make_private(
        module=model, optimizer=torch.optim.SGD(model.parameters(), 0.1), criterion=criterion,
        data_loader=DataLoader(TensorDataset(x), BATCH), noise_multiplier=0.01, max_grad_norm=1,
        grad_sample_mode=mode, noise_generator=torch.Generator().manual_seed(0),
    )  # fmt: skip
    curvature.opacus.register()
    if not ours:  # `register` changes the tables of a class, and this instance gets the old back.
        model.GRAD_SAMPLERS = model.GRAD_SAMPLERS | {nn.Conv2d: compute_conv_grad_sample}
        if mode == "ghost":
            model.NORM_SAMPLERS = {nn.Linear: model.NORM_SAMPLERS[nn.Linear]}
    return runner(model, optimizer, rest[0] if mode == "ghost" else criterion, x)


def private_step(mode: str) -> Contest:
    peers = {f"Opacus ({own})": private(own, False) for own in ("hooks", "ghost")}
    return Contest(private(mode, True), peers, tolerance=1e-2)


class Unfolded(Layer):
    """A convolution whose factors come from `F.unfold` and plain matrix products."""

    def input_factor(self, x: torch.Tensor) -> torch.Tensor:
        columns = functional.unfold(x, self.module.kernel_size, padding=self.module.padding)
        factor = self._products(columns) / (len(x) * columns.shape[2])
        # The bias's row is filled in afterwards, which saves a copy of the patches.
        factor = functional.pad(factor, (0, 1, 0, 1), value=1)
        factor[-1, :-1] = factor[:-1, -1] = columns.mean((0, 2))
        return factor[None]

    def output_factor(self, grad: torch.Tensor) -> torch.Tensor:
        return self._products(grad.flatten(2))[None] / len(grad)

    @staticmethod
    def _products(columns: torch.Tensor) -> torch.Tensor:
        """Of (examples, D, positions). Either the patches or the products are copied: the fewer."""
        if columns.shape[1] < columns.shape[2]:
            return (columns @ columns.mT).sum(0)
        columns = columns.transpose(0, 1).flatten(1)
        return columns @ columns.T


def kfac(unfolded: bool) -> Runner:
    model, x = network()
    # Only the first step decomposes, and that one is not timed.
    optimizer = KFAC(model, 0.03, decompose_every=10**9)
    for recorder in optimizer._recorders.values() if unfolded else ():
        if isinstance(recorder.layer.module, nn.Conv2d):
            recorder.layer = Unfolded(**vars(recorder.layer))
    return runner(model, optimizer, functional.cross_entropy, x)


def kfac_step() -> Contest:
    return Contest(kfac(False), {"F.unfold": kfac(True)}, tolerance=1e-2)
