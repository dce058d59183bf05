"""Filter a photograph and a series with gaps, and draw each into a PNG file.

    pip install ".[examples]"
    python examples/filters.py [--folder FOLDER] [--overwrite]

The photograph shows Greek coins from Pompeii. It is from the Brooklyn Museum's collection, has no
known copyright restrictions, and comes with scikit-image. The series is made up.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import transom as tr

try:
    from matplotlib.figure import Figure
    from skimage import data
except ModuleNotFoundError as error:
    sys.exit(f'This example needs {error.name}. In the repository: pip install ".[examples]"')

SAME = {"layout": "HW", "padding": "same"}
MONTH = {"layout": "T", "padding": "same", "skip_nan": True, "min_count": 10}


def disk(radius: int) -> np.ndarray:
    offsets = np.arange(-radius, radius + 1)
    return np.hypot(offsets[:, None], offsets) <= radius


def damaged(photo: np.ndarray) -> np.ndarray:
    """The photograph with one pixel in twenty stuck at black or white."""
    draws = np.random.default_rng(0).random(photo.shape)
    return np.select([draws < 0.025, draws > 0.975], [np.uint8(0), np.uint8(255)], photo)


def photo_steps(photo: np.ndarray) -> dict[str, np.ndarray]:
    """From a noisy and unevenly lit photograph to its coins. Every step stays in uint8."""
    clean = tr.reduce(photo, 3, "median", dtype="uint8", **SAME)
    # No coin holds the disk, so its minima are all background, and their maxima restore its level.
    light = tr.reduce(tr.reduce(clean, disk(36), "min", **SAME), disk(36), "max", **SAME)
    bell = np.exp(-(np.linspace(-3, 3, 13, dtype="float32") ** 2) / 2)
    taps = [bell / bell.sum()] * 2
    smooth = tr.conv_separable(clean - light, taps, pad_mode="edge", dtype="uint8", **SAME)
    return {
        "with stuck pixels": photo,
        "median of 3x3": clean,
        "deviation of 5x5": tr.reduce(clean, 5, "std", dtype="uint8", **SAME),
        "minimum, then maximum, over a disk": light,
        "the median less that, blurred": smooth,
        "above a threshold": smooth > 40,
    }


def temperatures() -> tuple[np.ndarray, np.ndarray]:
    """Two years of seasons, and daily readings of them with noise, gaps and wild values."""
    rng = np.random.default_rng(0)
    seasons = 10 - 9 * np.cos(np.arange(730) * 2 * np.pi / 365)
    readings = seasons + rng.normal(0, 2, 730)
    readings[[100, 104, 540]] = 99
    readings[rng.random(730) < 0.15] = np.nan
    readings[300:350] = np.nan
    return seasons, readings


def series_steps(readings: np.ndarray) -> dict[str, np.ndarray]:
    """Statistics of the 31 days around each day, wherever ten of them have a reading."""
    return {
        "mean": tr.reduce(readings, 31, "mean", **MONTH),
        "median": tr.reduce(readings, 31, "median", **MONTH),
        "low": tr.reduce(readings, 31, "quantile", q=0.1, **MONTH),
        "high": tr.reduce(readings, 31, "quantile", q=0.9, **MONTH),
    }


def draw_photo() -> Figure:
    figure = Figure((9, 5.2), layout="constrained")
    steps = photo_steps(damaged(data.coins()))
    for axes, (title, image) in zip(figure.subplots(2, 3).flat, steps.items()):
        axes.imshow(image, cmap="gray", vmin=0)
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
    return figure


def draw_series() -> Figure:
    _, readings = temperatures()
    figure, steps = Figure((9, 3.2), layout="constrained"), series_steps(readings)
    axes = figure.subplots()
    axes.plot(np.minimum(readings, 29.5), ".", color="0.6", markersize=3, label="readings")
    axes.fill_between(range(730), steps["low"], steps["high"], alpha=0.2, label="10% to 90%")
    axes.plot(steps["mean"], color="C1", label="mean")
    axes.plot(steps["median"], color="C0", label="median")
    axes.set(xlabel="day", ylabel="°C", xlim=(0, 730), ylim=(-5, 30))
    axes.legend(loc="upper center", frameon=False)
    return figure


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Filter a photograph and a series with gaps.")
    parser.add_argument("--folder", type=Path, default=Path(), help="for the two pictures")
    parser.add_argument("--overwrite", action="store_true", help="replace pictures that exist")
    options = parser.parse_args(arguments)
    if not options.folder.is_dir():
        parser.error(f"--folder {options.folder} is not a folder")
    paths = [options.folder / f"filtered-{name}.png" for name in ("photo", "series")]
    for path in paths:
        if path.exists() and not options.overwrite:
            parser.error(f"{path} exists. Pass --overwrite, or another --folder")
    for path, draw in zip(paths, (draw_photo, draw_series)):
        draw().savefig(path)
        print(f"Wrote {path}")


if __name__ == "__main__":
    main()
