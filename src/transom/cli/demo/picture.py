"""The picture of the stages. It needs only NumPy; Pillow, if installed, adds the captions."""

import struct
import zlib

import numpy as np

PANEL = 400  # The longest side of a panel, in pixels.
COLUMNS = 4
MARGIN = 10
CAPTION = 26


def mosaic(patches: np.ndarray) -> np.ndarray:
    """Lay out the central few of rows x columns x height x width x channels, with gaps."""
    top, left = max(patches.shape[0] // 2 - 3, 0), max(patches.shape[1] // 2 - 4, 0)
    gaps = [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)]
    tiles = np.pad(patches[top : top + 6, left : left + 8], gaps, constant_values=1)
    rows, columns, height, width, _ = tiles.shape
    return tiles.swapaxes(1, 2).reshape(rows * height, columns * width, -1)


def strength(slopes: np.ndarray) -> np.ndarray:
    """Show the length of each pixel's vector, with all but the longest few below white."""
    length = np.linalg.norm(slopes, axis=-1, keepdims=True)
    return length / max(np.quantile(length, 0.99), 0.01)


def contact_sheet(panels: dict[str, np.ndarray]) -> np.ndarray:
    """Arrange captioned images with values in [0, 1] in a grid, as 8-bit RGB."""
    fitted = [_fit(image) for image in panels.values()]
    height = CAPTION + max(image.shape[0] for image in fitted) + MARGIN
    width = PANEL + MARGIN
    rows = -(-len(fitted) // COLUMNS)
    sheet = np.full((rows * height, MARGIN + COLUMNS * width, 3), 245, np.uint8)
    corners = [(i * height + CAPTION, MARGIN + j * width) for i, j in np.ndindex(rows, COLUMNS)]
    for (top, left), image in zip(corners, fitted):
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
    return _add_captions(sheet, dict(zip(panels, corners)))


def _fit(image: np.ndarray) -> np.ndarray:
    """Scale to a panel by the nearest pixel, which adds no blur of its own."""
    scale = PANEL / max(image.shape[:2])
    for axis, size in enumerate(image.shape[:2]):
        wanted = max(round(size * scale), 1)
        image = image.take(np.arange(wanted) * size // wanted, axis)
    return np.rint(255 * image.clip(0, 1)).astype(np.uint8)


def _add_captions(sheet: np.ndarray, corners: dict[str, tuple[int, int]]) -> np.ndarray:
    try:
        from PIL import Image, ImageDraw
    except ImportError:
        return sheet
    canvas = Image.fromarray(sheet)
    for caption, (top, left) in corners.items():
        ImageDraw.Draw(canvas).text((left, top - CAPTION + 4), caption, "black", font_size=16)
    return np.asarray(canvas)


def encode_png(rgb: np.ndarray) -> bytes:
    """Encode 8-bit RGB as a PNG file."""
    height, width, _ = rgb.shape
    # Each row starts with the number of its filter: 0 is none.
    rows = np.pad(rgb.reshape(height, -1), [(0, 0), (1, 0)])
    chunks = [
        b"IHDR" + struct.pack(">II5B", width, height, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows.tobytes()),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
