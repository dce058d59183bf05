"""A progress bar for tiles."""

import sys
import time

_WIDTH = 30
#: Seconds between redraws. A log file keeps every one of them.
_INTERVAL_ON_TERMINAL, _INTERVAL_ELSEWHERE = 0.1, 5.0


class ProgressBar:
    """Counts up to `total` on one line of standard error, or does nothing unless `shown`."""

    def __init__(self, total: int, shown: bool) -> None:
        self.total, self.shown, self.done = total, shown, 0
        self.began = self.next_draw = 0.0

    def __enter__(self) -> "ProgressBar":
        if self.shown:
            self.began = time.monotonic()
            self._draw()
        return self

    def __exit__(self, *_: object) -> None:
        if self.shown:
            self._draw(end="\n")

    def advance(self, count: int) -> None:
        self.done += count
        if self.shown and time.monotonic() >= self.next_draw:
            self._draw()

    def _draw(self, end: str = "") -> None:
        now, part = time.monotonic(), self.done / self.total if self.total else 1.0
        elapsed = now - self.began
        left = f", {elapsed / part - elapsed:.0f} s left" if 0 < part < 1 else ""
        bar = "#" * int(_WIDTH * part)
        line = f"{part:4.0%} |{bar:{_WIDTH}}| {self.done}/{self.total} tiles, {elapsed:.0f} s{left}"
        print(f"\r{line:79}", end=end, file=sys.stderr, flush=True)
        self.next_draw = now + (
            _INTERVAL_ON_TERMINAL if sys.stderr.isatty() else _INTERVAL_ELSEWHERE
        )
