"""Train on handwritten digits with differential privacy, by Opacus's DP-SGD with ghost clipping.

    pip install ".[examples,opacus]"
    python examples/private_gradients.py [--steps 200] [--clip 1] [--noise 1]

No example's own gradient is stored. Transom gives their norms for the convolutions, and Opacus
samples the batches, clips, adds the noise and keeps the account.

The noise here is seeded. Real secrets need `PrivacyEngine(secure_mode=True)`.
"""

import argparse
import itertools
import math
import sys
import warnings

from digits_network import evaluate, load, network

try:
    import torch
    from opacus import PrivacyEngine
except ModuleNotFoundError as error:
    sys.exit(
        f'This example needs {error.name}. In the repository: pip install ".[examples,opacus]"'
    )

from transom import curvature

#: The mean size of a batch, and the learning rate at a clipping norm of 1.
BATCH, RATE = 150, 0.5
#: The chance with which the guarantee may fail.
DELTA = 1e-5


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200, help="(default: 200)")
    parser.add_argument("--clip", type=float, default=1, help="the largest norm (default: 1)")
    parser.add_argument("--noise", type=float, default=1, help="in clipping norms (default: 1)")
    options = parser.parse_args(arguments)
    if not (options.steps > 0 and 0 < options.clip < math.inf and 0 <= options.noise < math.inf):
        parser.error("--steps and --clip must be positive, and --noise must not be negative.")
    # PyTorch remarks on Opacus's hook on the first layer, whose input needs no gradient.
    warnings.filterwarnings("ignore", "Full backward hook")

    curvature.opacus.register()
    (training, test), model = load(), network(pooled=False)
    engine = PrivacyEngine(accountant="rdp")
    model, optimizer, criterion, loader = engine.make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), RATE / options.clip),
        criterion=torch.nn.CrossEntropyLoss(),
        data_loader=torch.utils.data.DataLoader(training, BATCH),
        noise_multiplier=options.noise,
        max_grad_norm=options.clip,
        grad_sample_mode="ghost",
    )
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for step, (images, labels) in zip(range(1, options.steps + 1), batches):
        optimizer.zero_grad()
        criterion(model(images), labels).backward()
        optimizer.step()
        if step % 25 == 0 or step == options.steps:
            norms = model.per_sample_gradient_norms
            print(
                f"step {step:4}: epsilon {engine.get_epsilon(DELTA):5.2f}, "
                f"median norm {norms.median():5.2f}, "
                f"{(norms > options.clip).float().mean():4.0%} clipped, "
                f"test accuracy {evaluate(model, test)[1]:.1%}"
            )


if __name__ == "__main__":
    main()
