"""A small convolutional network for scikit-learn's 8x8 digits, with its backward pass in NumPy.

`kfac_digits.py` and `private_gradients.py` train it. The data are E. Alpaydin and C. Kaynak's
Optical Recognition of Handwritten Digits, from the UCI Machine Learning Repository.
"""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import transom as tr

try:
    from sklearn.datasets import load_digits
except ModuleNotFoundError:
    sys.exit('This example needs scikit-learn. In the repository: pip install ".[examples]"')

TRAINING_IMAGES = 1500


class Data(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


def load() -> tuple[Data, Data]:
    """Return the training set and the test set."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = (digits.images[..., None] / 8 - 1).astype("float32")
    train, test = np.split(order, [TRAINING_IMAGES])
    return Data(images[train], digits.target[train]), Data(images[test], digits.target[test])


@dataclass
class Layer:
    kernel: np.ndarray
    bias: np.ndarray
    #: The arguments that the convolution, its adjoints and its curvature all share.
    settings: dict[str, Any]

    @property
    def window(self) -> tuple[int, ...]:
        return self.kernel.shape[:2]

    def gradients(self, x: np.ndarray, grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel's and the bias's gradients, summed over the examples."""
        return tr.conv_kernel_grad(x, grad, self.window, **self.settings), grad.sum((0, 1, 2))


class Network:
    """Three convolutions with ReLUs between. The last covers the image, so it is a dense layer."""

    def __init__(self, rng: np.random.Generator) -> None:
        def layer(side: int, inputs: int, outputs: int, **settings: Any) -> Layer:
            kernel = rng.standard_normal((side, side, inputs, outputs), "float32")
            kernel *= (2 / (side * side * inputs)) ** 0.5
            return Layer(kernel, np.zeros(outputs, "float32"), {"layout": "NHWC", **settings})

        self.layers = [
            layer(3, 1, 8, padding=1),
            layer(3, 8, 16, stride=2, padding=1),
            layer(4, 16, 10),
        ]

    def forward(self, x: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return each layer's input, and the classes' log-probabilities."""
        inputs = []
        for layer in self.layers:
            inputs.append(np.maximum(x, 0) if inputs else x)
            x = tr.conv(inputs[-1], layer.kernel, bias=layer.bias, **layer.settings)
        logits = x.reshape(len(x), 10)
        logits = logits - logits.max(1, keepdims=True)
        return inputs, logits - np.log(np.exp(logits).sum(1, keepdims=True))

    def backward(
        self, inputs: list[np.ndarray], log_probabilities: np.ndarray, labels: np.ndarray
    ) -> list[np.ndarray]:
        """Return the gradient of each example's own loss at each layer's output."""
        grad = np.exp(log_probabilities) - np.eye(10, dtype="float32")[labels]
        grads = [grad[:, None, None]]
        for layer, x in zip(self.layers[:0:-1], inputs[:0:-1]):
            size = x.shape[1:3]
            grad = tr.conv_transpose(grads[0], layer.kernel, output_size=size, **layer.settings)
            grads.insert(0, grad * (x > 0))
        return grads

    def evaluate(self, data: Data) -> tuple[float, float]:
        """Return the mean loss and the accuracy."""
        _, log_probabilities = self.forward(data.images)
        loss = -log_probabilities[np.arange(len(data.labels)), data.labels].mean()
        return float(loss), float((log_probabilities.argmax(1) == data.labels).mean())
