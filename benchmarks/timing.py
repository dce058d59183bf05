"""The stopwatch: interleaved turns, a pause before each, and medians."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from statistics import median

Call = Callable[[], object]

PAUSE = 0.05
LONGEST_PAUSE = 0.5
#: A peer this many times slower than the fastest cannot decide a ratio, so it retires early.
OUT_OF_THE_RACE = 2.0


@dataclass(frozen=True)
class Effort:
    """How long to measure."""

    rounds: int
    least_rounds: int  # What even a retiring runner gets.
    turn_seconds: float


FULL = Effort(rounds=7, least_rounds=2, turn_seconds=0.05)
QUICK = Effort(rounds=4, least_rounds=1, turn_seconds=0.03)


def seconds(call: Call) -> float:
    """Time one call."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def pause() -> None:
    """Wait 50 ms, and longer while the last runner's threads still spin."""
    glance = 0.01
    deadline = time.perf_counter() + LONGEST_PAUSE
    time.sleep(PAUSE - glance)
    while time.perf_counter() < deadline:
        busy = time.process_time()
        time.sleep(glance)
        if time.process_time() - busy < glance / 4:
            return


def turn(call: Call, duration: float) -> float:
    """Repeat `call` for about `duration` seconds and return its median time."""
    pause()
    # The first call wakes threads and refills caches. It counts only if too long to notice that.
    first = seconds(call)
    if first > 4 * duration:
        return first
    deadline = time.perf_counter() + duration
    times = [seconds(call)]
    while time.perf_counter() < deadline:
        times.append(seconds(call))
    return median(times)


def race(calls: dict[str, Call], effort: Effort, peers: Collection[str] = ()) -> dict[str, float]:
    """Give the calls turns in rotation and return the median seconds of each.

    Rotation spreads the machine's changes of pace over all runners alike. Only those named in
    `peers` may retire early.
    """
    times = {name: [] for name in calls}
    running = list(calls)
    for done in range(1, effort.rounds + 1):
        for name in running:
            times[name].append(turn(calls[name], effort.turn_seconds))
        if peers and done >= effort.least_rounds:
            cutoff = OUT_OF_THE_RACE * min(median(times[name]) for name in peers)
            running = [name for name in running if name not in peers or min(times[name]) < cutoff]
    return {name: median(turns) for name, turns in times.items()}


def warm_race(calls: dict[str, Call], effort: Effort) -> dict[str, float]:
    for call in calls.values():
        call()
    return race(calls, effort)
