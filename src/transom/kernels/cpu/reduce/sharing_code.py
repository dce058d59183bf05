"""Van Herk's method, by which wide windows that overlap share their work.

All the windows that straddle one point are a suffix of what lies before it and a prefix of what
follows. A running sum would be as cheap, but it drifts, and it carries a NaN on to later windows.
"""

from typing import Any

from transom.kernels.cpu.compiler.jit import inlined


def straddler(bounds: Any, take: Any, keep: Any, deliver: Any) -> Any:
    """Make `straddle(column, common, empty, first, end, skip, pivot, dilation)`.

    It reduces every `skip`-th of the windows `first` to `end - 1`, which straddle `pivot`, and
    joins the total `common` to each. The four functions know where a `column` lies, and what a
    total is apart from the `empty` one.

    Args:
        bounds: `(column, window)` gives the positions of the first tap and of one past the last.
        take: `(column, total, position)` gives the total with that element.
        keep: `(column, window, total)` stores the total of a suffix.
        deliver: `(column, window, total)` joins that of a prefix to it, and writes the result.
    """

    @inlined
    def straddle(
        column: Any, common: Any, empty: Any, first: int, end: int, skip: int, pivot: int,
        dilation: int,
    ) -> None:  # fmt: skip
        total, at, window = common, pivot, end - skip
        while window >= first:
            start = bounds(column, window)[0]
            while at > start:
                at -= dilation
                total = take(column, total, at)
            keep(column, window, total)
            window -= skip
        total, at, window = empty, pivot, first
        while window < end:
            stop = bounds(column, window)[1]
            while at < stop:
                total = take(column, total, at)
                at += dilation
            deliver(column, window, total)
            window += skip

    return straddle
