"""Compile every kernel into the disk cache.

Later processes then start without compiling. In a container image, set TRANSOM_CACHE_DIR to the
same folder when building and when running. The code is specific to the CPU that compiled it.
"""

import argparse
import sys
import time

from transom.cli.errors import CommandError

BAR_WIDTH = 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-q", "--quiet", action="store_true", help="print errors only")


def run(options: argparse.Namespace) -> None:
    from transom import kernels  # Here, so that `--help` does not wait for the compiler to load.

    folder = kernels.cache_folder()
    if folder is None:
        raise CommandError(
            "no cache folder is writable, so the compiled kernels would be lost. "
            "Set TRANSOM_CACHE_DIR to a folder that you can write to."
        )
    start = time.perf_counter()
    try:
        steps = kernels.warmup_steps()
    except ValueError as error:  # The CPU that was named is unknown.
        raise CommandError(str(error)) from error
    for done, (name, step) in enumerate(steps):
        if not options.quiet:
            _show_progress(done, len(steps), name)
        try:
            step()
        except OSError as error:
            raise CommandError(
                f"the kernel {name} could not be written to {folder}: {error.strerror}. "
                "Make room there, or set TRANSOM_CACHE_DIR to another folder."
            ) from error
    if not options.quiet:
        _show_progress(len(steps), len(steps), "done")
        print(f"{len(steps)} kernels are ready in {folder} ({time.perf_counter() - start:.1f} s).")


def _show_progress(done: int, total: int, doing: str) -> None:
    """Redraw the bar on a terminal; add a line to a build log."""
    filled = "#" * (BAR_WIDTH * done // total)
    bar = f"[{filled:.<{BAR_WIDTH}}] {done}/{total} {doing}"
    if sys.stderr.isatty():
        print(f"\r{bar:<79.79}", end="\n" if done == total else "", file=sys.stderr, flush=True)
    else:
        print(bar, file=sys.stderr, flush=True)
