"""A small convolutional network for scikit-learn's 8x8 digits.

`kfac_digits.py` and `private_gradients.py` train it. The data are E. Alpaydin and C. Kaynak's
Optical Recognition of Handwritten Digits, from the UCI Machine Learning Repository.
"""

import sys

try:
    import torch
    from sklearn.datasets import load_digits
    from torch import nn
    from torch.utils.data import TensorDataset
except ModuleNotFoundError as error:
    sys.exit(f'This example needs {error.name}. In the repository: pip install ".[examples,torch]"')

TRAINING_IMAGES = 1500


def load() -> tuple[TensorDataset, TensorDataset]:
    """Return the training set and the test set."""
    digits = load_digits()
    images = torch.tensor(digits.images[:, None] / 8 - 1, dtype=torch.float32)
    labels = torch.tensor(digits.target)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    training, test = order[:TRAINING_IMAGES], order[TRAINING_IMAGES:]
    return tuple(TensorDataset(images[rows], labels[rows]) for rows in (training, test))


def network(pooled: bool) -> nn.Module:
    """Two convolutions, and a dense layer on their mean over the image or else on all of it."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1) if pooled else nn.Identity(),
        nn.Flatten(),
        nn.Linear(32 if pooled else 32 * 4 * 4, 10),
    )


@torch.no_grad()
def evaluate(model: nn.Module, data: TensorDataset) -> tuple[float, float]:
    """Return the mean loss and the accuracy."""
    images, labels = data.tensors
    logits = model(images)
    loss = nn.functional.cross_entropy(logits, labels)
    return loss.item(), (logits.argmax(1) == labels).float().mean().item()
