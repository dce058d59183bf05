"""The demo's input: a float32 array of height x width x (1 or 3), with values in [0, 1]."""

import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np

import transom as tr
from transom.cli.errors import CommandError

#: A larger photograph is shrunk: the demo holds several arrays of four times its size.
LONGEST_SIDE = 2048


def built_in() -> np.ndarray:
    """Draw a sky with a sun, hills, and a fanlight whose thin bars show what a filter does."""
    y, x = np.mgrid[:480, :640] / 480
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
        warnings.simplefilter("ignore")  # Remarks on metadata say nothing about pixels.
        try:
            measured = _measurements(file) if path.suffix.lower() in (".tif", ".tiff") else None
            pixels = _photograph(file) if measured is None else measured
        except ImportError as error:
            raise CommandError(
                f"reading {name} needs the extra `images`. "
                'In Transom\'s folder, run: pip install ".[images]"'
            ) from error
        except Exception as error:  # Decoders raise many types for a damaged file.
            raise CommandError(
                f"cannot read {name}: {str(error).rstrip('.')}. Try a PNG, JPEG or TIFF file."
            ) from error
    return _shrunk(pixels).astype(np.float32) / (255 if pixels.dtype == np.uint8 else 1)


def _measurements(file: BinaryIO) -> np.ndarray | None:
    """The first band, or the first three, of a TIFF whose samples are wider than a byte."""
    import tifffile

    page = tifffile.TiffFile(file).pages.first
    if page.bitspersample <= 8:
        return None
    # (bands stored apart, depth, height, width, bands stored together)
    samples = page.asarray(squeeze=False)[:, 0]
    bands = np.concatenate(samples[:3], axis=-1)
    bands = bands[..., : 3 if bands.shape[-1] >= 3 else 1]
    gaps = (bands == page.nodata) & ("GDAL_NODATA" in page.tags)
    return _stretch(np.where(gaps, np.nan, bands.astype(np.float64)))


def _photograph(file: BinaryIO) -> np.ndarray:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = ImageOps.exif_transpose(Image.open(file))
    except UnidentifiedImageError as error:
        raise ValueError("it is no image that Pillow knows") from error
    if image.mode[0] in "IF":
        return _stretch(np.atleast_3d(np.asarray(image, np.float64)))
    mode = "L" if image.mode[0] in "1L" and image.mode != "LAB" else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert(mode)))


def _shrunk(pixels: np.ndarray) -> np.ndarray:
    height, width, _ = pixels.shape
    factor = -(-max(height, width) // LONGEST_SIDE)
    if factor == 1:
        return pixels
    print(f"Shrinking {width} x {height} by a factor of {factor} for the demo.")
    return tr.avg_pool(pixels, factor, layout="HWC", padding="same")


def _stretch(values: np.ndarray) -> np.ndarray:
    """Map 16-bit, 32-bit or floating samples to [0, 1] by their own range, not their type's.

    Cameras often fill only 10 or 12 bits, which would look black. Non-finite values become 0.
    """
    finite = np.isfinite(values)
    low, high = values.min(where=finite, initial=0), values.max(where=finite, initial=0)
    return np.where(finite, (values - low) / (high - low or 1), 0).astype(np.float32)
