"""The demo's input: a float32 array of height x width x (1 or 3), with values in [0, 1]."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from transom.cli.errors import CommandError

if TYPE_CHECKING:
    from PIL.Image import Image

#: A larger photograph is shrunk: the demo holds several arrays of four times its size.
LONGEST_SIDE = 2048


def built_in(height: int = 480, width: int = 640) -> np.ndarray:
    """Draw a sky with a sun, hills, and a fanlight whose thin bars show what a filter does."""
    y, x = np.mgrid[:height, :width] / height
    image = np.array([0.15, 0.35, 0.75]) + y[..., None] * np.array([0.95, 0.45, -0.2])
    image[np.hypot(y - 0.17, x - 1.12) < 0.09] = 1.0, 0.92, 0.55
    image[y > 0.74 + 0.06 * np.sin(7 * x)] = 0.15, 0.45, 0.3

    up, across = 0.66 - y, x - 0.66
    radius, angle = np.hypot(up, across), np.arctan2(up, across)
    fan = (radius < 0.46) & (up > 0)
    panes = 0.6 + 0.4 * np.cos(np.floor(angle * 9 / np.pi)[..., None] * 0.9 + [0, 2.1, 4.2])
    image[fan] = panes[fan]
    spokes = radius * np.abs(np.sin(9 * angle)) < 0.04
    arches = np.abs(np.sin(np.pi * radius / 0.15)) < 0.15
    image[fan & (spokes | arches | (up < 0.015))] = 0.08

    floor = y > 0.88
    image[floor] = ((np.floor(x * 30) + np.floor(y * 30)) % 2)[floor, None]
    return np.clip(image, 0, 1).astype(np.float32)


def read(path: Path) -> np.ndarray:
    """Read the first frame of an image file, upright, with transparency shown on white."""
    name = repr(str(path))
    try:
        file = path.open("rb")
    except OSError as error:
        raise CommandError(
            f"cannot read {name}: {error.strerror}. Name an image file, or none for the test image."
        ) from error
    with file, warnings.catch_warnings():
        try:
            import PIL.Image
            import PIL.ImageOps
        except ImportError as error:
            raise CommandError(
                f"reading {name} needs Pillow, from the extra `images`. "
                'In Transom\'s folder, run: pip install ".[images]"'
            ) from error

        warnings.simplefilter("ignore")  # Pillow's remarks on metadata say nothing about pixels.
        try:
            opened = PIL.Image.open(file)
            return _to_array(PIL.ImageOps.exif_transpose(opened))
        except PIL.UnidentifiedImageError as error:
            raise CommandError(
                f"cannot read {name}: it is no image that Pillow knows. Try a PNG or JPEG file."
            ) from error
        except Exception as error:  # Pillow's decoders raise many types for a damaged file.
            raise CommandError(
                f"cannot read {name}: {str(error).rstrip('.')}. Try another image file."
            ) from error


def _to_array(image: Image) -> np.ndarray:
    import PIL.Image

    wide = image.mode[0] in "IF"
    if wide:
        image = PIL.Image.fromarray(_stretch(np.asarray(image, np.float64)))
    elif image.has_transparency_data:
        white = PIL.Image.new("RGBA", image.size, "white")
        shown = PIL.Image.alpha_composite(white, image.convert("RGBA"))
        image = shown.convert("L" if image.mode[0] in "1L" else "RGB")
    else:
        image = image.convert("L" if image.mode in ("1", "L") else "RGB")

    if max(image.size) > LONGEST_SIDE:
        factor = -(-max(image.size) // LONGEST_SIDE)
        print(f"Shrinking {image.width} x {image.height} by a factor of {factor} for the demo.")
        image = image.reduce(factor)
    return np.atleast_3d(np.asarray(image, np.float32) / (1 if wide else 255))


def _stretch(values: np.ndarray) -> np.ndarray:
    """Map 16-bit, 32-bit or floating grey to [0, 1] by its own range, not its type's.

    Cameras often fill only 10 or 12 bits, which would look black. Non-finite values become 0.
    """
    values = np.where(np.isfinite(values), values, 0)
    low = min(values.min(), 0)
    return ((values - low) / (values.max() - low or 1)).astype(np.float32)
