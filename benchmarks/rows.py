"""The two kinds of row that a table is made of: a `Comparison` and a `Cost`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .results import Figure, Ratio
from .timing import Call, Effort, race


@dataclass(frozen=True)
class Runner:
    """One way to do a row's work.

    Attributes:
        call: Does the work, and is timed.
        to_numpy: Brings its result to NumPy in the row's layout, for the check alone.
        tolerance: In place of the contest's, for a peer that is known to be less accurate.
    """

    call: Call
    to_numpy: Callable[[Any], np.ndarray] = np.asarray
    tolerance: float | None = None

    def result(self) -> np.ndarray:
        return self.to_numpy(self.call())


@dataclass(frozen=True)
class Limit:
    """The least time that the machine needs for a row: `scale` times that of `call`."""

    call: Call
    scale: float = 1.0


@dataclass(frozen=True)
class Contest:
    """The runners of one comparison, with their data in place.

    Attributes:
        peers: By name. Forms of one peer are named "Peer (form)"; its best one is reported.
        tolerance: The largest difference allowed, relative to the largest value. 0 is exact.
    """

    transom: Runner
    peers: dict[str, Runner]
    limit: Limit | None = None
    tolerance: float = 1e-4

    def check(self) -> None:
        """Raise unless every peer gives Transom's result. This also warms each runner."""
        ours = self.transom.result()
        for name, peer in self.peers.items():
            check_close(ours, peer.result(), peer.tolerance or self.tolerance, name)


def check_close(ours: np.ndarray, theirs: np.ndarray, tolerance: float, source: str) -> None:
    """Raise unless the arrays agree in shape, dtype and values."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        raise AssertionError(
            f"Transom gives {ours.dtype}{ours.shape}, {source} {theirs.dtype}{theirs.shape}."
        )
    ours = ours.astype(np.result_type(ours, np.float32), copy=False)  # Unsigned integers wrap.
    error, allowed = np.abs(ours - theirs).max(), tolerance * np.abs(theirs).max()
    if not error <= allowed:  # Written so that NaN fails.
        raise AssertionError(f"Transom is {error:.3g} from {source}; {allowed:.3g} is allowed.")


@dataclass(frozen=True)
class Comparison:
    """A row whose figure is the fastest peer's time over Transom's.

    `prepare` makes the data and imports the peers, so a row that is not run costs nothing.
    """

    name: str
    prepare: Callable[[], Contest]
    target: float | None = None

    def measure(self, effort: Effort) -> Ratio:
        contest = self.prepare()
        contest.check()
        calls = {name: peer.call for name, peer in contest.peers.items()}
        calls["transom"] = contest.transom.call
        if contest.limit:
            calls["limit"] = contest.limit.call
        times = race(calls, effort, peers=contest.peers)
        limit = times.pop("limit") * contest.limit.scale if contest.limit else None
        return Ratio(self.name, times.pop("transom"), times, self.target, limit)


def compare(
    name: str, target: float | None, contest: Callable[..., Contest], *args: Any, **kwargs: Any
) -> Comparison:
    """Make the row that times `contest(*args, **kwargs)`."""
    return Comparison(name, partial(contest, *args, **kwargs), target)


@dataclass(frozen=True)
class Cost:
    """A row that is one number, with the bound that it should keep to."""

    name: str
    probe: Callable[[Effort], float]
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    def measure(self, effort: Effort) -> Figure:
        return Figure(self.name, self.probe(effort), self.unit, self.at_most, self.at_least)


def normal(*shape: int, dtype: str = "float32") -> np.ndarray:
    """Make the same standard normal array on every run."""
    return np.random.default_rng(shape).standard_normal(shape, dtype=dtype)


def pixels(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Make the same uniform noise on every run: an integer type's whole range, or else 0 to 1."""
    scale = np.iinfo(dtype).max + 1 if np.issubdtype(dtype, np.integer) else 1
    return (scale * np.random.default_rng(shape).random(shape)).astype(dtype)


def spelled(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))
