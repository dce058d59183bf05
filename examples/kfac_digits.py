"""Train a small convolutional network on handwritten digits with K-FAC and with SGD, and plot both.

    pip install ".[examples]"
    python examples/kfac_digits.py [--steps 200] [--output kfac-digits.png]

Each optimizer gets the same start, the same batches and nine settings to try. The one with the
lowest training loss over the last quarter of its run is plotted.
"""

import argparse
import itertools
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from digits_network import Data, Network, load

from transom import curvature

try:
    from matplotlib.figure import Figure
    from threadpoolctl import threadpool_limits
    from tqdm import tqdm
except ModuleNotFoundError as error:
    sys.exit(f'This example needs {error.name}. In the repository: pip install ".[examples]"')

BATCH = 100
#: Steps between two measurements of the loss, between two updates of the factors, and between two
#: decompositions.
MEASURE_EVERY, FACTORS_EVERY, DECOMPOSE_EVERY = 10, 5, 20


class Sgd:
    name = "SGD with momentum"
    grid = {"rate": (0.1, 0.2, 0.4), "momentum": (0.7, 0.8, 0.9)}  # noqa: RUF012

    def __init__(self, network: Network, rate: float, momentum: float) -> None:
        self.network, self.rate, self.momentum = network, rate, momentum
        self.weights = [array for layer in network.layers for array in (layer.kernel, layer.bias)]
        self.velocities = [np.zeros_like(array) for array in self.weights]

    def step(self, images: np.ndarray, labels: np.ndarray) -> None:
        inputs, log_probabilities = self.network.forward(images)
        grads = self.network.backward(inputs, log_probabilities, labels)
        layers = zip(self.network.layers, inputs, grads)
        gradients = [layer.gradients(x, grad / len(x)) for layer, x, grad in layers]
        directions = itertools.chain(*self.directions(gradients, inputs, log_probabilities))
        for weights, velocity, direction in zip(self.weights, self.velocities, directions):
            velocity *= self.momentum
            velocity += direction
            weights -= self.rate * velocity

    def directions(self, gradients: list, inputs: list, log_probabilities: np.ndarray) -> list:
        """Return the way uphill for each layer's kernel and bias."""
        return gradients


class Kfac(Sgd):
    """The same steps, along the preconditioned gradient."""

    name = "K-FAC"
    grid = {"rate": (0.002, 0.005, 0.012), "damping": (3e-4, 1e-3, 3e-3)}  # noqa: RUF012

    def __init__(self, network: Network, rate: float, damping: float) -> None:
        super().__init__(network, rate, momentum=0.9)
        self.damping, self.steps, self.rng = damping, 0, np.random.default_rng(2)
        self.factors = [[curvature.RunningFactor(0.9) for _ in "AG"] for _ in network.layers]

    def directions(self, gradients: list, inputs: list, log_probabilities: np.ndarray) -> list:
        if self.steps % FACTORS_EVERY == 0:
            self.update_factors(inputs, log_probabilities)
        if self.steps % DECOMPOSE_EVERY == 0:
            self.decomposed = [[curvature.decompose(f) for f in pair] for pair in self.factors]
        self.steps += 1
        return [
            curvature.precondition(
                kernel, *pair, kernel_layout="HWIO", damping=self.damping, bias_grad=bias
            )
            for (kernel, bias), pair in zip(gradients, self.decomposed)
        ]

    def update_factors(self, inputs: list, log_probabilities: np.ndarray) -> None:
        # The Fisher matrix takes its labels from the model, not from the data.
        drawn = (log_probabilities + self.rng.gumbel(size=log_probabilities.shape)).argmax(1)
        grads = self.network.backward(inputs, log_probabilities, drawn)
        for layer, x, grad, (a, g) in zip(self.network.layers, inputs, grads, self.factors):
            a.update(curvature.input_factor(x, layer.window, bias=True, **layer.settings))
            g.update(curvature.output_factor(grad, layout="NHWC"))


class Run(NamedTuple):
    title: str
    network: Network
    #: Rows of steps taken, seconds spent on them, and loss on the whole training set.
    history: np.ndarray

    @property
    def late_loss(self) -> float:
        return self.history[len(self.history) * 3 // 4 :, 2].mean()


def train(kind: type[Sgd], settings: dict[str, float], data: Data, steps: int) -> Run:
    """Train a new network. A run that diverges ends there, with an infinite loss."""
    network, rng = Network(np.random.default_rng(0)), np.random.default_rng(1)
    optimizer, seconds = kind(network, **settings), 0.0
    history = [(0, seconds, network.evaluate(data)[0])]
    for step in range(1, steps + 1):
        chosen = rng.choice(len(data.labels), BATCH, replace=False)
        start = time.perf_counter()
        optimizer.step(data.images[chosen], data.labels[chosen])
        seconds += time.perf_counter() - start
        if not all(np.abs(weights).max() < 1e3 for weights in optimizer.weights):
            history.append((step, seconds, np.inf))
            break
        if step % MEASURE_EVERY == 0 or step == steps:
            history.append((step, seconds, network.evaluate(data)[0]))
    title = ", ".join([kind.name, *[f"{name} {value:g}" for name, value in settings.items()]])
    return Run(title, network, np.array(history))


def tune(kind: type[Sgd], data: Data, steps: int) -> Run:
    grid = [dict(zip(kind.grid, values)) for values in itertools.product(*kind.grid.values())]
    train(kind, grid[0], data, 1)  # Compiles the kernels before any clock runs.
    runs = [train(kind, settings, data, steps) for settings in tqdm(grid, kind.name, unit="run")]
    return min(runs, key=lambda run: run.late_loss)


def plot(runs: list[Run], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for column, (panel, unit) in enumerate(zip(panels, ("steps", "seconds of training"))):
        for run in runs:
            panel.semilogy(run.history[:, column], run.history[:, 2], label=run.title)
        panel.set_xlabel(unit)
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("training loss")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=120)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200, help="of each run (default: 200)")
    parser.add_argument("--output", type=Path, default=Path("kfac-digits.png"), help="the plot")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps {options.steps} trains nothing. Pass at least 1.")
    if not options.output.parent.is_dir() or options.output.suffix not in (".png", ".svg", ".pdf"):
        parser.error(
            f"--output {options.output} must be a .png, .svg or .pdf in an existing folder."
        )

    training, test = load()
    # The matrices are small, and idle BLAS threads would spin on the cores that Transom's need.
    with threadpool_limits(1, "blas"):
        runs = [tune(kind, training, options.steps) for kind in (Sgd, Kfac)]
    for run in runs:
        _, seconds, loss = run.history[-1]
        accuracy = run.network.evaluate(test)[1]
        print(f"{run.title}: loss {loss:.2g} in {seconds:.2f} s, test accuracy {accuracy:.1%}")
    plot(runs, options.output)
    print(f"Plot: {options.output}")


if __name__ == "__main__":
    main()
