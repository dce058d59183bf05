"""Read and denoise handwritten digits with a Bayesian network, drawing a kernel for each example.

    pip install ".[examples,torch]"
    python examples/bayesian_conv.py [--epochs N]

Each kernel has a Gaussian posterior, fitted by variational inference. One draw shared by a batch
would give all its examples the same error; a draw for each lets those errors average out. In
Transom that is one call, with a leading N in `kernel_layout`.

The data are the 8x8 digits of the UCI Machine Learning Repository (E. Alpaydin and C. Kaynak),
which come with scikit-learn.
"""

import argparse
import math
import sys

import transom as tr

try:
    import torch
    from sklearn.datasets import load_digits
    from torch.nn import functional
except ModuleNotFoundError as error:
    sys.exit(f'This example needs {error.name}. In the repository: pip install ".[examples,torch]"')

FEATURES = 16
BATCH = 64
#: The standard deviations of the added noise, of a pixel's likelihood and of the prior.
NOISE, PIXEL_SCALE, PRIOR_SCALE = 0.2, 0.5, 1.0
SETTINGS = {"layout": "NCHW", "kernel_layout": "NOIHW", "stride": 2, "padding": "same"}


class BayesianConvolution(torch.nn.Module):
    """`tr.conv` or `tr.conv_transpose`, whose weights are independent Gaussians."""

    def __init__(self, convolve, in_channels, out_channels, window=4):
        super().__init__()
        shape = (out_channels, in_channels, window, window)
        self.convolve = convolve
        self.mean = torch.nn.Parameter(torch.randn(shape) / math.sqrt(math.prod(shape[1:])))
        self.log_scale = torch.nn.Parameter(torch.full(shape, -3.0))
        self.bias = torch.nn.Parameter(torch.zeros(out_channels))

    def forward(self, x):
        kernels = self.mean + self.log_scale.exp() * torch.randn(len(x), *self.mean.shape)
        return self.convolve(x, kernels, bias=self.bias, **SETTINGS)

    def divergence(self):
        """The Kullback-Leibler divergence of the posterior from the prior."""
        posterior = torch.distributions.Normal(self.mean, self.log_scale.exp())
        prior = torch.distributions.Normal(0.0, PRIOR_SCALE)
        return torch.distributions.kl_divergence(posterior, prior).sum()


class Network(torch.nn.Module):
    """From a noisy image to the logits of its digit, and to the image without the noise."""

    def __init__(self):
        super().__init__()
        self.encode = BayesianConvolution(tr.conv, 1, FEATURES)
        self.decode = BayesianConvolution(tr.conv_transpose, FEATURES, 1)
        self.classify = torch.nn.Linear(FEATURES * 4 * 4, 10)

    def forward(self, noisy):
        features = self.encode(noisy).relu()
        return self.classify(features.flatten(1)), self.decode(features).sigmoid()


def digits():
    """Images in [0, 1] and their labels: four fifths to train on, then the rest."""
    data = load_digits()
    images = torch.tensor(data.images[:, None] / 16, dtype=torch.float32)
    labels = torch.tensor(data.target)
    held_out = torch.arange(len(labels)) % 5 == 0
    return (images[~held_out], labels[~held_out]), (images[held_out], labels[held_out])


def add_noise(images):
    return images + NOISE * torch.randn_like(images)


def train(network, images, labels, epochs):
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for epoch in range(1, epochs + 1):
        total = 0.0
        for batch in torch.randperm(len(images)).split(BATCH):
            logits, cleaned = network(add_noise(images[batch]))
            pixels = (cleaned - images[batch]).square().sum((1, 2, 3)).mean() / (2 * PIXEL_SCALE**2)
            divergence = (network.encode.divergence() + network.decode.divergence()) / len(images)
            loss = functional.cross_entropy(logits, labels[batch]) + pixels + divergence
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        print(f"epoch {epoch:2}  loss {total / len(images):.3f}")


@torch.no_grad()
def evaluate(network, images, labels, draws=16):
    """Average over draws of the kernels. How far those disagree is the network's own doubt."""
    noisy = add_noise(images)
    logits, cleaned = map(torch.stack, zip(*[network(noisy) for _ in range(draws)]))
    chances = logits.softmax(-1)
    right = chances.mean(0).argmax(-1) == labels
    doubt = chances.var(0).sum(-1).sqrt()
    return {
        "accuracy": right.float().mean().item(),
        "pixel error before": functional.mse_loss(noisy, images).sqrt().item(),
        "pixel error after": functional.mse_loss(cleaned.mean(0), images).sqrt().item(),
        "doubt where right": doubt[right].mean().item(),
        "doubt where wrong": doubt[~right].mean().item(),
    }


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20, help="passes over the data (default 20)")
    epochs = parser.parse_args(argv).epochs
    if epochs < 1:
        parser.error(f"--epochs {epochs} would train nothing. Use 1 or more.")
    torch.manual_seed(0)
    training, held_out = digits()
    network = Network()
    train(network, *training, epochs)
    scores = evaluate(network, *held_out)
    print(f"\nOn {len(held_out[1])} held-out digits, with noise:")
    for name, score in scores.items():
        print(f"  {name:20}{score:.3f}")
    return scores


if __name__ == "__main__":
    main()
