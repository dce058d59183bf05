"""Cut, fold, filter, pool and upsample a picture, checked and timed beside plain NumPy.

Needs no network and no framework, but adds a column for each one that is installed. Writes one
picture of the stages, and overwrites nothing.
"""

import argparse
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np

from transom.cli.demo import frameworks, photo, picture
from transom.cli.demo.stages import Stage, stages
from transom.cli.errors import CommandError
from transom.cli.files import write_new

ROW = "{:<15} {:<30} {:>10} {:>10} {:>8}{}  {}"
COLUMN = " {:>10}"
#: Values lie near [0, 1], and float32 sums of a few dozen of them differ by far less.
TOLERANCE = 1e-4
#: The pause before each timing: a library's threads spin for a while after it has finished.
SETTLING_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "photo",
        nargs="?",
        type=Path,
        metavar="PHOTO",
        help="an image file, which may be a floating-point TIFF (default: a built-in test image)",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="PNG",
        help="a new file for the picture (default: transom-demo.png, numbered if that exists)",
    )
    parser.add_argument(
        "--framework",
        action="append",
        choices=[*frameworks.KNOWN, "none"],
        help="add only this framework's column; may be repeated (default: all that are installed)",
    )


def run(options: argparse.Namespace) -> None:
    output = _choose_output(options.output)
    if options.photo is None:
        image, source = photo.built_in(), "The built-in test image"
    else:
        image, source = photo.read(options.photo), repr(str(options.photo))
    height, width, channels = image.shape
    print(f"{source}: {width} x {height}, {'grey' if channels == 1 else 'RGB'}, as float32.\n")

    columns = _load_frameworks(options.framework)
    titles = "".join(COLUMN.format(column.title) for column in columns)
    print(ROW.format("operation", "work", "Transom", "NumPy", "speed-up", titles, "check"))
    sys.stdout.flush()
    panels = {"input": image}
    with _announcing_compilation():
        for stage in stages(image):
            panels[stage.caption] = stage.show(_check_and_time(stage, columns))

    write_new(output, picture.encode_png(picture.contact_sheet(panels)), "--output")
    print(f"\nWrote {str(output)!r}: {', '.join(panels)}.")


def _load_frameworks(requested: list[str] | None) -> list[frameworks.Framework]:
    """Import the frameworks. One that fails stops the demo only if it was asked for by name."""
    names = [name for name in dict.fromkeys(requested or frameworks.installed()) if name != "none"]
    if names:
        print(f"Importing {', '.join(names)}; skip them with --framework none.", flush=True)
    loaded = []
    for name in names:
        try:
            loaded.append(frameworks.load(name))
        except Exception as error:  # A broken installation raises all sorts.
            reason = str(error).partition("\n")[0].rstrip(".")
            cause = f"cannot import {name}: {reason}."
            if requested is not None:
                raise CommandError(
                    f'{cause} In Transom\'s folder, run: pip install ".[{name}]"'
                ) from error
            print(f"  (No column, as Python {cause})", file=sys.stderr)
    if loaded:
        print("Each framework's column is Transom's time on that framework's own tensors.\n")
    return loaded


def _check_and_time(stage: Stage, columns: list[frameworks.Framework]) -> np.ndarray:
    """Print the stage's row and return Transom's result."""
    on_numpy = partial(stage.transom, stage.input)
    result, expected = on_numpy(), stage.numpy()
    _check(stage, result, expected, "")
    time.sleep(SETTLING_SECONDS)
    ours, theirs = _median_seconds(on_numpy), _median_seconds(stage.numpy)
    cells = ""
    for column in columns:
        runner = column.prepare(stage.transom, stage.input)
        _check(stage, np.asarray(runner()), expected, f" on {column.title}")
        time.sleep(SETTLING_SECONDS / 2)
        cells += COLUMN.format(_milliseconds(_median_seconds(runner)))
    times = _milliseconds(ours), _milliseconds(theirs), f"{theirs / ours:.1f}x"
    print(ROW.format(stage.operation, stage.work, *times, cells, "ok"), flush=True)
    return result


def _check(stage: Stage, result: np.ndarray, expected: np.ndarray, where: str) -> None:
    if result.shape != expected.shape or not np.allclose(result, expected, 0, TOLERANCE):
        raise CommandError(
            f"{stage.operation} ({stage.work}){where} differs from plain NumPy. "
            "That is a fault in Transom: please report it, with your CPU's name."
        )


def _milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.2f} ms"


def _median_seconds(call: Callable[[], object]) -> float:
    """Time up to nine calls, or as many as start within a fifth of a second."""
    times: list[float] = []
    while len(times) < 9 and sum(times) < 0.2:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


@contextmanager
def _announcing_compilation() -> Iterator[None]:
    """Show the kernels' notes that they are compiling, which would otherwise look like a hang."""
    logger = logging.getLogger("transom.kernels")
    handler, level = logging.StreamHandler(sys.stderr), logger.level
    handler.setFormatter(logging.Formatter("  (%(message)s)"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _choose_output(requested: Path | None) -> Path:
    """Settle the picture's path before the work, so that a bad one is refused at once."""
    if requested is None:
        names = (f"transom-demo{f'-{n}' if n > 1 else ''}.png" for n in count(1))
        return next(Path(name) for name in names if not os.path.lexists(name))
    if os.path.lexists(requested):
        problem = "exists, and the demo overwrites nothing. Name a new file."
    elif requested.suffix.lower() != ".png":
        problem = "would hold a PNG picture. End its name in .png."
    elif not os.path.isdir(requested.parent):
        problem = "is in a folder that does not exist. Create the folder first."
    else:
        return requested
    raise CommandError(f"--output {str(requested)!r} {problem}")
