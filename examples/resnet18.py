"""Classify a photograph with a pretrained ResNet-18, computed by NumPy and Transom alone.

    pip install ".[examples]"
    python examples/resnet18.py [PHOTO]

The first run downloads the weights (47 MB) from the Hugging Face Hub and compiles the kernels.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import transom as tr

try:
    import skimage.data
    from huggingface_hub import hf_hub_download
    from PIL import Image, ImageOps
    from safetensors.numpy import load_file
except ModuleNotFoundError as error:
    sys.exit(f'This example needs {error.name}. In the repository: pip install ".[examples]"')

MODEL = "timm/resnet18.a1_in1k"
# That repository has no class names; this one lists the same 1000 ImageNet classes.
NAMES_FROM = "microsoft/resnet-50"

# How the model's own configuration prepares a photograph.
SIDE, CROP = 224, 0.95
MEAN = np.array([0.485, 0.456, 0.406], "float32")
DEVIATION = np.array([0.229, 0.224, 0.225], "float32")

Weights = dict[str, np.ndarray]


def conv_norm(
    weights: Weights, conv: str, norm: str, stride: int = 1, activation: str | None = "relu"
) -> Callable[..., np.ndarray]:
    """Prepare a convolution, with the batch norm after it folded into its kernel and bias."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale  # OIHW to HWIO
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    # Not "same": at stride 2 that pads the high side more, and PyTorch pads both alike.
    settings = {"layout": "NHWC", "stride": stride, "padding": len(kernel) // 2}
    return tr.prepare(tr.conv, kernel, bias=bias, activation=activation, **settings)


class Block:
    """Two convolutions, added to their input."""

    def __init__(self, weights: Weights, name: str) -> None:
        shrinks = f"{name}.downsample.0.weight" in weights
        self.first = conv_norm(weights, f"{name}.conv1", f"{name}.bn1", stride=2 if shrinks else 1)
        self.second = conv_norm(weights, f"{name}.conv2", f"{name}.bn2")
        self.shortcut = None
        if shrinks:
            names = f"{name}.downsample.0", f"{name}.downsample.1"
            self.shortcut = conv_norm(weights, *names, stride=2, activation=None)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.second(self.first(x), residual=self.shortcut(x) if self.shortcut else x)


class ResNet18:
    """Maps normalised NHWC images to 1000 logits each."""

    def __init__(self, weights: Weights) -> None:
        self.stem = conv_norm(weights, "conv1", "bn1", stride=2)
        self.blocks = [Block(weights, f"layer{i}.{j}") for i in (1, 2, 3, 4) for j in (0, 1)]
        self.head, self.head_bias = weights["fc.weight"], weights["fc.bias"]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        x = tr.max_pool(self.stem(images), 3, layout="NHWC", stride=2, padding=1)
        for block in self.blocks:
            x = block(x)
        features = tr.adaptive_avg_pool(x, 1, layout="NHWC")[:, 0, 0]
        # Not `@`: it wakes BLAS's threads, which then spin on the cores that Transom needs next.
        return np.einsum("nc,kc->nk", features, self.head) + self.head_bias


def download_weights() -> Weights:
    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def download_class_names() -> dict[int, str]:
    """Return the names by class number, or none if they cannot be fetched."""
    try:
        config = json.loads(Path(hf_hub_download(NAMES_FROM, "config.json")).read_bytes())
    except OSError:
        print(f"Could not fetch the class names from {NAMES_FROM}.", file=sys.stderr)
        return {}
    return {int(number): name for number, name in config["id2label"].items()}


def read_photo(path: Path | None) -> Image.Image:
    """Open a photograph upright and in RGB; by default, scikit-image's cat."""
    if path is None:
        return Image.fromarray(skimage.data.chelsea())
    with Image.open(path) as opened:
        photo = ImageOps.exif_transpose(opened)
    if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white.
        photo = Image.fromarray((np.asarray(photo) >> 8).astype("uint8"))
    return photo.convert("RGB")


def prepare(photo: Image.Image) -> np.ndarray:
    """Scale the central square to the network's input, as a normalised batch of one."""
    square = ImageOps.fit(photo, (int(SIDE / CROP),) * 2, Image.Resampling.BICUBIC)
    start = (square.width - SIDE) // 2
    pixels = np.asarray(square, "float32")[start : start + SIDE, start : start + SIDE]
    return (pixels[None] / 255 - MEAN) / DEVIATION


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Classify a photograph with ResNet-18.")
    parser.add_argument("photo", nargs="?", type=Path, help="default: scikit-image's cat")
    path = parser.parse_args(arguments).photo
    try:
        images = prepare(read_photo(path))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        sys.exit(f"Cannot read {path} as a photograph: {error}")
    try:
        network = ResNet18(download_weights())
    except OSError as error:
        sys.exit(f"Cannot download {MODEL} from the Hugging Face Hub: {error}")
    names = download_class_names()

    print("Warming up; the first run ever also compiles the kernels.", file=sys.stderr)
    network(images)
    start = time.perf_counter()
    logits = network(images)[0]
    elapsed = time.perf_counter() - start

    odds = np.exp(logits - logits.max())
    for number in np.argsort(-logits)[:5]:
        print(f"{odds[number] / odds.sum():6.1%}  {names.get(number, f'class {number}')}")
    print(f"ResNet-18 took {1e3 * elapsed:.0f} ms.")


if __name__ == "__main__":
    main()
