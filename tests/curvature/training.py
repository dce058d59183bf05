"""A small model and its batches, for the tests of `KFAC` and for the processes that they start."""

import numpy as np
import torch
from torch import nn


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng([seed, *shape]).standard_normal(shape))


def seeded(model):
    """The model in double precision, with weights that depend on no generator of PyTorch's."""
    for i, p in enumerate(model.double().parameters()):
        p.data = normal(*p.shape, seed=i) * 0.3
    return model


def network():
    convolution = nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.Tanh()
    return seeded(nn.Sequential(*convolution, nn.Flatten(2), nn.Linear(16, 3), nn.Flatten()))


def batch(seed, size=8):
    return normal(size, 2, 4, 4, seed=seed), torch.arange(size) * (seed + 1) % 12


def backward(model, x, labels, share=1):
    x = x.to(next(model.parameters()).dtype)
    (nn.functional.cross_entropy(model(x), labels) * share).backward()


def train(model, optimizer, seeds):
    for seed in seeds:
        optimizer.zero_grad()
        backward(model, *batch(seed))
        optimizer.step()
    return model.state_dict()
