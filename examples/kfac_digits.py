"""Train a small convolutional network on digits with K-FAC, SGD and Adam, and plot all three.

    pip install ".[examples,torch]"
    python examples/kfac_digits.py [--steps 200] [--no-pool] [--output kfac-digits.png]

Each optimiser gets the same start and the same batches. K-FAC keeps its defaults, at a rate of
0.03. SGD and Adam try twelve settings each, and the one with the lowest training loss over the last
quarter of its run is plotted.
"""

import argparse
import itertools
import math
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from digits_network import evaluate, load, network

try:
    import torch
    from matplotlib.figure import Figure
    from torch.utils.data import TensorDataset
    from tqdm import tqdm
except ModuleNotFoundError as error:
    sys.exit(f'This example needs {error.name}. In the repository: pip install ".[examples,torch]"')

from transom.curvature.torch import KFAC

BATCH, MEASURE_EVERY = 100, 10
#: What makes each optimiser from a model, and the settings to try.
OPTIMIZERS = {
    "SGD": (
        lambda model, **settings: torch.optim.SGD(model.parameters(), **settings),
        {"lr": (0.1, 0.2, 0.4, 0.8), "momentum": (0.8, 0.9, 0.95)},
    ),
    "Adam": (
        lambda model, lr, beta2: torch.optim.Adam(model.parameters(), lr, (0.9, beta2)),
        {"lr": (0.01, 0.02, 0.04, 0.08), "beta2": (0.9, 0.99, 0.999)},
    ),
    "K-FAC": (KFAC, {"lr": (0.03,)}),
}


class Run(NamedTuple):
    title: str
    model: torch.nn.Module
    #: Rows of steps taken, seconds spent on them, and loss on the whole training set.
    history: np.ndarray

    @property
    def late_loss(self) -> float:
        return self.history[len(self.history) * 3 // 4 :, 2].mean()


def train(name: str, settings: dict, data: TensorDataset, steps: int, pooled: bool) -> Run:
    """Train a new network. A run that has diverged has an infinite loss."""
    model, generator = network(pooled), torch.Generator().manual_seed(1)
    optimizer, seconds = OPTIMIZERS[name][0](model, **settings), 0.0
    history = [(0, seconds, evaluate(model, data)[0])]
    for step in range(1, steps + 1):
        images, labels = data[torch.randperm(len(data), generator=generator)[:BATCH]]
        start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        seconds += time.perf_counter() - start
        if step % MEASURE_EVERY == 0 or step == steps:
            loss = evaluate(model, data)[0]
            history.append((step, seconds, loss if math.isfinite(loss) else math.inf))
    title = ", ".join([name, *[f"{key} {value:g}" for key, value in settings.items()]])
    return Run(title, model, np.array(history))


def tune(name: str, data: TensorDataset, steps: int, pooled: bool) -> Run:
    choices = OPTIMIZERS[name][1]
    grid = [dict(zip(choices, values)) for values in itertools.product(*choices.values())]
    train(name, grid[0], data, 1, pooled)  # Loads all code before any clock runs.
    runs = [train(name, each, data, steps, pooled) for each in tqdm(grid, name, unit="run")]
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
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=120)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200, help="of each run (default: 200)")
    parser.add_argument("--no-pool", action="store_true", help="leave out the global pooling")
    parser.add_argument("--output", type=Path, default=Path("kfac-digits.png"), help="the plot")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps {options.steps} trains nothing. Pass at least 1.")
    if not options.output.parent.is_dir() or options.output.suffix not in (".png", ".svg", ".pdf"):
        parser.error(
            f"--output {options.output} must be a .png, .svg or .pdf in an existing folder."
        )

    training, test = load()
    runs = [tune(name, training, options.steps, not options.no_pool) for name in OPTIMIZERS]
    for run in runs:
        _, seconds, loss = run.history[-1]
        accuracy = evaluate(run.model, test)[1]
        print(f"{run.title}: loss {loss:.2g} in {seconds:.2f} s, test accuracy {accuracy:.1%}")
    plot(runs, options.output)
    print(f"Plot: {options.output}")


if __name__ == "__main__":
    main()
