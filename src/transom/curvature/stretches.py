"""The stretches of an axis that several taps read alike, so that their sums can be shared.

Over all windows, neighbouring taps read nearly the same elements. For a window of 3:

    element   0 1 2 3 4 5 6 7
    tap 0     h h c c c c
    tap 1       h c c c c t
    tap 2         c c c c t t

Each tap's sum is that of the core, some heads and some tails. Nothing is subtracted, so a huge or
non-finite element at the edge cannot spoil the taps that never read it.
"""

from collections.abc import Callable
from typing import NamedTuple

from transom.geometry.axis import Axis
from transom.geometry.sizes import Size, known
from transom.spec.backend import Array


class Stretch(NamedTuple):
    """`size` elements, a stride apart from padded position `start` on, that all `taps` read."""

    start: int
    size: Size
    taps: range


class Bundle(NamedTuple):
    """Taps with a common core. Head `i` serves those up to `taps[i]`, tail `i` those after it."""

    core: Stretch
    heads: list[Stretch]
    tails: list[Stretch]

    @property
    def stretches(self) -> list[Stretch]:
        return [self.core, *[edge for edge in (*self.heads, *self.tails) if edge.size]]


def bundles(axis: Axis) -> list[Bundle]:
    """Group an axis's taps. Where its size is unknown, none can be sure to share a core."""
    count = axis.output_size
    if not known(count):
        singles = [range(tap, tap + 1) for tap in range(axis.window)]
        return [Bundle(Stretch(taps[0] * axis.dilation, count, taps), [], []) for taps in singles]
    found = []
    for phase in axis.phases():
        most = (count - 1) // phase.dilation + 1
        for first in range(0, len(phase.taps), most):
            taps = phase.taps[first : first + most]
            found.append(_bundle(axis, taps, phase.dilation, not axis.repeats))
    return found


def _bundle(axis: Axis, taps: range, shift: int, zeros: bool) -> Bundle:
    """`shift` is the number of strides from one of `taps` to the next."""

    def stretch(first: int, last: int, readers: range) -> Stretch:
        """The elements `first` to `last - 1`, counted in strides from the first tap's first."""
        origin = taps[0] * axis.dilation
        if zeros:  # They add nothing, so leave them out.
            inside = [-((origin - axis.pad[0] - edge) // axis.stride) for edge in (0, axis.size)]
            low, high = max(first, inside[0]), min(last, inside[1])
            if low < high or len(readers) < len(taps):  # A core is never empty.
                first, last = low, max(low, high)
        return Stretch(origin + first * axis.stride, last - first, readers)

    count, edges = axis.output_size, range(len(taps) - 1)
    return Bundle(
        stretch(len(edges) * shift, count, taps),
        [stretch(i * shift, (i + 1) * shift, taps[: i + 1]) for i in edges],
        [stretch(count + i * shift, count + (i + 1) * shift, taps[i + 1 :]) for i in edges],
    )


def sum_by_tap(
    grouped: list[Bundle],
    value: Callable[[Stretch], Array],
    narrow: Callable[[Array, range, range], Array] = lambda value, _old, _new: value,
) -> list[Array]:
    """For each tap, the sum of the values of the stretches that it reads.

    `narrow(value, taps, fewer)` takes from a value what fewer of its taps need.
    """
    sums = {}
    for core, heads, tails in grouped:
        running, taps = value(core), core.taps
        sums[taps[-1]] = narrow(running, taps, taps[-1:])
        for head in reversed(heads):
            running, taps = narrow(running, taps, head.taps), head.taps
            running = running + value(head) if head.size else running
            sums[taps[-1]] = narrow(running, taps, taps[-1:])
        running = None
        for tail in tails:
            if running is not None:
                running = narrow(running, taps, tail.taps)
            if tail.size:
                running = value(tail) if running is None else running + value(tail)
            taps = tail.taps
            if running is not None:
                sums[taps[0]] = sums[taps[0]] + narrow(running, taps, taps[:1])
    return [sums[tap] for tap in range(len(sums))]
