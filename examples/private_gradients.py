"""Train on handwritten digits with clipped and noised gradients, as DP-SGD does.

    pip install ".[examples]"
    python examples/private_gradients.py [--steps 200] [--clip 1] [--noise 1]

No example's own gradient is stored. Its norm gives a scale for its output gradients, and one
ordinary kernel gradient then sums the clipped gradients.

This shows the mechanism alone. A privacy guarantee also needs an accountant and secret noise.
"""

import argparse
import math

import numpy as np
from digits_network import Data, Network, load

from transom import curvature

#: The mean size of a batch, and the learning rate at a clipping norm of 1.
BATCH, RATE = 150, 0.5


def clipped_gradients(network: Network, batch: Data, clip: float) -> tuple[list, np.ndarray]:
    """Return each layer's sums of clipped gradients, and the examples' norms before clipping."""
    inputs, log_probabilities = network.forward(batch.images)
    grads = network.backward(inputs, log_probabilities, batch.labels)
    layers = list(zip(network.layers, inputs, grads))
    by_layer = [
        curvature.per_example_norms(x, grad, layer.window, bias=True, **layer.settings)
        for layer, x, grad in layers
    ]
    norms = np.linalg.norm(by_layer, axis=0)
    scales = (clip / np.maximum(norms, clip))[:, None, None, None]
    return [layer.gradients(x, grad * scales) for layer, x, grad in layers], norms


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200, help="(default: 200)")
    parser.add_argument("--clip", type=float, default=1, help="the largest norm (default: 1)")
    parser.add_argument("--noise", type=float, default=1, help="in clipping norms (default: 1)")
    options = parser.parse_args(arguments)
    if not (options.steps > 0 and 0 < options.clip < math.inf and 0 <= options.noise < math.inf):
        parser.error("--steps and --clip must be positive, and --noise must not be negative.")

    rng, (training, test) = np.random.default_rng(0), load()
    network = Network(rng)
    for step in range(1, options.steps + 1):
        # Each example joins by its own chance, as the usual privacy accounting assumes.
        chosen = rng.random(len(training.labels)) < BATCH / len(training.labels)
        batch = Data(training.images[chosen], training.labels[chosen])
        gradients, norms = clipped_gradients(network, batch, options.clip)
        for layer, pair in zip(network.layers, gradients):
            for weights, gradient in zip((layer.kernel, layer.bias), pair):
                noise = options.noise * rng.standard_normal(weights.shape)
                weights -= RATE / BATCH * (gradient / options.clip + noise)
        if step % 25 == 0 or step == options.steps:
            print(
                f"step {step:4}: median norm {np.median(norms):5.2f}, "
                f"{np.mean(norms > options.clip):4.0%} clipped, "
                f"test accuracy {network.evaluate(test)[1]:.1%}"
            )


if __name__ == "__main__":
    main()
