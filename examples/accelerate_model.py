"""Accelerate a pretrained ResNet-50 with one line, and show what each of its layers gained.

    pip install ".[examples,torch]" transformers
    python examples/accelerate_model.py [--batch 8]

The first run downloads the weights (100 MB) from the Hugging Face Hub and compiles the kernels.
"""

import argparse
import copy
import sys
import time
from collections import defaultdict
from statistics import median
from typing import Any

import transom as tr

try:
    import torch
    from torch import nn
    from transformers import AutoModelForImageClassification
except ModuleNotFoundError as error:
    sys.exit(f'This example needs {error.name}: pip install ".[examples,torch]" transformers')

MODEL = "microsoft/resnet-50"
ROUNDS = 7


class Stopwatch:
    """Times a model and each of its convolutions and pools, where they run inside it."""

    def __init__(self, model: nn.Module) -> None:
        self.times: dict[str, list[float]] = defaultdict(list)
        self.inputs: dict[str, torch.Tensor] = {}
        for name, module in model.named_modules():
            if module is model or isinstance(module, nn.Conv2d | nn.MaxPool2d):
                self._watch(name, module)

    def _watch(self, name: str, module: nn.Module) -> None:
        def start(_: nn.Module, inputs: Any) -> None:
            self.inputs[name] = inputs[0]
            self.times[name].append(time.perf_counter())

        def stop(*_: Any) -> None:
            self.times[name][-1] = time.perf_counter() - self.times[name][-1]

        module.register_forward_pre_hook(start)
        module.register_forward_hook(stop)

    def milliseconds(self, name: str) -> float:
        return 1e3 * median(self.times[name][1:])  # The first round warms up.


def what_runs(layer: Any, x: torch.Tensor) -> str:
    settings = {name: getattr(layer, name) for name in ("stride", "padding", "dilation")}
    op = "conv" if isinstance(layer, nn.Conv2d) else "max_pool"
    if op == "conv":
        settings |= {"filters": layer.out_channels, "groups": layer.groups}
    found = tr.explain(op, x.shape, layer.kernel_size, layout="NCHW", like=x, **settings).algorithm
    return found if found.startswith("Transom") else "PyTorch's own"


def compare(plain: nn.Module, x: torch.Tensor, rounds: int = ROUNDS) -> None:
    fast = tr.accelerate(copy.deepcopy(plain))  # Without the copy, this is the whole change.
    before, after = Stopwatch(plain), Stopwatch(fast)
    with torch.inference_mode():
        for _ in range(1 + rounds):
            expected, found = plain(x).logits, fast(x).logits
        print(f"{'layer':<48}{'before':>9}{'after':>9}{'gain':>7}  what runs")
        for name, layer in [*plain.named_modules()][1:] + [("", plain)]:
            if name in before.times:
                old, new = before.milliseconds(name), after.milliseconds(name)
                runs = what_runs(layer, before.inputs[name]) if name else ""
                label = name[-46:] or "the whole model"
                print(f"{label:<48}{old:6.2f} ms{new:6.2f} ms{old / new:6.1f}x  {runs}")
    print(f"The logits differ by at most {(found - expected).abs().max():.1e}.")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Accelerate ResNet-50, and time its layers.")
    parser.add_argument("--batch", type=int, default=1, help="images at a time (default: 1)")
    batch = parser.parse_args(arguments).batch
    if batch < 1:
        parser.error("--batch must be at least 1")
    try:
        model = AutoModelForImageClassification.from_pretrained(MODEL)
    except OSError as error:
        sys.exit(f"Cannot download {MODEL} from the Hugging Face Hub: {error}")
    print("Timing; the first run ever also compiles the kernels.", file=sys.stderr)
    compare(model.eval(), torch.randn(batch, 3, 224, 224))


if __name__ == "__main__":
    main()
